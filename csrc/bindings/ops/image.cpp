#include "bindings/ops/op.h"
#include "image/affine/affine.h"
#include "image/color_jitter/color_jitter.h"
#include "image/depth_noise/depth_noise.h"
#include "image/gaussian_blur/gaussian_blur.h"
#include "image/interleave/interleave.h"
#include "image/mix/mix.h"
#include "image/preprocess/preprocess.h"
#include "image/recolor/recolor.h"
#include "image/reframe/reframe.h"
#include "image/reid_transform/reid_transform.h"
#include "image/resize/resize.h"
#include "image/rgb_to_hsv/rgb_to_hsv.h"
#include "image/sharpen/sharpen.h"
#include "image/to_tensor/to_tensor.h"
#include "image/warp_affine/warp_affine.h"

namespace pyrobust::bindings {
namespace {

const Family family([](pybind11::module_& module) {
  def_op(module, "color_jitter", &image::color_jitter);
  def_op(module, "depth_noise", &image::depth_noise);
  def_op(module, "gaussian_blur", &image::gaussian_blur);
  def_op(module, "interleave", &image::interleave);
  def_op(module, "rgb_to_hsv", &image::rgb_to_hsv);
  def_op(module, "warp_affine", &image::warp_affine);
  def_op(module, "preprocess", &image::preprocess);
  def_op(module, "resize", &image::resize);
  // What pyrobust.augment plans for.
  def_op(module, "affine", &image::affine);
  def_op(module, "mix", &image::mix);
  def_op(module, "recolor", &image::recolor);
  def_op(module, "reframe", &image::reframe);
  def_op(module, "sharpen", &image::sharpen);
  def_op(module, "to_tensor", &image::to_tensor);
  module.def("draw_reid_arguments", &image::draw_reid_arguments);
});

}  // namespace
}  // namespace pyrobust::bindings
