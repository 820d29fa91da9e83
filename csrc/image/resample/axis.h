// Which source pixels make each output pixel, along one axis, and with what weights.
// Coordinates are Pillow's: pixel i covers [i, i + 1).
#pragma once

#include "image/images/lanes.h"

namespace pyrobust::image {

// Each value is the filter's radius, in pixels.
enum class Filter { nearest = 0, bilinear = 1, bicubic = 2 };

// A box that passes the image's edge by less than this was meant to end there.
constexpr double kEdgeSlack = 1.0 / 64;

template <class T>
PYROBUST_HD int floor_of(T value) {
  const int whole = static_cast<int>(value);
  return whole - (value < whole);
}

// The bilinear or bicubic filter. V is float, or a SIMD vector of floats.
template <class V>
PYROBUST_HD V filter_at(Filter filter, V signed_x) {
  const V x = most(signed_x, -signed_x);
  if (filter == Filter::bilinear) return most(1 - x, V{});
  const V inner = (1.5f * x - 2.5f) * x * x + 1;
  const V far = least(x, V{} + 2), outer = ((2.5f - 0.5f * far) * far - 4) * far + 2;
  return x < 1 ? inner : outer;
}

// The source pixels [first, first + count) of one output pixel. The weights of the taps [from, to)
// sum to one. Those of them that are off the image are black.
struct Window {
  int first, count;
  int from, to;  // counted from `first`, like `centre`
  float centre;
};

// A window's pixels with their weights.
struct Taps {
  int first, count;
  float centre;
  float step;  // of the filter's argument, for each pixel
  float gain;

  PYROBUST_HD float weight(Filter filter, int tap) const {
    if (filter == Filter::nearest) return 1;
    return filter_at(filter, (static_cast<float>(tap) - centre) * step) * gain;
  }
};

// The source's range [low, high) is resized to `length` pixels, flipped, and placed at `shift`.
struct Axis {
  double low, high, scale;  // scale is source pixels for each output pixel
  int source_length, length, shift;
  bool flip;

  PYROBUST_HD static Axis of(double low, double high, int source_length, int length) {
    return {low, high, (high - low) / length, source_length, length, 0, false};
  }

  // The output pixels [begin, end) show the source, and the others the background.
  PYROBUST_HD int begin(int output_length) const { return clamp(shift, 0, output_length); }
  PYROBUST_HD int end(int output_length) const { return clamp(shift + length, 0, output_length); }

  // Between an output pixel and its place in the resized range.
  PYROBUST_HD int place_of(int i) const { return flip ? length - 1 - (i - shift) : i - shift; }
  PYROBUST_HD int output_of(int place) const { return (flip ? length - 1 - place : place) + shift; }

  PYROBUST_HD bool leaves_low() const { return low < -kEdgeSlack; }
  PYROBUST_HD bool leaves_high() const { return high > source_length + kEdgeSlack; }

  // Pillow finds nearest pixels by adding `scale` up, and the rounding of that sum decides ties.
  PYROBUST_HD double first_centre() const { return low + scale * 0.5; }

  // The source pixel at `centre`, or -1 off the image.
  PYROBUST_HD int pixel_at(double centre) const {
    const int pixel = floor_of(centre);
    if (pixel < 0) return leaves_low() ? -1 : 0;
    return pixel < source_length ? pixel : leaves_high() ? -1 : source_length - 1;
  }

  // Whether that sum never rounds, as when an image is halved.
  PYROBUST_HD bool sums_exactly() const {
    return floor(low * 1024) == low * 1024 && floor(scale * 1024) == scale * 1024;
  }

  // Only near a tie is the sum worked out, which takes `place` steps.
  PYROBUST_HD int nearest_pixel(int place) const {
    double centre = low + (place + 0.5) * scale;
    if (floor_of(centre - 1e-4) != floor_of(centre + 1e-4) && !sums_exactly()) {
      centre = first_centre();
      for (int i = 0; i < place; ++i) centre += scale;
    }
    return pixel_at(centre);
  }

  PYROBUST_HD static Taps single_tap(int pixel) { return {greater(pixel, 0), pixel >= 0, 0, 1, 1}; }

  PYROBUST_HD double stretch(bool antialias) const { return antialias ? greater(scale, 1.0) : 1; }

  PYROBUST_HD float step(bool antialias) const {
    return 1 / static_cast<float>(stretch(antialias));
  }

  PYROBUST_HD double reach(Filter filter, bool antialias) const {
    return int(filter) * stretch(antialias);
  }

  // Beyond a side that the range leaves, the source is black. At any other side the filter is cut
  // off.
  PYROBUST_HD Window window(double reach, int place) const {
    const double centre = low + (place + 0.5) * scale;
    const int from = floor_of(centre - reach + 0.5), to = floor_of(centre + reach + 0.5);
    const int first = greater(from, 0), count = greater(lesser(to, source_length) - first, 0);
    // Masks, since a loop with branches is not vectorised.
    const int is_seen = -(count > 0), before = -int(leaves_low()), after = -int(leaves_high());
    return {first, count, (from - first) & before & is_seen,
            count + ((to - first - count) & after & is_seen),
            static_cast<float>(centre - 0.5 - first)};
  }

  PYROBUST_HD Taps taps(Filter filter, bool antialias, int place) const {
    if (filter == Filter::nearest) return single_tap(nearest_pixel(place));
    const Window in = window(reach(filter, antialias), place);
    if (in.count == 0) return single_tap(-1);
    Taps taps{in.first, in.count, in.centre, step(antialias), 1};
    double sum = 0;
    for (int i = in.from; i < in.to; ++i) sum += taps.weight(filter, i);
    taps.gain = 1 / static_cast<float>(sum);
    return taps;
  }
};

}  // namespace pyrobust::image
