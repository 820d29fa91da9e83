#include "image/mix/mix.h"

namespace pyrobust::image {

void mix(Call& call, const std::vector<Array>& images, bool is_list, const Array& weights) {
  Batch batch = Batch::of_images(call, images, is_list);
  batch.require_uint8();
  const double* given = checked_table("weights", weights, {-1, -1});
  const int terms = checked_whole("the number of terms", weights.dim(1), 1, 1 << 16);
  if (weights.count() != batch.count) throw ShapeError("there must be one weight for each image");
  std::vector<float> all;
  std::vector<Size> sizes;
  for (int64_t i = 0; i < batch.count; ++i) {
    const Size size = batch.size(i);
    if (i % terms == 0) sizes.push_back(size);
    if (size.height != sizes.back().height || size.width != sizes.back().width)
      throw ShapeError("the terms of a sum must have one size");
    all.push_back(float(clamp(given[i], 0.0, 1.0)));
  }
  batch.repeat(weights.dim(0));
  const MixJob job{batch.images, kept(call, all), terms, canvases_of(call, batch, sizes)};
  PYROBUST_DISPATCH(call, run(call, job));
}

}  // namespace pyrobust::image
