#include "image/composite/composite.h"

#include <algorithm>

#include "image/images/one_size.h"

namespace pyrobust::image {
namespace {

// Gives the bytes from one image's background to the next one's.
int64_t checked_background(const Array& backgrounds, const Batch& batch) {
  const Shape all = batch.shape(common_size(batch)), one(all.begin() + batch.batched, all.end());
  if (backgrounds.shape == one) return 0;
  if (backgrounds.shape == all) return batch.images.first.pixels() * batch.images.channels;
  throw ShapeError("background must be a colour, or have shape ", describe(one),
                   batch.batched ? text(" or ", describe(all)) : "", " like the images, got ",
                   describe(backgrounds.shape));
}

[[noreturn]] void refuse_alpha(Call& call, const std::vector<Array>& masks) {
  float came = 0;
  for (const Array& mask : masks) {
    const std::vector<float> values = call.fetch<float>(mask);
    const auto bad = std::find_if_not(values.begin(), values.end(), is_alpha<float>);
    if (bad != values.end()) came = *bad;
  }
  throw ValueError("masks of floats are opacities from 0 to 1, but one holds ", came,
                   came > 1 && came <= 255 ? ". Divide by 255?" : "");
}

}  // namespace

void composite(Call& call, const std::vector<Array>& images, bool is_list,
               const std::vector<Array>& masks, bool masks_are_list,
               const OptionalArray& backgrounds, const OptionalArray& color) {
  const Batch batch = Batch::of_images(call, images, is_list);
  batch.require_uint8();
  const Size size = common_size(batch);
  const Batch planes = Batch::of_planes(call, "masks", masks, masks_are_list, batch);
  if (planes.batched && !batch.batched) {
    throw ShapeError("masks must have shape (H, W) for one image, got ", planes.count,
                     " of them. Join them with masks.any(0)?");
  }
  if (planes.images.pixel_bytes != 1 && planes.images.dtype != DType::float32) {
    throw TypeError("masks must be bool, uint8 or float32");
  }
  CompositeJob job{
      batch.images, planes.images, batch.count, int64_t{size.height} * size.width, nullptr, 0, 0,
      nullptr};
  if (backgrounds) {
    job.background_stride = checked_background(*backgrounds, batch);
    job.backgrounds = backgrounds->data<uint8_t>();
  } else if (color) {
    expect_per_channel("background", *color, batch.images.channels);
    const std::vector<uint8_t> bytes = call.fetch<uint8_t>(*color);
    for (int c = 0; c < batch.images.channels; ++c) {
      job.color |= uint32_t{bytes[c % bytes.size()]} << 8 * c;
    }
  }
  job.out = call.output<uint8_t>("images", batch.shape(size));
  if (!PYROBUST_DISPATCH(call, run(call, job)) && call.check_finite) refuse_alpha(call, masks);
}

}  // namespace pyrobust::image
