// Undoes the filters of a PNG's inflated rows. libpng takes as long for that as inflating does,
// since each pixel waits for its left neighbour; here several rows advance at once.
#pragma once

#include "core/array.h"
#include "core/dispatch.h"

namespace pyrobust::io {

// `rows` is uint8 (H, 1 + bytes of a row), each led by a valid filter. `pixels` is uint8 or uint16
// (h, w, C), of at most 4 bytes each. It gets the last h rows, from the column `left`. If those are
// all, it may start where `rows` does: a row is read before any pixel lands on it.
void unfilter_png(const Array& rows, int64_t left, const Array& pixels);

enum PngFilter : uint8_t { kNoFilter, kFromLeft, kFromAbove, kFromMean, kPaeth };

struct PngRows {
  const uint8_t* rows;
  int64_t count, stride;
  int64_t top, begin, end;  // the first row that is wanted, and the bytes of each
  int pixel_bytes;
  bool is_16_bit;
  uint8_t* pixels;
};

PYROBUST_DECLARE_SCHEDULES(void unfilter(const PngRows& job))

}  // namespace pyrobust::io
