#include "image/color_jitter/color_jitter.h"

namespace pyrobust::image {
namespace {

const char* factor_fault(const double* factor) {
  const bool fits = *factor >= 0 && *factor <= JitterJob::kLargestFactor;
  return fits ? nullptr : "is not a factor from 0 to 1e6. A factor of 1 changes nothing.";
}

const char* hue_fault(const double* hue) {
  return *hue >= -0.5 && *hue <= 0.5 ? nullptr : "is not from -0.5 to 0.5. It is in whole turns.";
}

}  // namespace

void color_jitter(Call& call, const std::vector<Array>& images, bool is_list,
                  const OptionalArray& brightness, const OptionalArray& contrast,
                  const OptionalArray& saturation, const OptionalArray& hue) {
  const Batch batch = Batch::of_images(call, images, is_list);
  batch.require_rgb();
  const JitterJob job{batch.images,
                      batch.count,
                      checked_rows(call, "brightness", brightness, {}, batch, factor_fault),
                      checked_rows(call, "contrast", contrast, {}, batch, factor_fault),
                      checked_rows(call, "saturation", saturation, {}, batch, factor_fault),
                      checked_rows(call, "hue", hue, {}, batch, hue_fault),
                      call.workspace<GreySums>(batch.count),
                      canvases_like(call, batch)};
  PYROBUST_DISPATCH(call, run(call, job));
}

}  // namespace pyrobust::image
