#include "image/masks/cpu.h"

#include "core/parallel.h"
#include "image/morphology/morphology.h"

namespace pyrobust::image::PYROBUST_SCHEDULE {
namespace {

// Rows go through each step together, so that none is read just after it was written.
constexpr int kRowsTogether = 8;
constexpr int kMargin = kLargestReach + 1;

template <bool kDilates, int kBytes, int kVectors>
PYROBUST_HD void combine_at(uint8_t* out, const uint8_t* const* sources, int count, int x) {
  simd::Vec<uint8_t, kBytes> best[kVectors];
  const auto load = [=](int i, int k) {
    return simd::load<uint8_t, kBytes>(sources[i] + x + k * kBytes);
  };
  for (int k = 0; k < kVectors; ++k) best[k] = load(0, k);
  for (int i = 1; i < count; ++i) {
    for (int k = 0; k < kVectors; ++k) {
      best[k] = kDilates ? simd::max(best[k], load(i, k)) : simd::min(best[k], load(i, k));
    }
  }
  for (int k = 0; k < kVectors; ++k) simd::store(out + x + k * kBytes, best[k]);
}

// The greatest or least of `count` rows, none of which overlaps `out`.
template <bool kDilates>
void combine(uint8_t* out, const uint8_t* const* sources, int count, int width) {
#if defined(__AVX2__)
  constexpr int kBytes = 32;
#else
  constexpr int kBytes = 16;  // the compiler compares wider vectors a byte at a time
#endif
  if (width < kBytes) {
    for (int x = 0; x < width; ++x) combine_at<kDilates, 1, 1>(out, sources, count, x);
    return;
  }
  int x = 0;
  for (; x + 4 * kBytes <= width; x += 4 * kBytes) {
    combine_at<kDilates, kBytes, 4>(out, sources, count, x);
  }
  for (; x < width; x += kBytes) {
    combine_at<kDilates, kBytes, 1>(out, sources, count, lesser(x, width - kBytes));
  }
}

void filter_rows(const MorphologyJob& job, int64_t b, int begin, int end) {
  const int width = job.masks.width, stride = int(divide_up(width, kMargin) + 1) * kMargin;
  const auto combined = job.dilates ? combine<true> : combine<false>;
  // The margins between rows keep a value that never wins.
  std::vector<uint8_t> memory(2 * kRowsTogether * stride + 2 * kMargin, job.dilates ? 0 : 255);
  uint8_t* joined = memory.data() + kMargin + -reinterpret_cast<uintptr_t>(memory.data()) % kMargin;
  uint8_t* widened = joined + kRowsTogether * stride;
  const uint8_t* sources[2 * kLargestReach + 2];
  for (int top = begin; top < end; top += kRowsTogether) {
    const int rows = lesser(kRowsTogether, end - top);
    uint8_t* out = job.out + b * job.masks.pixels() + int64_t{top} * width;
    for (int step = 0; step < job.step_count; ++step) {
      for (int i = 0; i < rows; ++i) {
        int count = 0;
        if (step > 0) sources[count++] = widened + i * stride;
        job.for_each_new_row(step, top + i,
                             [&](int y) { sources[count++] = job.masks[b] + int64_t{y} * width; });
        combined(joined + i * stride, sources, count, width);
      }
      const int left = job.steps[step].left, count = left + job.steps[step].right + 1;
      const bool last = step + 1 == job.step_count;
      for (int i = 0; i < rows; ++i) {
        for (int k = 0; k < count; ++k) sources[k] = joined + i * stride - left + k;
        combined(last ? out + i * width : widened + i * stride, sources, count, width);
      }
    }
  }
}

// Rows whose kernels meet only zeros are zeros.
void filter_band(const MorphologyJob& job, int64_t b, int begin, int end) {
  const int64_t width = job.masks.width;
  const int reach = job.height / 2, first = greater(begin - reach, 0);
  const UsedRows used = UsedRows::of(job.masks[b] + first * width,
                                     lesser(end + reach, job.masks.height) - first, int(width));
  const int top = clamp(first + used.top - reach, begin, end);
  const int bottom = used.bottom ? clamp(first + used.bottom + reach, top, end) : top;
  uint8_t* out = job.out + b * job.masks.pixels();
  std::memset(out + begin * width, 0, (top - begin) * width);
  if (top < bottom) filter_rows(job, b, top, bottom);
  std::memset(out + bottom * width, 0, (end - bottom) * width);
}

}  // namespace

void run(Call& call, const MorphologyJob& job) {
  const int64_t row_work = int64_t{job.masks.width} * (job.height + job.width + 4 * job.step_count);
  parallel_for(call, job.masks.count, job.masks.height,
               kRowsTogether * divide_up(1 << 21, kRowsTogether * row_work),
               [&](int64_t b, int64_t begin, int64_t end) { filter_band(job, b, begin, end); });
}

}  // namespace pyrobust::image::PYROBUST_SCHEDULE
