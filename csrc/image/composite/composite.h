#pragma once

#include "image/images/images.h"

namespace pyrobust::image {

// Without `backgrounds`, the background is `color`.
void composite(Call& call, const std::vector<Array>& images, bool is_list,
               const std::vector<Array>& masks, bool masks_are_list,
               const OptionalArray& backgrounds, const OptionalArray& color);

// A float mask's value as 0 to 255. V is float, or a SIMD vector of them.
template <class V>
PYROBUST_HD V opacity_of(V alpha) {
  const V scaled = alpha * 255.0f + 0.5f, top = 255.0f - V{};
  const V positive = scaled > V{} ? scaled : V{};
  return positive < top ? positive : top;
}

// Resampling overshoots a little. More than that is a mask in other units.
template <class V>
PYROBUST_HD auto is_alpha(V alpha) {
  return (alpha >= -0.5f) & (alpha <= 1.5f);
}

// Rounded to the nearest. Int has at least 16 bits.
template <class Int>
PYROBUST_HD Int blended(Int front, Int back, Int opacity) {
  const Int sum = front * opacity + back * (255 - opacity) + 128;
  return (sum + (sum >> 8)) >> 8;
}

struct CompositeJob {
  Images images, masks;
  int64_t count, pixels;
  const uint8_t* backgrounds;  // or null
  int64_t background_stride;
  uint32_t color;  // a byte for each channel, the first lowest
  uint8_t* out;

  PYROBUST_HD bool is_soft() const { return masks.dtype == DType::float32; }
};

// Gives whether all float masks hold alpha. On CUDA it looks only under call.check_finite.
PYROBUST_DECLARE_SCHEDULES(bool run(Call&, const CompositeJob&))

}  // namespace pyrobust::image
