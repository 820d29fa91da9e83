// The CPU's two passes for uint8 sources in fixed point, with AVX2. Between the passes a value is
// an int16 in units of 1/128 grey level.
#pragma once

#include "image/resample/passes/float_sums.h"

namespace pyrobust::image::PYROBUST_SCHEDULE {

constexpr int kValueBits = 7, kWeightBits = 14;

#if defined(__AVX2__)

constexpr int kMostFixedTaps = 64;  // beyond which the weights would be too coarse

// The table's weights in fixed point, laid out alike, with two taps in each lane.
inline const Ints* weight_pairs(Scratch& scratch, const TapTable& table) {
  Ints* pairs = take<Ints>(scratch, table.groups * table.taps / 2);
  for (int group = 0; group < table.groups; ++group) {
    // Rounding the running sum keeps the total exact, so flat areas stay flat.
    Floats sum{};
    Ints before{};
    const auto next = [&](int k) {
      const Ints after = rounded(sum += table.weights[k] * float(1 << kWeightBits));
      return __m256i(after - std::exchange(before, after));
    };
    for (int k = group * table.taps; k < (group + 1) * table.taps; k += 2) {
      const __m256i even = next(k), odd = next(k + 1);
      pairs[k / 2] = Ints(_mm256_blend_epi16(even, _mm256_slli_epi32(odd, 16), 0xaa));
    }
  }
  return pairs;
}

// Sums of weights times In, as clipped 16-bit values.
template <class In>
PYROBUST_HD __m256i narrowed(Ints a, Ints b) {
  constexpr int kShift = sizeof(In) == 1 ? kWeightBits - kValueBits : kWeightBits;
  return _mm256_min_epu16(_mm256_packus_epi32(__m256i(a >> kShift), __m256i(b >> kShift)),
                          _mm256_set1_epi16(255 << kValueBits));
}

PYROBUST_HD Ints times_pair(__m256i values, int32_t pair) {
  return Ints(_mm256_madd_epi16(values, _mm256_set1_epi32(pair)));
}

// The first pass, down the source's columns. It reads and writes whole vectors, beyond the ends.
// An odd count of rows is padded with any other. The source's rows are `stride` apart.
inline void sum_down_fixed(const Terms& given, int length, int64_t stride, int16_t* target) {
  const __m256i zero{};
  const Terms terms = given;
  const auto* below = static_cast<const uint8_t*>(terms.rows[greater(terms.count - 1, 0)]) + stride;
  for (int i = 0; i < length; i += 32) {
    Ints sums[4] = {};
    const uint8_t* next = below + i;
    const int32_t* pairs = terms.pairs;
    for (int64_t k = 0; k < terms.count; k += 2, pairs += kLanes, next += stride) {
      __builtin_prefetch(next);  // the next output row has about half as many new rows
      const auto row = [&](int64_t tap) {
        return __m256i(simd::load(static_cast<const uint8_t*>(terms.rows[tap]) + i));
      };
      const __m256i a = row(k), b = row(k + 1);
      const __m256i low = _mm256_unpacklo_epi8(a, b), high = _mm256_unpackhi_epi8(a, b);
      const int32_t pair = *pairs;
      sums[0] += times_pair(_mm256_unpacklo_epi8(low, zero), pair);
      sums[1] += times_pair(_mm256_unpackhi_epi8(low, zero), pair);
      sums[2] += times_pair(_mm256_unpacklo_epi8(high, zero), pair);
      sums[3] += times_pair(_mm256_unpackhi_epi8(high, zero), pair);
    }
    __m128i* to = reinterpret_cast<__m128i*>(target + i);
    _mm256_storeu2_m128i(to + 2, to, narrowed<uint8_t>(sums[0], sums[1]));
    _mm256_storeu2_m128i(to + 3, to + 1, narrowed<uint8_t>(sums[2], sums[3]));
  }
}

// The second pass, down to bytes. It reads beyond a short line. kTaps is terms.count, or 0 for any.
template <int kTaps>
void sum_down_to_bytes(const Terms& terms, const Lines& lines, uint8_t* target) {
  using Words = simd::Vec<uint16_t>;
  const int length = lines.length;
  const auto weight_of = [&](int k) {
    return _mm256_set1_epi16(static_cast<int16_t>(terms.pairs[k / 2 * kLanes] >> k % 2 * 16));
  };
  const int16_t* rows[kTaps + 1] = {};
  __m256i weights[kTaps + 1] = {};
  for (int k = 0; k < kTaps; ++k)
    rows[k] = static_cast<const int16_t*>(terms.rows[k]), weights[k] = weight_of(k);
  const auto bytes_at = [&](int64_t i) __attribute__((always_inline)) {
    Words sums[2] = {};
    for (int k = 0; k < (kTaps ? kTaps : terms.count); ++k) {
      const int16_t* at = (kTaps ? rows[k] : static_cast<const int16_t*>(terms.rows[k])) + i;
      const __m256i weight = kTaps ? weights[k] : weight_of(k);
      for (int j = 0; j < 2; ++j)
        sums[j] += Words(_mm256_mulhrs_epi16(__m256i(simd::load(at + 16 * j)), weight));
    }
    // The multiplication drops 15 bits and rounds.
    const __m256i to_levels = _mm256_set1_epi16(1 << (30 - kValueBits - kWeightBits));
    const __m256i bytes = _mm256_packus_epi16(_mm256_mulhrs_epi16(__m256i(sums[0]), to_levels),
                                              _mm256_mulhrs_epi16(__m256i(sums[1]), to_levels));
    return simd::Vec<uint8_t>(_mm256_permute4x64_epi64(bytes, 0xd8));
  };
  for (int line = 0; line < lines.count; ++line, target += lines.target_step) {
    const int64_t start = line * lines.source_step;
    const int last = greater(length - 32, 0);
    for (int i = 0; i < last; i += 32) simd::store(target + i, bytes_at(start + i));
    const auto rest = bytes_at(start + last);
    if (length >= 32) simd::store(target + last, rest);
    if (length < 32) std::memcpy(target, &rest, length);
  }
}

// A shuffle that gives 16-bit lane i of each half the value at index(i). A byte is widened.
template <class In, class Index>
__m256i picking(const Index& index) {
  simd::Vec<uint16_t> places{};
  for (int i = 0; i < 16; ++i)
    places[i] = sizeof(In) == 1 ? index(i % 8) | 0x8000 : index(i % 8) * 0x202 + 0x100;
  return __m256i(places);
}

// Sums along two rows, one in each half of a vector, so that they share their weights. A half has
// one pixel's channels. It reads and writes beyond the ends.
template <class In>
class FixedAlong {
 public:
  FixedAlong(Scratch& scratch, const Along& along, const Ints* pairs)
      : along_(along), pairs_(pairs) {
    const int channels = along.channels;
    if (channels == 1) find_windows(scratch);
    for (int pair = 0; pair < 2; ++pair)
      taps_[pair] = picking<In>([&](int i) { return (2 * pair + i % 2) * channels + i / 2; });
    order_ = picking<int16_t>([&](int i) {
      return along.planar ? i % 2 * 4 + i / 2 : i < channels ? i : (i - channels + 4) % 8;
    });
  }

