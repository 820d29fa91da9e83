#include "bindings/ops/op.h"
#include "pose/hypothesis_features/hypothesis_features.h"
#include "pose/render/render.h"

namespace pyrobust::bindings {
namespace {

const Family family([](pybind11::module_& module) {
  def_op(module, "hypothesis_features", &pose::hypothesis_features);
  def_op(module, "render", &pose::render);
});

}  // namespace
}  // namespace pyrobust::bindings
