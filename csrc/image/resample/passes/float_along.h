// The passes for float32 sources with AVX2. The sums are those of float_sums.h, term for term.
#pragma once

#include "image/resample/passes/float_sums.h"

namespace pyrobust::image::PYROBUST_SCHEDULE {

#if defined(__AVX2__)

// The first term of a sum. Like 0 + a * b, it is not -0.
PYROBUST_HD Floats first_term(Floats a, Floats b) { return simd::fma(a, b, Floats{}); }

// Sums down the columns into `room`, which is aligned, and gives where the sums start in it. It
// reads and writes up to three vectors beyond the ends. kTaps is terms.count, or 0 for any.
template <int kTaps>
const float* sum_floats_down(const Terms& terms, int length, float* room) {
  const int count = kTaps ? kTaps : terms.count;
  const float* rows[kTaps + 1] = {};
  Floats weights[kTaps + 1] = {};
  for (int k = 0; k < kTaps; ++k) {
    rows[k] = static_cast<const float*>(terms.rows[k]);
    weights[k] = simd::splat(terms.weights[k * kLanes]);
  }
  // All loads but the first are aligned, if the rows are aligned alike.
  const int skew = reinterpret_cast<uintptr_t>(terms.rows[0]) / sizeof(float) % kLanes;
  float* target = room + skew;
  for (int64_t i = 0, next = kStride - skew; i < length; i = next, next += kStride) {
    Floats sums[3] = {};
    for (int k = 0; k < count; ++k) {
      const float* at = (kTaps ? rows[k] : static_cast<const float*>(terms.rows[k])) + i;
      const Floats weight = kTaps ? weights[k] : simd::splat(terms.weights[k * kLanes]);
      for (int j = 0; j < 3; ++j) sums[j] = simd::fma(weight, simd::load(at + j * kLanes), sums[j]);
    }
    for (int j = 0; j < 3; ++j) simd::store(target + i + j * kLanes, sums[j]);
  }
  return target;
}

// What is summed along: one row, or the weighted sum of two, which is then never stored.
struct OneRow {
  const float* values;

  PYROBUST_HD Floats at(int64_t i) const { return simd::load(values + i); }
  PYROBUST_HD Floats halves(int64_t low, int64_t high) const {
    return simd::load_halves(values + low, values + high);
  }
};

struct TwoRows {
  OneRow a, b;
  Floats of_a, of_b;

  PYROBUST_HD Floats at(int64_t i) const { return simd::fma(of_b, b.at(i), of_a * a.at(i)); }
};

// Writes the table's pixels and nothing beyond them. It reads beyond the rows' ends.
class FloatAlong {
 public:
  FloatAlong(Scratch& scratch, const Along& along) : along_(along) {
    const TapTable& table = along.table;
    padded_ = take<int32_t>(scratch, table.length + 1);
    for (int x = 0; x < table.length; ++x) {
      padded_[padded_count_] = x;
      padded_count_ += table.count[x] < table.taps;
    }
    if (along.channels == 1) {
      places_ = take<Ints>(scratch, 2 * table.groups);
      if (!find_windows(1, 1) && table.taps == 2 && !find_windows(2, 2)) find_windows(4, 2);
    }
    if (table.taps == 2 && windows_ == 0) spread_weights(scratch);
  }

  bool takes_two_rows() const { return along_.table.taps == 2; }

  void run(const TwoRows& source, float* target) const { sum_two_taps(source, target); }

  void run(OneRow source, float* target) const {
    const int taps = along_.table.taps;
    if (taps == 2) return sum_two_taps(source, target);
    const Floats all = taps == 4 ? sum_taps<4>(source, target) : sum_taps<0>(source, target);
    if (simd::bits(all != all)) undo_padding(source, target);
  }

 private:
  struct Group {
    const int32_t* offsets;
    const Floats* weights;
    const Ints* places;
  };

  // Neighbouring grey pixels share a load, if it holds the first `taps` taps of each.
  bool find_windows(int windows, int taps) {
    const TapTable& table = along_.table;
    const Ints leaders = simd::iota<int32_t>() & -(kLanes / windows);
    for (int group = 0; group < table.groups; ++group) {
      const Ints offsets = simd::load(along_.offsets + group * kLanes);
      const Ints starts = Ints(permuted(Floats(offsets), leaders));
      const Ints places = (offsets - starts) & (simd::load(table.count + group * kLanes) > 0);
      if (simd::bits((places < 0) | (places > kLanes - taps))) return false;
      const Ints next = places + 1;
      places_[2 * group] =
          taps == 1 ? places : simd::shuffle<0, 8, 1, 9, 4, 12, 5, 13>(places, next);
      places_[2 * group + 1] = simd::shuffle<2, 10, 3, 11, 6, 14, 7, 15>(places, next);
    }
    windows_ = windows;
    return true;
  }