  // The rows that are `ahead` values further on are prefetched, if they are the source's.
  void run(const In* a, const In* b, int64_t ahead, int16_t* to_a, int16_t* to_b) const {
    const int pairs = along_.table.taps / 2;
    if (places_) {
      return (this->*(pairs == 1   ? &FixedAlong::sum_grey<1>
                      : pairs == 2 ? &FixedAlong::sum_grey<2>
                                   : &FixedAlong::sum_grey<0>))(a, b, to_a, to_b);
    }
    (this->*(pairs == 1   ? &FixedAlong::sum<1>
             : pairs == 2 ? &FixedAlong::sum<2>
                          : &FixedAlong::sum<0>))(a, b, ahead, to_a, to_b);
  }

 private:
  // Four grey pixels share a load, if it holds the first two taps of each.
  void find_windows(Scratch& scratch) {
    const TapTable& table = along_.table;
    int32_t* starts = take<int32_t>(scratch, 2 * table.groups);
    Ints* places = take<Ints>(scratch, table.groups);
    for (int group = 0; group < table.groups; ++group) {
      const Ints offsets = simd::load(along_.offsets + group * kLanes);
      const Ints is_used = simd::load(table.count + group * kLanes) > 0;
      Ints low = is_used ? offsets : table.source_end - table.source_begin;
      low = simd::min(low, simd::shuffle<1, 0, 3, 2, 5, 4, 7, 6>(low, low));
      low = simd::min(low, simd::shuffle<2, 3, 0, 1, 6, 7, 4, 5>(low, low));
      const Ints place = (offsets - low) & is_used;
      if (simd::bits(place > int{16 / sizeof(In)} - 2)) return;
      starts[2 * group] = low[0], starts[2 * group + 1] = low[4];
      places[group] =
          sizeof(In) == 1 ? place * 0x10001 + int32_t(0x80018000) : place * 0x02020202 + 0x03020100;
    }
    starts_ = starts, places_ = places;
  }

