// Pillow's affine transform. Unlike warp_affine, the source's edge is sharp, values are cut rather
// than rounded, and each image has its own filter and size. Pixel i covers [i, i + 1).
#pragma once

#include "image/images/canvases.h"
#include "image/resample/resample.h"

namespace pyrobust::image {

// `maps` is (B, 9): the result's height and width, the matrix from the result to the source, and
// the Filter. Any but the nearest needs uint8.
void affine(Call& call, const std::vector<Array>& images, bool is_list, const Array& maps,
            const OptionalArray& fill);

// A position in the source, with 32 bits of fraction.
struct Spot {
  int64_t x, y;

  PYROBUST_HD bool is_on(const Image& image) const {
    return uint64_t(x >> 32) < uint64_t(image.width) && uint64_t(y >> 32) < uint64_t(image.height);
  }
  PYROBUST_HD const uint8_t* pixel(const Image& image, int bytes) const {
    return image.bytes + ((y >> 32) * image.width + (x >> 32)) * bytes;
  }
};

struct AffineMap {
  Spot origin, across, down;
  Filter filter;

  PYROBUST_HD Spot at(int x, int y) const {
    return {origin.x + x * across.x + y * down.x, origin.y + x * across.y + y * down.y};
  }
};

// Between the middle two of kTaps values. V is float, or a SIMD vector of them.
template <int kTaps, class V>
PYROBUST_HD V between(const V (&v)[kTaps], float share) {
  if constexpr (kTaps == 2) {
    return v[0] + (v[1] - v[0]) * share;
  } else {
    const V cubic = (v[1] - v[0]) + (v[3] - v[2]), square = (v[0] - v[1]) - cubic;
    return v[1] + share * ((v[2] - v[0]) + share * (square + share * cubic));
  }
}

// The kTaps x kTaps pixels around a spot, and where it lies between the middle ones.
template <int kTaps>
struct Neighbours {
  int left, top;
  float across, down;

  PYROBUST_HD static Neighbours of(Spot spot) {
    const int64_t x = spot.x - (1ll << 31), y = spot.y - (1ll << 31);
    return {int(x >> 32) - (kTaps / 2 - 1), int(y >> 32) - (kTaps / 2 - 1),
            int(x >> 8 & 0xffffff) * 0x1p-24f, int(y >> 8 & 0xffffff) * 0x1p-24f};
  }

  // Down the columns first. Beyond the image, its edge is repeated.
  PYROBUST_HD uint8_t blend(const Image& image, int bytes, int channel) const {
    float columns[kTaps], values[kTaps];
    for (int i = 0; i < kTaps; ++i) {
      const uint8_t* column = image.bytes + clamp(left + i, 0, image.width - 1) * bytes + channel;
      for (int k = 0; k < kTaps; ++k)
        values[k] = column[int64_t{clamp(top + k, 0, image.height - 1)} * image.width * bytes];
      columns[i] = between(values, down);
    }
    return static_cast<uint8_t>(clamp(int(between(columns, across)), 0, 255));
  }
};

struct AffineJob {
  Images images;
  const AffineMap* maps;
  PixelBytes fill;
  Canvases canvases;
};

PYROBUST_DECLARE_SCHEDULES(void run(Call&, const AffineJob&))

}  // namespace pyrobust::image
