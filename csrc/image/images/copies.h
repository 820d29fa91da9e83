// For CPU schedules: copies of whole pixels, of any dtype.
#pragma once

#include <cstring>

#include "core/portable.h"

namespace pyrobust::image::PYROBUST_SCHEDULE {

inline void repeat_pixel(const uint8_t* pixel, int bytes, int count, uint8_t* target) {
  std::memcpy(target, pixel, bytes);
  const int64_t total = int64_t{bytes} * count;
  for (int64_t done = bytes; done < total; done *= 2)
    std::memcpy(target + done, target, lesser(done, total - done));
}

// Copies the pixels at `offsets` bytes from `source`. `has_slack` lets it read a pixel beyond each.
PYROBUST_HD void pick_pixels(const uint8_t* source, const int32_t* offsets, int count, int bytes,
                             bool has_slack, uint8_t* target) {
  // A size that the compiler knows makes each copy a move or two.
  const auto copy = [&](int size, int moved = 0) __attribute__((always_inline)) {
    int64_t i = 0;
    for (; i + 8 <= count; i += 8) {
#pragma GCC unroll 8
      for (int j = 0; j < 8; ++j)
        std::memcpy(target + (i + j) * size, source + offsets[i + j],
                    moved && j < 7 ? moved : size);
    }
    for (; i < count; ++i) std::memcpy(target + i * size, source + offsets[i], size);
  };
  if (bytes == 1) return copy(1);
  if (bytes == 2) return copy(2);
  if (bytes == 3 && has_slack) return copy(3, 4);
  if (bytes == 4) return copy(4);
  if (bytes == 6 && has_slack) return copy(6, 8);
  if (bytes == 8) return copy(8);
  if (bytes == 12 && has_slack) return copy(12, 16);
  if (bytes == 16) return copy(16);
  copy(bytes);
}

}  // namespace pyrobust::image::PYROBUST_SCHEDULE
