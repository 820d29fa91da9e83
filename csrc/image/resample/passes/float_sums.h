// The CPU's two passes in float32, which serve any source, scale and processor.
#pragma once

#include "image/resample/tables.h"

namespace pyrobust::image::PYROBUST_SCHEDULE {

// Three vectors hold a whole number of pixels, whatever the channels.
constexpr int kStride = 3 * kLanes;

// The rows that one row is a weighted sum of.
struct Terms {
  const void* const* rows;
  int count;
  const float* weights;  // kLanes apart
  const int32_t* pairs;  // the same in fixed point, where that is used
};

// A row has a line for each channel if it is planar, and otherwise one line.
struct Lines {
  int count, length;
  int64_t source_step, target_step;
};

// What turns sums into values.
struct Finish {
  Floats gain[kMostChannels][3], bias[kMostChannels][3];  // for each line
  bool clips;
};

// Sums down the columns of lines of at least kStride values. kTaps is terms.count, or 0 for any.
template <int kTaps, class In, class Out>
void sum_down_long(const Terms& terms, const Lines& lines, const Finish& finish, Out* target) {
  // Copies, which the compiler knows that no store changes.
  const int count = kTaps ? kTaps : terms.count, length = lines.length;
  const bool clips = finish.clips;
  const In* rows[kTaps + 1] = {};
  Floats weights[kTaps + 1] = {};
  for (int k = 0; k < kTaps; ++k) {
    rows[k] = static_cast<const In*>(terms.rows[k]);
    weights[k] = simd::splat(terms.weights[k * kLanes]);
  }
  for (int line = 0; line < lines.count; ++line, target += lines.target_step) {
    const int64_t start = line * lines.source_step;
    const Floats *gain = finish.gain[line], *bias = finish.bias[line];
    for (int next = 0; next < length; next += kStride) {
      const int i = lesser(next, length - kStride);
      Floats sums[3] = {};
      for (int k = 0; k < count; ++k) {
        const In* at = (kTaps ? rows[k] : static_cast<const In*>(terms.rows[k])) + start + i;
        const Floats weight = kTaps ? weights[k] : simd::splat(terms.weights[k * kLanes]);
        for (int j = 0; j < 3; ++j)
          sums[j] = simd::fma(weight, simd::load_as<float>(at + j * kLanes), sums[j]);
      }
      for (int j = 0; j < 3 && clips; ++j) sums[j] = clipped(sums[j]);
      for (int j = 0; j < 3; ++j) sums[j] = simd::fma(sums[j], gain[j], bias[j]);
      prefetch_for_writing(target + i, kStride * sizeof(Out));
      put_lanes(target + i, sums[0], sums[1], sums[2]);
    }
  }
}

template <class In, class Out>
void sum_down_short(const Terms& terms, const Lines& lines, const Finish& finish, Out* target) {
  for (int line = 0; line < lines.count; ++line, target += lines.target_step) {
    for (int i = 0; i < lines.length; ++i) {
      float sum = 0;
      for (int k = 0; k < terms.count; ++k) {
        const In* row = static_cast<const In*>(terms.rows[k]) + line * lines.source_step;
        sum += terms.weights[k * kLanes] * row[i];
      }
      if (finish.clips) sum = clamp(sum, 0.f, 255.f);
      put(target + i, sum * finish.gain[line][i / kLanes][i % kLanes] +
                          finish.bias[line][i / kLanes][i % kLanes]);
    }
  }
}

template <class In, class Out>
PYROBUST_HD void sum_down(const Terms& terms, const Lines& lines, const Finish& finish,
                          Out* target) {
  auto sum = lines.length < kStride ? sum_down_short<In, Out> : sum_down_long<0, In, Out>;
  // The other formats are too rare to be worth their time in the build.
  if constexpr (std::is_same_v<In, float> && (std::is_same_v<Out, float> || sizeof(Out) == 2)) {
    if (lines.length >= kStride && terms.count == 2) sum = sum_down_long<2, In, Out>;
    if (lines.length >= kStride && terms.count == 4) sum = sum_down_long<4, In, Out>;
  }
  sum(terms, lines, finish, target);
}

// How a pass along the rows reads and writes.
struct Along {
  const TapTable& table;
  const int32_t* offsets;  // of each pixel's first tap, in values from table.source_begin
  int channels;
  bool planar, clips;
};

// Sums along a row, four pixels at a time, each with its channels in one vector. It reads and
// writes beyond the ends. kTaps is the table's, or 0 for any.
template <int kTaps>
void sum_along(const Along along, const float* source, float* row) {
  using Pixel = simd::Vec<float, 4>;
  const TapTable table = along.table;
  const int padded = table.groups * kLanes, channels = along.channels;
  for (int x = 0; x < padded; x += 4) {
    Pixel p[4] = {};
    const float* weights = table.weights_of(x);
    const auto term = [&](int i, int k) {
      return weights[k * kLanes + i] *
             simd::load<float, 4>(source + along.offsets[x + i] + k * channels);
    };
    for (int i = 0; i < 4; ++i) p[i] = term(i, 0);
    for (int k = 1; k < (kTaps ? kTaps : table.taps); ++k) {
      for (int i = 0; i < 4; ++i) p[i] += term(i, k);
    }
    const Pixel all = (p[0] + p[1]) + (p[2] + p[3]);
    const auto is_nan = simd::Vec<int64_t, 2>(all != all);
    if (__builtin_expect(is_nan[0] | is_nan[1], 0)) {  // then padded taps must not spread it
#pragma GCC unroll 4
      for (int i = 0; i < 4; ++i) {
        p[i] = Pixel{};
        for (int k = 0; k < table.count[x + i]; ++k) p[i] += term(i, k);
      }
    }
    for (int i = 0; i < 4 && along.clips; ++i) p[i] = clamp(p[i], Pixel{}, 255 - Pixel{});
    if (along.planar) {
      using simd::shuffle;
      const Pixel a = shuffle<0, 4, 1, 5>(p[0], p[1]), b = shuffle<0, 4, 1, 5>(p[2], p[3]);
      simd::store(row + x, shuffle<0, 1, 4, 5>(a, b));
      if (channels == 1) continue;
      const Pixel c = shuffle<2, 6, 3, 7>(p[0], p[1]), d = shuffle<2, 6, 3, 7>(p[2], p[3]);
      simd::store(row + padded + x, shuffle<2, 3, 6, 7>(a, b));
      if (channels > 2) simd::store(row + 2 * padded + x, shuffle<0, 1, 4, 5>(c, d));
      if (channels > 3) simd::store(row + 3 * padded + x, shuffle<2, 3, 6, 7>(c, d));
    } else {
      // Each store's surplus lanes are overwritten by the next.
      for (int i = 0; i < 4; ++i) simd::store(row + (x + i) * channels, p[i]);
    }
  }
}

}  // namespace pyrobust::image::PYROBUST_SCHEDULE
