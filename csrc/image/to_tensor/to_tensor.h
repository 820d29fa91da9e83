// The last pass of a recipe: a window of each image goes channels first, is scaled, and gets its
// patches, which are erased boxes, noise and further scalings.
#pragma once

#include "image/reframe/reframe.h"
#include "image/to_tensor/normal.h"

namespace pyrobust::image {

// The images are uint8 or float32, and their `windows` have one size. A value becomes
// (value - offset) / divisor. `patches` is (B, N, 17), with the fields of Patch in their order.
void to_tensor(Call& call, const std::vector<Array>& images, bool is_list, const Array& windows,
               const OptionalArray& fill, const Array& offset, const Array& divisor,
               const Array& patches, bool as_bytes);

// In its box, a value becomes gain * value + bias + sigma * noise.
struct Patch {
  Rectangle box;
  Color gain, bias;  // a gain of 0 also replaces NaN
  float sigma;
  float top;   // if positive, results are clipped from 0 to this
  bool whole;  // as in uint8: what is added is cut to a whole number, and unclipped results wrap
  NoiseSeed seed;

  PYROBUST_HD float added(int channel, float uniform, float tail) const {
    return bias.of[channel] + sigma * quantile_of(uniform, tail);
  }

  PYROBUST_HD float changed(int channel, float value, float addition) const {
    if (whole) addition = truncf(clamp(addition, -1e6f, 1e6f));
    value = gain.of[channel] == 0 ? addition : gain.of[channel] * value + addition;
    if (top > 0) return value < 0 ? 0 : value > top ? top : value;
    return whole ? value - 256 * floorf(value / 256) : value;
  }
};

struct TensorJob {
  Images images;
  const Window2d* windows;
  PixelBytes fill;
  Color offset, divisor;
  const Patch* patches;
  int patch_count;  // of each image
  bool as_bytes;
  Canvases canvases;

  // Of a value within its image's result.
  PYROBUST_HD int64_t position(int channel, int y, int x) const {
    return (int64_t{channel} * canvases.first.height + y) * canvases.first.width + x;
  }

  PYROBUST_HD float scaled(const uint8_t* pixel, int channel) const {
    const float value = images.dtype == DType::uint8
                            ? pixel[channel]
                            : reinterpret_cast<const float*>(pixel)[channel];
    return (value - offset.of[channel]) / divisor.of[channel];
  }
};

PYROBUST_DECLARE_SCHEDULES(void run(Call&, const TensorJob&))

}  // namespace pyrobust::image
