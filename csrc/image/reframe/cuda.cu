#include "image/images/each_pixel.h"
#include "image/reframe/reframe.h"

namespace pyrobust::image::on_cuda {

void run(Call& call, const ReframeJob& job) {
  each_pixel(call, job.canvases, 1, [=] __device__(int64_t b, const Canvas& canvas, int y, int x) {
    const int bytes = job.images.pixel_bytes;
    const uint8_t* source = job.windows[b].pixel(job.images[b], bytes, x, y);
    copy_pixel(job.images, source ? source : job.fill.of,
               canvas.bytes + (int64_t{y} * canvas.width + x) * bytes);
  });
}

}  // namespace pyrobust::image::on_cuda
