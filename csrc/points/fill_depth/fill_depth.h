// Each hole takes the depth of the nearest measured pixel, and of two that are equally near, the
// earlier one's. It is found in two steps: the nearest in each column, then the best column.
#pragma once

#include "points/depth/depth.h"

namespace pyrobust::points {

void fill_depth(Call& call, const Array& depth, double scale, double max_distance);

constexpr int kFillIndexBits = 28;
constexpr int kLongestFilledSide = 1 << kFillIndexBits / 2;

// Which pixels are measured: a word for 32 rows of a column, the top row lowest.
struct MeasuredColumns {
  uint32_t* words;  // (batch, bands, width)
  int bands, width;

  // The nearest measured row in column `x` of image `b`, or -1.
  PYROBUST_HD int nearest_row(int64_t b, int y, int x) const {
    const uint32_t* column = words + b * bands * width + x;
    int up = y / 32, down = up;
    uint32_t above = column[up * width] & (~0u >> (31 - y % 32));
    uint32_t below = column[up * width] & (~0u << y % 32);
    while (!above && up > 0) above = column[--up * width];
    while (!below && down + 1 < bands) below = column[++down * width];
    const int upper = 32 * up + bit_width(above) - 1;
    const int lower = 32 * down + bit_width(below & -below) - 1;
    return below && (!above || lower - y < y - upper) ? lower : upper;
  }
};

// What is left to do once the measured pixels have been written, with zeros between them.
template <class T>
struct HoleJob {
  MeasuredColumns columns;
  int64_t batch;
  int height, width;
  int max_squared_distance;
  T* out;

  // The squared distance above the pixel's index, so that the least key wins.
  PYROBUST_HD int64_t key_of(int across, int y, int row, int column) const {
    return int64_t{across * across + (row - y) * (row - y)} << kFillIndexBits |
           (row * width + column);
  }

  PYROBUST_HD void fill(int64_t b, int y, int x, int64_t key) const {
    T* image = out + b * height * width;
    if (key >> kFillIndexBits > max_squared_distance) return;
    image[y * width + x] = image[key & ((1 << kFillIndexBits) - 1)];
  }
};

PYROBUST_DECLARE_SCHEDULES(template <class Raw, class T>
                           void run(Call&, const Depths<Raw, T>&, const HoleJob<T>&))

}  // namespace pyrobust::points
