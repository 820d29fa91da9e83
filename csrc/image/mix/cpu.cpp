#include "image/images/bands.h"
#include "image/mix/mix.h"

namespace pyrobust::image::PYROBUST_SCHEDULE {

void run(Call& call, const MixJob& job) {
  constexpr int kPiece = 1024;
  for_each_piece(call, job.canvases, kPiece, [&](int64_t b, int64_t first, int64_t pixels) {
    const int64_t start = first * job.images.channels, count = pixels * job.images.channels;
    float sums[kPiece * kMostChannels];
    std::memset(sums, 0, count * sizeof *sums);
    for (int64_t term = b * job.terms; term < (b + 1) * job.terms; ++term) {
      const uint8_t* source = job.images[term].bytes + start;
      const float weight = job.weights[term];
      for (int64_t i = 0; i < count; ++i) sums[i] += weight * source[i];
    }
    uint8_t* target = job.canvases[b].bytes + start;
    for (int64_t i = 0; i < count; ++i) target[i] = MixJob::level(sums[i]);
  });
}

}  // namespace pyrobust::image::PYROBUST_SCHEDULE
