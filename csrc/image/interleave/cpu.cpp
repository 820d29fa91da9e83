#include "core/parallel.h"
#include "core/simd.h"
#include "image/interleave/interleave.h"

namespace pyrobust::image::PYROBUST_SCHEDULE {
namespace {

template <class T>
void from_planes(const T* __restrict source, int64_t plane, int64_t count, T* __restrict target) {
  for (int64_t i = 0; i < count; ++i) {
    for (int c = 0; c < 3; ++c) target[3 * i + c] = source[c * plane + i];
  }
}

template <class T>
void reverse_channels(const T* source, int64_t count, T* target) {
  int64_t i = 0;
#if defined(__AVX2__)
  // The whole pixels of 16 bytes. Each store's surplus is overwritten by the next.
  constexpr int kWhole = sizeof(T) == 1 ? 15 : 3;
  const __m128i order = sizeof(T) == 1
                            ? _mm_setr_epi8(2, 1, 0, 5, 4, 3, 8, 7, 6, 11, 10, 9, 14, 13, 12, 15)
                            : _mm_setr_epi8(8, 9, 10, 11, 4, 5, 6, 7, 0, 1, 2, 3, 12, 13, 14, 15);
#pragma GCC unroll 4
  for (; i + kWhole < 3 * count; i += kWhole) {
    const __m128i values = _mm_loadu_si128((const __m128i*)(source + i));
    _mm_storeu_si128((__m128i*)(target + i), _mm_shuffle_epi8(values, order));
  }
#endif
  for (; i < 3 * count; i += 3) {
    for (int c = 0; c < 3; ++c) target[i + c] = source[i + 2 - c];
  }
}

template <class T>
void copy_pixels(const InterleaveJob& job, int64_t b, int64_t begin, int64_t end) {
  const T* source = static_cast<const T*>(job.source) + 3 * b * job.pixels;
  T* target = static_cast<T*>(job.target) + 3 * (b * job.pixels + begin);
  if (job.is_planar) return from_planes(source + begin, job.pixels, end - begin, target);
  reverse_channels(source + 3 * begin, end - begin, target);
}

}  // namespace

void run(Call& call, const InterleaveJob& job) {
  const auto copy = job.is_float ? copy_pixels<float> : copy_pixels<uint8_t>;
  parallel_for(call, job.count, job.pixels, 1 << 16,
               [&](int64_t b, int64_t begin, int64_t end) { copy(job, b, begin, end); });
}

}  // namespace pyrobust::image::PYROBUST_SCHEDULE
