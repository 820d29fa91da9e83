#include "bindings/ops/op.h"
#include "image/composite/composite.h"
#include "image/decode_rle/decode_rle.h"
#include "image/mask_boxes/mask_boxes.h"
#include "image/morphology/morphology.h"

namespace pyrobust::bindings {
namespace {

const Family family([](pybind11::module_& module) {
  def_op(module, "decode_rle", &image::decode_rle);
  def_op(module, "mask_boxes", &image::mask_boxes);
  def_op(module, "morphology", &image::morphology);
  def_op(module, "composite", &image::composite);
  module.def("expand_rle_text", &image::expand_rle_text);
});

}  // namespace
}  // namespace pyrobust::bindings
