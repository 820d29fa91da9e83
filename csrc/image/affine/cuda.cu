#include "image/affine/affine.h"
#include "image/images/each_pixel.h"

namespace pyrobust::image::on_cuda {

void run(Call& call, const AffineJob& job) {
  each_pixel(call, job.canvases, 1, [=] __device__(int64_t b, const Canvas& canvas, int y, int x) {
    const Image image = job.images[b];
    const int bytes = job.images.pixel_bytes;
    const Filter filter = job.maps[b].filter;
    const Spot spot = job.maps[b].at(x, y);
    uint8_t* target = canvas.bytes + (int64_t{y} * canvas.width + x) * bytes;
    if (!spot.is_on(image)) return copy_pixel(job.images, job.fill.of, target);
    if (filter == Filter::nearest) return copy_pixel(job.images, spot.pixel(image, bytes), target);
    for (int c = 0; c < bytes; ++c) {
      target[c] = filter == Filter::bilinear ? Neighbours<2>::of(spot).blend(image, bytes, c)
                                             : Neighbours<4>::of(spot).blend(image, bytes, c);
    }
  });
}

}  // namespace pyrobust::image::on_cuda
