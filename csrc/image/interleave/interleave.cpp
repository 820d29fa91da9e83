#include "image/interleave/interleave.h"

#include <algorithm>

namespace pyrobust::image {

void interleave(Call& call, const Array& source, bool is_planar) {
  const bool is_float = source.dtype == DType::float32;
  if (source.on_gpu || !(is_float || source.dtype == DType::uint8)) {
    throw TypeError("images must be uint8 or float32 on the CPU to be interleaved");
  }
  if (source.ndim() < 3 || source.dim(is_planar ? -3 : -1) != 3 || source.count() == 0) {
    throw ShapeError("images must have 3 channels to be interleaved, got ", describe(source.shape));
  }
  Shape shape = source.shape;
  if (is_planar) std::rotate(shape.end() - 3, shape.end() - 2, shape.end());
  const int64_t pixels = shape.end()[-3] * shape.end()[-2];
  void* target = call.output("images", source.dtype, shape).address;
  const InterleaveJob job{source.address, target,    source.count() / (3 * pixels),
                          pixels,         is_planar, is_float};
  PYROBUST_DISPATCH_CPU(run(call, job));
}

}  // namespace pyrobust::image
