// The masks argument of an op: planes of a byte for each pixel.
#pragma once

#include "core/dispatch.h"

namespace pyrobust::image {

struct Masks {
  const uint8_t* bytes;
  int64_t count;
  int height, width;

  PYROBUST_HD int64_t pixels() const { return int64_t{height} * width; }
  PYROBUST_HD const uint8_t* operator[](int64_t b) const { return bytes + b * pixels(); }
};

// (H, W), (B, H, W) or (B, M, H, W), of bool or uint8.
Masks checked_masks(Call& call, const Array& masks);

}  // namespace pyrobust::image