  // One load holds both taps of a pixel. Each of its values gets a weight.
  void spread_weights(Scratch& scratch) {
    const TapTable& table = along_.table;
    const Ints is_first = simd::iota<int32_t>() < along_.channels;
    spread_ = take<Floats>(scratch, table.length);
    for (int x = 0; x < table.length; ++x) {
      const float* weights = table.weights_of(x);
      spread_[x] = is_first ? simd::splat(weights[0]) : simd::splat(weights[kLanes]);
    }
  }

  PYROBUST_HD static Floats permuted(Floats values, Ints places) {
    return _mm256_permutevar8x32_ps(values, __m256i(places));
  }

  template <class Source>
  void sum_two_taps(const Source source, float* target) const {
    if (windows_ == 0) sum_pixels(source, target);
    if (windows_ == 1) sum_in_one_window<2>(source, target);
    if (windows_ == 2) sum_in_windows<2>(source, target);
    if (windows_ == 4) sum_in_windows<4>(source, target);
    if (padded_count_) undo_padding(source, target);
  }

  template <class Source>
  PYROBUST_HD void sum_pixels(const Source& source, float* target) const {
    const int64_t channels = along_.channels, length = along_.table.length;
    const Ints second = simd::iota<int32_t>() + along_.channels;
    const int32_t* offsets = along_.offsets;
    const Floats* weights = spread_;
    const auto pixel = [&](int64_t x) {
      const Floats terms = first_term(weights[x], source.at(offsets[x]));
      return _mm256_castps256_ps128(terms) + _mm256_castps256_ps128(permuted(terms, second));
    };
    // Each store's surplus lanes are overwritten by the next.
    const int64_t roomy = length - 3 / channels;
    int64_t x = 0;
#pragma GCC unroll 4
    for (; x < roomy; ++x, target += channels) _mm_storeu_ps(target, pixel(x));
    for (; x < length; ++x, target += channels) store_pixel(target, pixel(x));
  }

  template <int kWindows, class Source>
  PYROBUST_HD void sum_in_windows(const Source& source, float* target) const {
    each_group(target, 1, [&](const Group& group, float* to) {
      Floats windows[kWindows], pairs[2];
      for (int i = 0; i < kWindows; ++i)
        windows[i] = source.at(group.offsets[i * kLanes / kWindows]);
      for (int i = 0; i < 2; ++i) {
        pairs[i] =
            _mm256_blend_ps(permuted(windows[i * kWindows / 4], group.places[i]),
                            permuted(windows[(i + 2) * kWindows / 4], group.places[i]), 0xf0);
      }
      simd::store(to, first_term(group.weights[0], _mm256_shuffle_ps(pairs[0], pairs[1], 0x88)) +
                          group.weights[1] * Floats(_mm256_shuffle_ps(pairs[0], pairs[1], 0xdd)));
    });
  }

  // This and the next give a vector that has a NaN if the row has. kTaps is the table's, or 0.
  template <int kTaps, class Source>
  PYROBUST_HD Floats sum_in_one_window(const Source& source, float* target) const {
    const int taps = kTaps ? kTaps : along_.table.taps;
    Floats all{};
    each_group(target, 1, [&](const Group& group, float* to) {
      const int64_t start = group.offsets[0];
      const Ints places = group.places[0];
      Floats sum = first_term(group.weights[0], permuted(source.at(start), places));
      for (int k = 1; k < taps; ++k)
        sum += group.weights[k] * permuted(source.at(start + k), places);
      simd::store(to, sum);
      all += sum;
    });
    return all;
  }

