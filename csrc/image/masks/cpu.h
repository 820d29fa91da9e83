// Finding the empty parts of masks, which are most of them.
#pragma once

#include "core/simd.h"

namespace pyrobust::image::PYROBUST_SCHEDULE {

PYROBUST_HD bool is_blank(simd::Vec<uint8_t> bytes) {
#if defined(__AVX2__)
  return _mm256_testz_si256(__m256i(bytes), __m256i(bytes));
#else
  const auto words = simd::Vec<uint64_t>(bytes);
  return !(words[0] | words[1] | words[2] | words[3]);
#endif
}

// How many zeros `bytes` begins with.
inline int64_t leading_zeros(const uint8_t* bytes, int64_t count) {
  const auto at = [=](int64_t i) { return simd::load(bytes + i); };
  int64_t i = 0;
  while (i + 128 <= count && is_blank((at(i) | at(i + 32)) | (at(i + 64) | at(i + 96)))) i += 128;
  while (i + 32 <= count && is_blank(at(i))) i += 32;
  if (i + 32 > count && count >= 32 && is_blank(at(count - 32))) return count;
  while (i < count && !bytes[i]) ++i;
  return i;
}

// How many it ends with.
inline int64_t trailing_zeros(const uint8_t* bytes, int64_t count) {
  const auto at = [=](int64_t i) { return simd::load(bytes + i); };
  int64_t i = count;
  while (i >= 128 && is_blank((at(i - 32) | at(i - 64)) | (at(i - 96) | at(i - 128)))) i -= 128;
  while (i >= 32 && is_blank(at(i - 32))) i -= 32;
  if (i < 32 && count >= 32 && is_blank(at(0))) return count;
  while (i > 0 && !bytes[i - 1]) --i;
  return count - i;
}

// The rows from the first that is not blank, up to but not including the one after the last.
struct UsedRows {
  int top, bottom;

  static UsedRows of(const uint8_t* mask, int height, int width) {
    const int64_t pixels = int64_t{height} * width, before = leading_zeros(mask, pixels);
    if (before == pixels) return {0, 0};
    return {int(before / width), height - int(trailing_zeros(mask, pixels) / width)};
  }
};

}  // namespace pyrobust::image::PYROBUST_SCHEDULE
