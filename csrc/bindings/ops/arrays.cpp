#include "bindings/ops/arrays.h"

#include <cstring>

namespace py = pybind11;

namespace pyrobust::bindings {
namespace {

// The start of DLPack's DLManagedTensor, whose layout is a stable ABI.
struct DLTensor {
  void* data;
  int32_t device_type, device_id;
  int32_t ndim;
  uint8_t type_code, type_bits;
  uint16_t type_lanes;
  const int64_t* shape;
  const int64_t* strides;
  uint64_t byte_offset;
};
constexpr int32_t kDLCUDA = 2;
enum TypeCode { kSigned = 0, kUnsigned = 1, kFloat = 2, kBFloat = 4, kBool = 6, kOther = -1 };

DType dtype_from(int code, int64_t bytes) {
  constexpr std::pair<TypeCode, DType> kKnown[] = {
      {kBool, DType::boolean},    {kUnsigned, DType::uint8},  {kUnsigned, DType::uint16},
      {kUnsigned, DType::uint32}, {kUnsigned, DType::uint64}, {kSigned, DType::int8},
      {kSigned, DType::int16},    {kSigned, DType::int32},    {kSigned, DType::int64},
      {kFloat, DType::float16},   {kFloat, DType::float32},   {kFloat, DType::float64},
      {kBFloat, DType::bfloat16}};
  for (const auto& [known, dtype] : kKnown) {
    if (known == code && size_of(dtype) == bytes) return dtype;
  }
  throw py::type_error("an array has a dtype that no op takes");
}

TypeCode code_of_format(const char* format) {
  if (*format == '=' || *format == '@' || *format == '<') ++format;
  if (std::strlen(format) != 1) return kOther;
  if (std::strchr("bhilq", *format)) return kSigned;
  if (std::strchr("BHILQ", *format)) return kUnsigned;
  if (std::strchr("efd", *format)) return kFloat;
  return *format == '?' ? kBool : kOther;
}

Array view_of_buffer(py::handle object) {
  Py_buffer buffer;
  if (PyObject_GetBuffer(object.ptr(), &buffer, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0) {
    throw py::error_already_set();
  }
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&buffer, PyBuffer_Release);
  return {buffer.buf, dtype_from(code_of_format(buffer.format), buffer.itemsize),
          Shape(buffer.shape, buffer.shape + buffer.ndim), false};
}

Array view_of_tensor(const DLTensor& tensor) {
  Array array{static_cast<char*>(tensor.data) + tensor.byte_offset,
              dtype_from(tensor.type_code, tensor.type_bits / 8),
              Shape(tensor.shape, tensor.shape + tensor.ndim), tensor.device_type == kDLCUDA};
  if (tensor.strides && array.count() > 0) {
    int64_t step = 1;
    for (int axis = tensor.ndim; axis-- > 0; step *= tensor.shape[axis]) {
      if (tensor.shape[axis] > 1 && tensor.strides[axis] != step) {
        throw py::value_error("a tensor is not contiguous");
      }
    }
  }
  return array;
}

}  // namespace

Array view_of(py::handle object) {
  if (PyTuple_Check(object.ptr())) {  // older torch exports no bools, so they come as (bytes,)
    Array array = view_of(py::reinterpret_borrow<py::tuple>(object)[0]);
    if (array.dtype != DType::uint8) throw py::type_error("only bytes can stand for bools");
    array.dtype = DType::boolean;
    return array;
  }
  if (!PyCapsule_IsValid(object.ptr(), "dltensor")) return view_of_buffer(object);
  return view_of_tensor(*static_cast<DLTensor*>(PyCapsule_GetPointer(object.ptr(), "dltensor")));
}

}  // namespace pyrobust::bindings