  template <int kPairs>
  void sum_grey(const In* a, const In* b, int16_t* to_a, int16_t* to_b) const {
    const int64_t pairs = kPairs ? kPairs : along_.table.taps / 2, groups = along_.table.groups;
    const Ints *weights = pairs_, *places = places_;
    const int32_t* starts = starts_;
    for (int64_t group = 0; group < groups; ++group, weights += pairs) {
      const int64_t low = starts[2 * group], high = starts[2 * group + 1];
      const auto sum = [&](const In* row) {
        Ints total{};
        for (int64_t k = 0; k < pairs; ++k, row += 2) {
          const __m256i values =
              _mm256_loadu2_m128i((const __m128i*)(row + high), (const __m128i*)(row + low));
          total += Ints(_mm256_madd_epi16(_mm256_shuffle_epi8(values, __m256i(places[group])),
                                          __m256i(weights[k])));
        }
        return total;
      };
      _mm256_storeu2_m128i((__m128i*)(to_b + group * kLanes), (__m128i*)(to_a + group * kLanes),
                           _mm256_permute4x64_epi64(narrowed<In>(sum(a), sum(b)), 0xd8));
    }
  }

  // kPairs is half of the table's taps, or 0 for any.
  template <int kPairs>
  void sum(const In* a, const In* b, int64_t ahead, int16_t* to_a, int16_t* to_b) const {
    const int pairs = kPairs ? kPairs : along_.table.taps / 2;
    const int64_t padded = along_.table.groups * kLanes, channels = along_.channels;
    const bool planar = along_.planar;
    const __m256i near = taps_[0], far = taps_[1], order = order_;
    const int32_t *weights = reinterpret_cast<const int32_t*>(pairs_), *offsets = along_.offsets;
    const auto store = [&](int64_t at, __m256i values) {
      _mm256_storeu2_m128i((__m128i*)(to_b + at), (__m128i*)(to_a + at), values);
    };
    for (int64_t x = 0; x < padded; x += kLanes, offsets += kLanes) {
      Ints sums[kLanes] = {};
      const In *at_a = a, *at_b = b;
      for (int i = 0; sizeof(In) == 1 && i < kLanes; i += kLanes / 2)
        __builtin_prefetch(a + ahead + offsets[i]), __builtin_prefetch(b + ahead + offsets[i]);
      const auto add = [&](int step) __attribute__((always_inline)) {
#pragma GCC unroll 8
        for (int i = 0; i < kLanes; ++i) {
          const __m256i values = _mm256_loadu2_m128i((const __m128i*)(at_b + offsets[i]),
                                                     (const __m128i*)(at_a + offsets[i]));
          sums[i] += times_pair(_mm256_shuffle_epi8(values, near), weights[i]);
          if (step == 2)
            sums[i] += times_pair(_mm256_shuffle_epi8(values, far), weights[kLanes + i]);
        }
        weights += step * kLanes, at_a += 2 * step * channels, at_b += 2 * step * channels;
      };
      int left = pairs;
      for (; sizeof(In) == 1 && left > 1; left -= 2) add(2);  // one load has four taps of bytes
      for (; left > 0; --left) add(1);

      __m256i two[4];
      for (int i = 0; i < 4; ++i)
        two[i] = _mm256_shuffle_epi8(narrowed<In>(sums[2 * i], sums[2 * i + 1]), order);
      if (!planar) {
        // Each store's surplus lanes are overwritten by the next.
        for (int i = 0; i < 4; ++i) store((x + 2 * i) * channels, two[i]);
        continue;
      }
      __m256i left_half = _mm256_unpacklo_epi32(two[0], two[1]);
      __m256i right_half = _mm256_unpacklo_epi32(two[2], two[3]);
      store(x, _mm256_unpacklo_epi64(left_half, right_half));
      if (channels == 1) continue;
      store(padded + x, _mm256_unpackhi_epi64(left_half, right_half));
      left_half = _mm256_unpackhi_epi32(two[0], two[1]);
      right_half = _mm256_unpackhi_epi32(two[2], two[3]);
      if (channels > 2) store(2 * padded + x, _mm256_unpacklo_epi64(left_half, right_half));
      if (channels > 3) store(3 * padded + x, _mm256_unpackhi_epi64(left_half, right_half));
    }
  }

  const Along along_;
  const Ints* pairs_;
  __m256i taps_[2], order_;
  const int32_t* starts_ = nullptr;  // of the windows of grey pixels, two for each group
  const Ints* places_ = nullptr;
};

// `count` is a multiple of kLanes.
inline void widen(const int16_t* values, int64_t count, float* target) {
#pragma GCC unroll 4
  for (int64_t i = 0; i < count; i += kLanes) {
    const Floats units = simd::load_as<float>(reinterpret_cast<const uint16_t*>(values + i));
    simd::store(target + i, units * (1.f / (1 << kValueBits)));
  }
}

#endif

}  // namespace pyrobust::image::PYROBUST_SCHEDULE
