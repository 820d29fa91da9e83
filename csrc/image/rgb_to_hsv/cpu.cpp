#include "image/images/bands.h"
#include "image/images/vectors.h"
#include "image/rgb_to_hsv/rgb_to_hsv.h"

namespace pyrobust::image::PYROBUST_SCHEDULE {

void run(Call& call, const HsvJob& job) {
  for_each_piece(call, job.canvases, 1 << 14, [&](int64_t b, int64_t first, int64_t count) {
    map_rgb(job.images[b].bytes + 3 * first, count, job.canvases[b].bytes + 3 * first,
            [](const Xyz<Ints>& rgb)
                __attribute__((always_inline)) { return HsvJob::convert(rgb); });
  });
}

}  // namespace pyrobust::image::PYROBUST_SCHEDULE
