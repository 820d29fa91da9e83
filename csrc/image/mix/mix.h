// Weighted sums of uint8 images, cut to whole levels as AugMix does.
#pragma once

#include "image/images/canvases.h"

namespace pyrobust::image {

// `weights` is (B, N), and `images` has the N terms of each result in turn.
void mix(Call& call, const std::vector<Array>& images, bool is_list, const Array& weights);

struct MixJob {
  Images images;
  const float* weights;
  int terms;
  Canvases canvases;

  PYROBUST_HD static uint8_t level(float sum) { return uint8_t(clamp(int(sum), 0, 255)); }
};

PYROBUST_DECLARE_SCHEDULES(void run(Call&, const MixJob&))

}  // namespace pyrobust::image
