// Picks small pixels 32 bytes at a time, where those that make 16 bytes lie close together.
#pragma once

#include "image/images/bands.h"
#include "image/images/vectors.h"

namespace pyrobust::image::PYROBUST_SCHEDULE {

#if defined(__AVX2__)

class Shuffles {
 public:
  // How many bytes `pick` may read beyond the last pixel.
  static constexpr int kOverread = 64;

  // The arguments are those of pick_pixels.
  Shuffles(Scratch& scratch, const int32_t* offsets, int count, int bytes)
      : length_(count * bytes), vectors_(static_cast<int>(divide_up(length_, 32))) {
    // A window costs about as much as three single pixels.
    const int most_windows = lesser(32 / bytes / 3, kOverread / 16);
    if (length_ < 32 || most_windows == 0) return;
    if (std::abs(offsets[count - 1] - offsets[0]) > int64_t{most_windows} * length_) return;
    int32_t* sources = take<int32_t>(scratch, length_ + kLanes);
    for (int x = 0; x < count; ++x)
      simd::store(sources + x * bytes, simd::iota<int32_t>() + offsets[x]);
    starts_ = take<int32_t>(scratch, 2 * vectors_);
    places_ = take<uint8_t>(scratch, 32 * vectors_);
    int farthest = 0;
    for (int half = 0; half < 2 * vectors_; ++half) {
      const int32_t* own = sources + lesser(half / 2 * 32, length_ - 32) + half % 2 * 16;
      int low = own[0], high = own[0];
      for (int i = 0; i < 16; ++i) low = lesser(low, own[i]), high = greater(high, own[i]);
      uint8_t places[16];
      for (int i = 0; i < 16; ++i) places[i] = static_cast<uint8_t>(own[i] - low);
      std::memcpy(places_ + 16 * half, places, 16);
      starts_[half] = low, farthest = greater(farthest, high - low);
    }
    if (farthest < 16 * most_windows) windows_ = farthest / 16 + 1;
  }

  bool is_usable() const { return windows_ > 0; }

  void pick(const uint8_t* source, uint8_t* target) const {
    if (windows_ == 1) return pick<1>(source, target);
    windows_ == 2 ? pick<2>(source, target) : pick<4>(source, target);
  }

 private:
  template <int kWindows>
  void pick(const uint8_t* source, uint8_t* target) const {
    const int32_t* starts = starts_;
    const uint8_t* all_places = places_;
    for (int64_t i = 0, last = length_ - 32, count = vectors_; i < count; ++i) {
      const uint8_t *low = source + starts[2 * i], *high = source + starts[2 * i + 1];
      const auto places = simd::load(all_places + 32 * i);
      __m256i picked{};
      for (int w = 0; w < kWindows; ++w) {
        // A place outside this window gets its top bit set, which picks zero.
        const __m256i own =
            _mm256_adds_epu8(__m256i(places - uint8_t(16 * w)), _mm256_set1_epi8(0x70));
        picked |= _mm256_shuffle_epi8(
            _mm256_loadu2_m128i((const __m128i*)high + w, (const __m128i*)low + w), own);
      }
      _mm256_storeu_si256((__m256i*)(target + lesser(32 * i, last)), picked);
    }
  }

  const int length_, vectors_;
  int windows_ = 0;  // of 16 bytes, that any half of a vector is picked from
  int32_t* starts_ = nullptr;
  uint8_t* places_ = nullptr;
};

#endif

}  // namespace pyrobust::image::PYROBUST_SCHEDULE
