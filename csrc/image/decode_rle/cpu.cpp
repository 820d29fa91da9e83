#include "core/parallel.h"
#include "image/decode_rle/decode_rle.h"

namespace pyrobust::image::PYROBUST_SCHEDULE {
namespace {

void flip_by(uint8_t* __restrict row, const uint8_t* __restrict above, int64_t count) {
  for (int64_t x = 0; x < count; ++x) row[x] ^= above[x];
}

// Marks where each column changes and then sweeps down, so that memory is written along rows.
bool decode(const RleJob job, int64_t b) {
  const int64_t height = job.height, width = job.width;
  uint8_t* mask = job.masks + b * job.area();
  __builtin_memset(mask, 0, job.area());
  int64_t end = 0, left = width, right = 0, top = height, bottom = 0;
  for (int64_t i = 0; i < job.runs; ++i) {
    const int64_t start = end;
    end = job.end_of(start, job.counts[b * job.runs + i]);
    if (end > job.area()) return false;
    if (i % 2 == 0 || end == start) continue;
    int64_t x = start / height, y = start - x * height;
    left = lesser(left, x);
    for (; x * height < end; ++x, y = 0) {
      const int64_t stop = lesser(end - x * height, height);
      mask[y * width + x] ^= 1;
      if (stop < height) mask[stop * width + x] ^= 1;
      top = lesser(top, y);
      bottom = greater(bottom, stop);
    }
    right = x;
  }
  for (int64_t y = top + 1; y < lesser(bottom + 1, height); ++y) {
    flip_by(mask + y * width + left, mask + (y - 1) * width + left, right - left);
  }
  return end == job.area();
}

}  // namespace

unsigned long long run(Call& call, const RleJob& job) {
  bool* whole = call.workspace<bool>(job.batch);
  parallel_for(call, job.batch, 1 + (1 << 20) / job.area(), [&](int64_t begin, int64_t end) {
    for (int64_t b = begin; b < end; ++b) whole[b] = decode(job, b);
  });
  for (int64_t b = 0; b < job.batch; ++b) {
    if (!whole[b]) return b;
  }
  return kNoBadMask;
}

}  // namespace pyrobust::image::PYROBUST_SCHEDULE
