#include "image/rgb_to_hsv/rgb_to_hsv.h"

namespace pyrobust::image {

void rgb_to_hsv(Call& call, const std::vector<Array>& images, bool is_list) {
  const Batch batch = Batch::of_images(call, images, is_list);
  batch.require_rgb();
  const HsvJob job{batch.images, canvases_like(call, batch)};
  PYROBUST_DISPATCH(call, run(call, job));
}

}  // namespace pyrobust::image
