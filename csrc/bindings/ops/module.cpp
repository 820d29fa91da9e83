// pyrobust._native: the ops. Importing it makes no CUDA call.
#include "bindings/ops/op.h"
#include "core/dispatch.h"
#include "core/gpu/runtime.h"

namespace py = pybind11;

namespace pyrobust::bindings {
namespace {

std::vector<void (*)(py::module_&)>& families() {
  static std::vector<void (*)(py::module_&)> registered;
  return registered;
}

std::vector<std::string> instruction_sets() {
  std::vector<std::string> names;
  for (int i = 0; i <= static_cast<int>(best_isa()); ++i) names.push_back(name_of(Isa(i)));
  return names;
}

void use_instruction_set(const std::string& name) {
  for (int i = 0; i <= static_cast<int>(best_isa()); ++i) {
    if (name == name_of(Isa(i))) return use_isa(Isa(i));
  }
  throw py::value_error(text(name, " is not available here"));
}

py::dict build_info() {
  py::dict info;
  info["compiler"] = PYROBUST_COMPILER;
  info["eigen"] = PYROBUST_EIGEN_VERSION;
  info["cuda"] = gpu::build_description();
#if defined(PYROBUST_NO_CUDA)
  info["no_cuda_because"] = PYROBUST_NO_CUDA;
#endif
  info["instruction_set"] = name_of(active_isa());
  return info;
}

}  // namespace

Family::Family(void (*bind)(py::module_&)) { families().push_back(bind); }

PYBIND11_MODULE(_native, module) {
  module.def("build_info", &build_info);
  module.def("instruction_sets", &instruction_sets);
  module.def("use_instruction_set", &use_instruction_set);
  for (const auto bind : families()) bind(module);
}

}  // namespace pyrobust::bindings
