#include "image/color_jitter/color_jitter.h"
#include "image/images/bands.h"
#include "image/images/vectors.h"

namespace pyrobust::image::PYROBUST_SCHEDULE {
namespace {

constexpr int64_t kPiece = 255 * 32;  // pixels, few enough for the narrow sums below

// Sums each byte of 32 pixels apart, which the compiler vectorises.
void add_greys(const uint8_t* values, int64_t count, uint8_t cap, GreySums& total) {
  constexpr int kBlock = 3 * 32;
  uint16_t capped[kBlock] = {};
  uint8_t over[kBlock] = {};
  const auto add = [&](int length) __attribute__((always_inline)) {
    for (int i = 0; i < length; ++i)
      capped[i] += lesser(values[i], cap), over[i] += values[i] > cap;
  };
  for (; count >= kBlock; count -= kBlock, values += kBlock) add(kBlock);
  add(static_cast<int>(count));
  GreySums sums{};
  for (int i = 0; i < kBlock; i += 3) {
    for (int c = 0; c < 3; ++c)
      sums.capped += capped[i + c] * grey_parts(c), sums.over += over[i + c] * grey_parts(c);
  }
  __atomic_fetch_add(&total.capped, sums.capped, __ATOMIC_RELAXED);
  __atomic_fetch_add(&total.over, sums.over, __ATOMIC_RELAXED);
}

void sum_greys(Call& call, const JitterJob& job) {
  std::memset(job.grey_sums, 0, job.count * sizeof *job.grey_sums);
  for_each_piece(call, job.canvases, kPiece, [&](int64_t b, int64_t first, int64_t count) {
    if (!job.needs_mean(b)) return;
    add_greys(job.images[b].bytes + 3 * first, 3 * count, job.cap(b), job.grey_sums[b]);
  });
}

}  // namespace

void run(Call& call, const JitterJob& job) {
  if (job.contrast.values) sum_greys(call, job);
  for_each_piece(call, job.canvases, 1 << 14, [&](int64_t b, int64_t first, int64_t count) {
    const Jitter jitter = job.jitter(b);
    map_rgb(job.images[b].bytes + 3 * first, count, job.canvases[b].bytes + 3 * first,
            [jitter](const Xyz<Ints>& rgb) __attribute__((always_inline)) {
              const Xyz<Floats> p = jitter.apply(floats_of(rgb));
              return Xyz<Ints>{rounded(p.x), rounded(p.y), rounded(p.z)};
            });
  });
}

}  // namespace pyrobust::image::PYROBUST_SCHEDULE
