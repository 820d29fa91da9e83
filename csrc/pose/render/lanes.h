// Moving values between the lanes of vectors.
#pragma once

#include "core/simd.h"

namespace pyrobust::pose::PYROBUST_SCHEDULE {

using Floats = simd::Vec<float>;
using Ints = simd::Vec<int32_t>;

// Lanes 0, 1, 4 and 5 of both, in pairs.
template <class V>
PYROBUST_HD V low_pairs(V a, V b) {
  return simd::shuffle<0, 8, 1, 9, 4, 12, 5, 13>(a, b);
}

// Lanes 2, 3, 6 and 7.
template <class V>
PYROBUST_HD V high_pairs(V a, V b) {
  return simd::shuffle<2, 10, 3, 11, 6, 14, 7, 15>(a, b);
}

// Turns four vectors of two halves, each a row of four, into columns. It is its own inverse.
PYROBUST_HD void transpose_halves(Floats (&v)[4]) {
  const Floats a = low_pairs(v[0], v[1]), b = low_pairs(v[2], v[3]);
  const Floats c = high_pairs(v[0], v[1]), d = high_pairs(v[2], v[3]);
  v[0] = simd::shuffle<0, 1, 8, 9, 4, 5, 12, 13>(a, b);
  v[1] = simd::shuffle<2, 3, 10, 11, 6, 7, 14, 15>(a, b);
  v[2] = simd::shuffle<0, 1, 8, 9, 4, 5, 12, 13>(c, d);
  v[3] = simd::shuffle<2, 3, 10, 11, 6, 7, 14, 15>(c, d);
}

// For each set of lanes, as bits, their numbers.
struct LaneLists {
  uint8_t of[256][8] = {};

  constexpr LaneLists() {
    for (int set = 0; set < 256; ++set) {
      for (uint8_t lane = 0, count = 0; lane < 8; ++lane) {
        if (set >> lane & 1) of[set][count++] = lane;
      }
    }
  }
};
constexpr LaneLists kLaneLists;

// The numbers of the lanes in `set`, and then zeros.
PYROBUST_HD Ints lanes_in(unsigned set) {
#if defined(__AVX2__)
  return Ints(_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i*)kLaneLists.of[set])));
#else
  return simd::load_as<int32_t>(kLaneLists.of[set]);
#endif
}

// Of eight values.
PYROBUST_HD Ints pick(const int32_t* values, Ints lanes) {
#if defined(__AVX2__)
  return Ints(_mm256_permutevar8x32_epi32(__m256i(simd::load(values)), __m256i(lanes)));
#else
  for (int i = 0; i < 8; ++i) lanes[i] = values[lanes[i]];
  return lanes;
#endif
}

}  // namespace pyrobust::pose::PYROBUST_SCHEDULE
