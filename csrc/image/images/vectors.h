// For CPU schedules: between pixels in memory and SIMD vectors.
#pragma once

#include "core/simd.h"
#include "image/images/formats.h"
#include "image/images/lanes.h"

namespace pyrobust::image::PYROBUST_SCHEDULE {

using Floats = simd::Vec<float>;
using Ints = simd::Vec<int32_t>;
constexpr int kLanes = simd::kLanes<float>;

PYROBUST_HD Floats to_floats(Ints v) { return __builtin_convertvector(v, Floats); }
PYROBUST_HD Ints truncated(Floats v) { return __builtin_convertvector(v, Ints); }

PYROBUST_HD Xyz<Floats> floats_of(const Xyz<Ints>& p) {
  return {to_floats(p.x), to_floats(p.y), to_floats(p.z)};
}

PYROBUST_HD Floats clipped(Floats v) {
  return simd::min(simd::max(v, Floats{}), simd::splat(255.f));
}

// To the nearest, ties to even. The lanes are below 2^31 in size, and exact below 2^22.
PYROBUST_HD Ints rounded(Floats v) {
#if defined(__AVX2__)
  return Ints(_mm256_cvtps_epi32(v));
#else
  return truncated(nearest_whole(v));
#endif
}

template <class Out>
PYROBUST_HD void put_lanes(Out* target, Floats v) {
  if constexpr (std::is_same_v<Out, float>) return simd::store(target, v);
#if defined(__AVX2__)
  if constexpr (std::is_same_v<Out, Float16>) {
    return _mm_storeu_si128((__m128i*)target, _mm256_cvtps_ph(v, _MM_FROUND_TO_NEAREST_INT));
  }
#endif
  float lanes[kLanes];
  simd::store(lanes, v);
  for (int i = 0; i < kLanes; ++i) put(target + i, lanes[i]);
}

#if defined(__AVX2__)
// The first 12 bytes of each half, joined.
PYROBUST_HD void store_24_bytes(uint8_t* target, __m256i bytes, __m256i order) {
  bytes = _mm256_permutevar8x32_epi32(bytes, order);
  _mm_storeu_si128((__m128i*)target, _mm256_castsi256_si128(bytes));
  _mm_storel_epi64((__m128i*)(target + 16), _mm256_extracti128_si256(bytes, 1));
}

PYROBUST_HD __m256i saturated_bytes(Ints a, Ints b, Ints c) {
  return _mm256_packus_epi16(_mm256_packs_epi32(__m256i(a), __m256i(b)),
                             _mm256_packs_epi32(__m256i(c), __m256i(c)));
}
#endif

// Three vectors, one after the other.
template <class Out>
PYROBUST_HD void put_lanes(Out* target, Floats a, Floats b, Floats c) {
#if defined(__AVX2__)
  if constexpr (std::is_same_v<Out, uint8_t>) {
    return store_24_bytes(target, saturated_bytes(rounded(a), rounded(b), rounded(c)),
                          _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 0, 0));
  }
#endif
  put_lanes(target, a);
  put_lanes(target + kLanes, b);
  put_lanes(target + 2 * kLanes, c);
}

// Asks early for memory that is being written in order, `bytes` at a time.
PYROBUST_HD void prefetch_for_writing(const void* target, int bytes) {
  for (int i = 0; i < bytes; i += 64)
    __builtin_prefetch(static_cast<const char*>(target) + 2048 + i, 1);
}

// kLanes RGB pixels, by channel.
PYROBUST_HD Xyz<Ints> load_rgb(const uint8_t* source) {
#if defined(__AVX2__)
  const __m256i bytes = _mm256_loadu2_m128i((const __m128i*)(source + 8), (const __m128i*)source);
  const auto channel = [&](int c) {
    const Ints places = Ints{0, 3, 6, 9, 4, 7, 10, 13} + c;
    return Ints(_mm256_shuffle_epi8(bytes, __m256i(places | ~0xff)));
  };
  return {channel(0), channel(1), channel(2)};
#else
  Xyz<Ints> p{};
  for (int i = 0; i < kLanes; ++i, source += 3) {
    p.x[i] = source[0], p.y[i] = source[1], p.z[i] = source[2];
  }
  return p;
#endif
}

// The lanes are clipped to 0..255.
PYROBUST_HD void store_rgb(uint8_t* target, const Xyz<Ints>& p) {
#if defined(__AVX2__)
  const __m128i places = _mm_setr_epi8(0, 4, 8, 1, 5, 9, 2, 6, 10, 3, 7, 11, 0, 0, 0, 0);
  const __m256i bytes = saturated_bytes(p.x, p.y, p.z);
  store_24_bytes(target, _mm256_shuffle_epi8(bytes, _mm256_set_m128i(places, places)),
                 _mm256_setr_epi32(0, 1, 2, 4, 5, 6, 0, 0));
#else
  for (int i = 0; i < kLanes; ++i, target += 3) {
    target[0] = clamp(p.x[i], 0, 255), target[1] = clamp(p.y[i], 0, 255);
    target[2] = clamp(p.z[i], 0, 255);
  }
#endif
}

// Writes change(pixels) for `count` RGB pixels, a vector at a time.
template <class Change>
PYROBUST_HD void map_rgb(const uint8_t* source, int64_t count, uint8_t* target,
                         const Change change) {
  // In two steps, since one long chain of instructions would leave the processor idle.
  constexpr int kVectors = 16, kBytes = 3 * kLanes * kVectors;
  uint8_t padded[kBytes];
  for (int64_t left = 3 * count; left > 0; left -= kBytes, source += kBytes, target += kBytes) {
    const bool is_short = left < kBytes;
    if (is_short) std::memcpy(std::memset(padded, 0, kBytes), source, left);
    const uint8_t* from = is_short ? padded : source;
    uint8_t* to = is_short ? padded : target;
    Xyz<Ints> pixels[kVectors];
    for (int i = 0; i < kVectors; ++i) pixels[i] = change(load_rgb(from + 3 * kLanes * i));
    for (int i = 0; i < kVectors; ++i) store_rgb(to + 3 * kLanes * i, pixels[i]);
    if (is_short) std::memcpy(target, padded, left);
  }
}

// Calls body(std::integral_constant<int, channels>).
template <class Body>
PYROBUST_HD void with_channels(int channels, const Body& body) {
  if (channels == 1) return body(std::integral_constant<int, 1>{});
  if (channels == 2) return body(std::integral_constant<int, 2>{});
  if (channels == 3) return body(std::integral_constant<int, 3>{});
  body(std::integral_constant<int, 4>{});
}

}  // namespace pyrobust::image::PYROBUST_SCHEDULE
