#include "image/images/each_pixel.h"
#include "image/mix/mix.h"

namespace pyrobust::image::on_cuda {

void run(Call& call, const MixJob& job) {
  const int channels = job.images.channels;
  each_pixel(call, job.canvases, channels,
             [=] __device__(int64_t b, const Canvas& canvas, int y, int i) {
               const int64_t at = int64_t{y} * canvas.width * channels + i;
               float sum = 0;
               for (int64_t term = b * job.terms; term < (b + 1) * job.terms; ++term)
                 sum += job.weights[term] * job.images[term].bytes[at];
               canvas.bytes[at] = MixJob::level(sum);
             });
}

}  // namespace pyrobust::image::on_cuda