  template <int kTaps>
  Floats sum_taps(const OneRow source, float* target) const {
    if (windows_ == 1) return sum_in_one_window<kTaps>(source, target);
    const int taps = kTaps ? kTaps : along_.table.taps;
    const int64_t channels = along_.channels;
    Floats all{};
    // Four values of the pixels i and i + 4.
    const auto two_pixels = [](const Group& group, OneRow from, int i) {
      return from.halves(group.offsets[i], group.offsets[i + 4]);
    };
    if (channels == 1) {
      each_group(target, 1, [&](const Group& group, float* to) {
        Floats sum{};
        for (int k = 0; k < taps; k += 4) {  // four taps of each pixel, transposed
          Floats p[4];
          for (int i = 0; i < 4; ++i) p[i] = two_pixels(group, {source.values + k}, i);
          const auto add = [&](Floats a, Floats b, int tap) {
            sum += group.weights[tap] * Floats(_mm256_shuffle_ps(a, b, 0x44));
            sum += group.weights[tap + 1] * Floats(_mm256_shuffle_ps(a, b, 0xee));
          };
          add(_mm256_unpacklo_ps(p[0], p[1]), _mm256_unpacklo_ps(p[2], p[3]), k);
          if (k + 2 < taps)
            add(_mm256_unpackhi_ps(p[0], p[1]), _mm256_unpackhi_ps(p[2], p[3]), k + 2);
        }
        simd::store(to, sum);
        all += sum;
      });
      return all;
    }
    each_group(target, channels, [&](const Group& group, float* to) {
      Floats p[4] = {};
      const auto add = [&](int k) __attribute__((always_inline)) {
        const Floats w = group.weights[k];
        const Floats own[] = {_mm256_permute_ps(w, 0x00), _mm256_permute_ps(w, 0x55),
                              _mm256_permute_ps(w, 0xaa), _mm256_permute_ps(w, 0xff)};
        for (int i = 0; i < 4; ++i) {
          const Floats values = two_pixels(group, {source.values + k * channels}, i);
          p[i] = k == 0 ? first_term(own[i], values) : p[i] + own[i] * values;
        }
      };
      add(0);
      for (int k = 1; k < taps; ++k) add(k);
      for (int i = 0; i < 4; ++i) _mm_storeu_ps(to + i * channels, _mm256_castps256_ps128(p[i]));
      for (int i = 0; i < 4; ++i)
        _mm_storeu_ps(to + (i + 4) * channels, _mm256_extractf128_ps(p[i], 1));
      all += (p[0] + p[1]) + (p[2] + p[3]);
    });
    return all;
  }

  // sum(group, to) writes kLanes pixels. The last of them fills four lanes, unless it is grey.
  template <class Sum>
  PYROBUST_HD void each_group(float* target, int64_t channels, const Sum& sum) const {
    const TapTable& table = along_.table;
    const int64_t taps = table.taps, step = kLanes * channels, values = table.length * channels;
    const int64_t whole = (table.length - (channels == 2 || channels == 3)) / kLanes;
    Group group{along_.offsets, table.weights, places_};
    const auto write = [&](float* to, int64_t groups) __attribute__((always_inline)) {
      for (; groups > 0; --groups, to += step, group.offsets += kLanes, group.weights += taps) {
        sum(group, to);
        if (channels == 1) group.places += 2;
      }
    };
    float rest[(kLanes + 1) * kMostChannels];  // for the group that would pass the target's end
    for (const bool is_last : {false, true})
      write(is_last ? rest : target, is_last ? table.groups - whole : whole);
    if (whole < table.groups)
      std::memcpy(target + whole * step, rest, (values - whole * step) * sizeof(float));
  }

  PYROBUST_HD void store_pixel(float* target, __m128 pixel) const {
    _mm_maskstore_ps(target,
                     _mm_cmplt_epi32(_mm_setr_epi32(0, 1, 2, 3), _mm_set1_epi32(along_.channels)),
                     pixel);
  }

  // A padded tap's weight of zero must not spread NaN or infinity.
  template <class Source>
  void undo_padding(const Source& source, float* target) const {
    const TapTable& table = along_.table;
    const int channels = along_.channels;
    for (int i = 0; i < padded_count_; ++i) {
      const int x = padded_[i];
      bool has_nan = false;
      for (int c = 0; c < channels; ++c) has_nan |= std::isnan(target[x * channels + c]);
      if (!has_nan) continue;
      Floats sum{};
      for (int k = 0; k < table.count[x]; ++k)
        sum += table.weights_of(x)[k * kLanes] * source.at(along_.offsets[x] + k * channels);
      std::memcpy(target + x * channels, &sum, channels * sizeof(float));
    }
  }

  const Along along_;
  int32_t* padded_;  // the pixels that have fewer taps than the table
  int padded_count_ = 0;
  int windows_ = 0;         // the loads that hold a group of grey pixels
  Ints* places_ = nullptr;  // of the taps in those, two vectors for each group
  Floats* spread_ = nullptr;
};

#endif

}  // namespace pyrobust::image::PYROBUST_SCHEDULE
