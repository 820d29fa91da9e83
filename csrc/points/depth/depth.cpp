#include "points/depth/depth.h"

namespace pyrobust::points {

void check_depth_arguments(Call& call, const DepthArguments& arguments) {
  const Array& depth = arguments.depth;
  const bool batched = depth.ndim() == 3;
  // No camera is 1, 3 or 4 pixels wide and more than that high: these are channels.
  if (batched && depth.dim(1) > 4 &&
      (depth.dim(2) == 1 || depth.dim(2) == 3 || depth.dim(2) == 4)) {
    throw ShapeError("depth must have shape (H, W) or (B, H, W), got ", describe(depth.shape),
                     depth.dim(2) == 1 ? ". Squeeze it?" : ". Was it read as a colour image?");
  }
  call.expect(depth, "depth", "H W|B H W");
  if (arguments.K) call.expect(*arguments.K, "K", batched ? "3 3|B 3 3" : "3 3");
  if (arguments.mask) {
    call.expect(*arguments.mask, "mask", batched ? "B H W" : "H W");
    if (size_of(arguments.mask->dtype) != 1) throw TypeError("mask must be bool or uint8");
  }
  if (depth.count() >= kLargest<int32_t>) {
    throw ValueError("depth must have fewer than 2^31 pixels, got ", describe(depth.shape));
  }
  require_positive("scale", arguments.scale);
  if (!(arguments.max_depth > 0)) {
    throw ValueError("max_depth must be positive, got ", arguments.max_depth);
  }
}

}  // namespace pyrobust::points
