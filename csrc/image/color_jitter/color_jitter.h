#pragma once

#include "image/images/canvases.h"
#include "image/images/lanes.h"

namespace pyrobust::image {

void color_jitter(Call& call, const std::vector<Array>& images, bool is_list,
                  const OptionalArray& brightness, const OptionalArray& contrast,
                  const OptionalArray& saturation, const OptionalArray& hue);

// What a grey level takes from each channel, in parts of kGreyParts.
PYROBUST_HD constexpr int grey_parts(int channel) {
  return channel == 0 ? 2989 : channel == 1 ? 5870 : 1140;
}
constexpr int kGreyParts = 10000;

// What gives an image's mean grey after brightening. They are integers, so the order of summing
// does not matter. Each value counts by its channel's grey parts.
struct GreySums {
  unsigned long long capped;  // of the values, each capped at the last one that is not clipped
  unsigned long long over;    // the count of those above it
};

// One image's adjustments, as torchvision defines them. V is float, or a SIMD vector of floats.
struct Jitter {
  float gain, bias, top;  // brightness and contrast together
  float saturation;
  Xyz<float> grey;  // what desaturating adds to all channels, from each
  float turn;       // in sixths of the circle

  // The result is still to be clipped.
  template <class V>
  PYROBUST_HD Xyz<V> apply(Xyz<V> rgb) const {
    rgb = within(scaled(rgb, gain, bias - V{}), top - V{});
    rgb = scaled(rgb, saturation,
                 fused(rgb.x, grey.x - V{}, fused(rgb.y, grey.y - V{}, rgb.z * grey.z)));
    return turn != 0 ? turned(within(rgb, 255 - V{}), turn) : rgb;
  }

  // Hue is kept multiplied by the chroma, which saves dividing by it.
  template <class V>
  PYROBUST_HD static Xyz<V> turned(const Xyz<V>& rgb, float turn) {
    const V r = rgb.x, g = rgb.y, b = rgb.z;
    const V high = most(r, most(g, b)), low = least(r, least(g, b));
    const V one = high - low, two = one + one, four = two + two, six = four + two;
    V hue = fused(turn - V{}, one, high == r ? g - b : high == g ? b - r + two : r - g + four);
    hue += hue < 0 ? six : 0;
    hue -= hue > six ? six : 0;
    return {low + within(most(two - hue, hue - four), one),
            low + within(least(hue, four - hue), one),
            low + within(least(hue - two, six - hue), one)};
  }

 private:
  template <class V>
  PYROBUST_HD static Xyz<V> scaled(const Xyz<V>& rgb, float factor, V rest) {
    const V by = factor - V{};
    return {fused(rgb.x, by, rest), fused(rgb.y, by, rest), fused(rgb.z, by, rest)};
  }

  template <class V>
  PYROBUST_HD static Xyz<V> within(const Xyz<V>& rgb, V high) {
    return {within(rgb.x, high), within(rgb.y, high), within(rgb.z, high)};
  }

  template <class V>
  PYROBUST_HD static V within(V value, V high) {
    return least(most(value, V{}), high);
  }
};

struct JitterJob {
  Images images;
  int64_t count;
  PerImage brightness, contrast, saturation, hue;
  GreySums* grey_sums;  // workspace, one for each image
  Canvases canvases;

  static constexpr double kLargestFactor = 1e6;

  PYROBUST_HD bool needs_mean(int64_t b) const { return factor(contrast, b) != 1; }

  // The last value that brightening does not clip.
  PYROBUST_HD int cap(int64_t b) const {
    return static_cast<int>(255 / greater(factor(brightness, b), 1.0));
  }

  // Unchecked values are made harmless here.
  PYROBUST_HD Jitter jitter(int64_t b) const {
    const double bright = factor(brightness, b), spread = factor(contrast, b);
    const double colour = factor(saturation, b);
    const auto part = [&](int c) { return float((1 - colour) * grey_parts(c) / kGreyParts); };
    double bias = 0;
    if (needs_mean(b)) {
      const double sum = bright * grey_sums[b].capped + (255 - bright * cap(b)) * grey_sums[b].over;
      bias = (1 - spread) * sum / double(kGreyParts * images[b].pixels());
    }
    return {float(bright * spread),
            float(bias),
            float(lesser(255 * spread + bias, 255.0)),
            float(colour),
            {part(0), part(1), part(2)},
            hue.values ? float(6 * clamp(*hue[b], -0.5, 0.5)) : 0};
  }

 private:
  PYROBUST_HD static double factor(const PerImage& factors, int64_t b) {
    return factors.values ? clamp(*factors[b], 0.0, kLargestFactor) : 1;
  }
};

PYROBUST_DECLARE_SCHEDULES(void run(Call&, const JitterJob&))

}  // namespace pyrobust::image
