#include <algorithm>

#include "core/parallel.h"
#include "image/depth_noise/depth_noise.h"

namespace pyrobust::image::PYROBUST_SCHEDULE {
namespace {

void noisy_rows(const DepthNoiseJob job, int64_t b, uint32_t top, uint32_t bottom) {
  const uint32_t width = job.size.width, patches = uint32_t(divide_up(width, job.patch));
  const NoiseSeed for_noise = job.seed(b, 0), for_holes = job.seed(b, 1);
  std::vector<int32_t> dropped(job.threshold > -kInfinity<float> ? patches : 0);
  for (uint32_t y = top; y < bottom; ++y) {
    const float* depth = job.depth(b) + int64_t{y} * width;
    float* out = job.out + (b * job.size.height + y) * width;
    for (uint32_t x = 0; x < width; ++x) out[x] = job.noisy(depth[x], for_noise, y * width + x);
    if (dropped.empty()) continue;
    if (y == top || y % job.patch == 0) {
      for (uint32_t i = 0; i < patches; ++i) dropped[i] = job.drops(for_holes, y / job.patch, i);
    }
    for (uint32_t i = 0; i < patches; ++i) {
      if (dropped[i]) std::fill(out + i * job.patch, out + lesser((i + 1) * job.patch, width), 0);
    }
  }
}

}  // namespace

void run(Call& call, const DepthNoiseJob& job) {
  parallel_for(call, job.count, job.size.height, divide_up(1 << 14, job.size.width),
               [&](int64_t b, int64_t top, int64_t bottom) { noisy_rows(job, b, top, bottom); });
}

}  // namespace pyrobust::image::PYROBUST_SCHEDULE
