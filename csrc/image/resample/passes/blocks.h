// Bilinear resizes by an even whole factor, such as halving, without antialiasing. Each result is
// the mean of 2 x 2 pixels, rounded as the general passes round it.
#pragma once

#include "image/resample/passes/float_along.h"
#include "image/resample/resample.h"

namespace pyrobust::image::PYROBUST_SCHEDULE {

#if defined(__AVX2__)

// Where the blocks of the shown pixels lie.
class Blocks {
 public:
  static bool serve(const ResampleJob& job, const Placement& at) {
    const auto is_even = [](const Axis& axis) {
      return axis.low == std::floor(axis.low) && axis.scale == 2 * std::floor(axis.scale / 2) &&
             axis.scale > 0 && axis.low >= 0 && axis.high <= axis.source_length && !axis.flip;
    };
    return job.images.dtype == job.dtype && !job.planar && job.filter == Filter::bilinear &&
           !job.antialias && is_even(at.x) && is_even(at.y);
  }

  Blocks(const ResampleJob& job, const Image& image, const Placement& at, const Rectangle& shown)
      : channels_(job.images.channels),
        width_(shown.x1 - shown.x0),
        step_(static_cast<int>(at.x.scale) * channels_),
        stride_(int64_t{image.width} * channels_),
        row_step_(static_cast<int64_t>(at.y.scale) * stride_),
        left_(first_tap(at.x, shown.x0) * channels_),
        first_(first_tap(at.y, shown.y0) * stride_ + left_),
        source_(image.bytes) {}

 protected:
  // The top left value of the shown row i.
  template <class T>
  const T* row(int i) const {
    return reinterpret_cast<const T*>(source_) + first_ + i * row_step_;
  }

  // The last pixel whose vector of `size` values ends within `room`, if pixels are `each` apart.
  static int last_fitting(int64_t room, int size, int each) {
    return room < size ? -1 : static_cast<int>((room - size) / each);
  }

  const int channels_, width_;
  const int step_;  // from block to block. Like those below, it counts values
  const int64_t stride_, row_step_, left_, first_;

 private:
  static int64_t first_tap(const Axis& axis, int i) {
    return axis.window(1, axis.place_of(i)).first;
  }

  const uint8_t* source_;
};

class FloatMeans : Blocks {
 public:
  explicit FloatMeans(const Blocks& blocks)
      : Blocks(blocks),
        roomy_(1 + lesser(last_fitting(stride_ - left_, kLanes, step_),
                          last_fitting(int64_t{width_} * channels_, 4, channels_))) {}

  // The shown row i.
  void write(int i, float* target) const {
    const int64_t channels = channels_, step = step_, width = width_, ahead = row_step_;
    const float *a = row<float>(i), *b = a + stride_;
    const Floats half = simd::splat(0.5f);
    const auto quarters = [&](int64_t at) {
      return first_term(half, TwoRows{{a}, {b}, half, half}.at(at));
    };
    int64_t x = 0;
    for (; step == 2 && x + kLanes <= width; x += kLanes, a += 16, b += 16, target += kLanes) {
      // Two short rows in one page defeat the processor's own prefetching.
      __builtin_prefetch(a + ahead), __builtin_prefetch(b + ahead);
      const __m256d sums = __m256d(_mm256_hadd_ps(quarters(0), quarters(kLanes)));
      simd::store(target, Floats(_mm256_permute4x64_pd(sums, 0xd8)));
    }
    const __m256i second = __m256i(simd::iota<int32_t>() + channels_);
    const auto write_pixel = [&] {  // its surplus lanes are overwritten by the next
      const Floats terms = quarters(0), moved = _mm256_permutevar8x32_ps(terms, second);
      _mm_storeu_ps(target, _mm256_castps256_ps128(terms) + _mm256_castps256_ps128(moved));
      ++x, a += step, b += step, target += channels;
    };
    for (const int64_t end = roomy_ - 1; x < end; write_pixel(), write_pixel())
      __builtin_prefetch(a + 128), __builtin_prefetch(b + 128);
    for (; x < width; ++x, a += step, b += step) {
      const auto quarter = [&](int64_t at) {
        return fused(0.5f, fused(0.5f, b[at], 0.5f * a[at]), 0.f);
      };
#pragma GCC unroll 1
      for (int64_t c = 0; c < lesser<int64_t>(channels, kMostChannels); ++c)
        *target++ = quarter(c) + quarter(c + channels);
    }
  }

 private:
  const int roomy_;  // the pixels that whole vectors can be read and written for
};

class ByteMeans : Blocks {
 public:
  explicit ByteMeans(const Blocks& blocks)
      : Blocks(blocks), piece_((16 - 2 * channels_) / step_ + 1) {
    const int values = piece_ * channels_;
    for (int i = 0; i < 32; ++i) {
      const int value = i % 16 / 2, kept = i % 16;
      pairs_[i] = value / channels_ * step_ + value % channels_ + i % 2 * channels_;
      order_[i] = kept < values ? kept : kept - values + 8;
    }
    // The last pixel at which four pieces can start, and stay within both rows.
    last_ = lesser(last_fitting(stride_ - left_, 16, step_) - 3 * piece_,
                   last_fitting(int64_t{width_} * channels_, 16, channels_) - 2 * piece_);
    last_ = lesser(last_, width_ - 4 * piece_);
  }

  // The shown row i.
  void write(int i, uint8_t* target) const {
    // Copies, which the compiler knows that no store changes.
    const int64_t channels = channels_, step = step_, piece = piece_, last = last_, width = width_;
    const uint8_t *a = row<uint8_t>(i), *b = a + stride_;
    const __m256i pairs = __m256i(pairs_), order = __m256i(order_);
    const auto means = [&](int64_t at) {
      const auto sums = [&](const uint8_t* row) {
        const __m256i bytes = _mm256_loadu2_m128i((const __m128i*)(row + at + 2 * piece * step),
                                                  (const __m128i*)(row + at));
        return _mm256_maddubs_epi16(_mm256_shuffle_epi8(bytes, pairs), _mm256_set1_epi8(1));
      };
      return _mm256_mulhrs_epi16(_mm256_add_epi16(sums(a), sums(b)), _mm256_set1_epi16(1 << 13));
    };
    const auto four_pieces = [&](int64_t x) {
      const __m256i bytes = _mm256_shuffle_epi8(
          _mm256_packus_epi16(means(x * step), means((x + piece) * step)), order);
      _mm_storeu_si128((__m128i*)(target + x * channels), _mm256_castsi256_si128(bytes));
      _mm_storeu_si128((__m128i*)(target + (x + 2 * piece) * channels),
                       _mm256_extracti128_si256(bytes, 1));
    };
    for (int64_t x = 0; x < last; x += 4 * piece) four_pieces(x);
    if (last >= 0) four_pieces(last);
    for (int64_t x = last >= 0 ? last + 4 * piece : 0; x < width; ++x) {
#pragma GCC unroll 1
      for (int64_t c = 0, at = x * step; c < lesser<int64_t>(channels, kMostChannels); ++c, ++at)
        target[x * channels + c] = (a[at] + a[at + channels] + b[at] + b[at + channels] + 2) >> 2;
    }
  }

 private:
  const int piece_;  // the pixels that 16 bytes of the source make
  int last_;
  simd::Vec<uint8_t> pairs_, order_;
};

#endif

}  // namespace pyrobust::image::PYROBUST_SCHEDULE
