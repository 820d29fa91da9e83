#include "image/images/each_pixel.h"
#include "image/to_tensor/to_tensor.h"

namespace pyrobust::image::on_cuda {

void run(Call& call, const TensorJob& job) {
  const Color fill = color_of(job.fill, job.images.dtype);
  each_pixel(call, job.canvases, 1, [=] __device__(int64_t b, const Canvas& canvas, int y, int x) {
    const uint8_t* pixel = job.windows[b].pixel(job.images[b], job.images.pixel_bytes, x, y);
#pragma unroll
    for (int c = 0; c < kMostChannels; ++c) {
      if (c >= job.images.channels) break;
      const int64_t position = job.position(c, y, x);
      float value =
          pixel ? job.scaled(pixel, c) : (fill.of[c] - job.offset.of[c]) / job.divisor.of[c];
      for (int k = 0; k < job.patch_count; ++k) {
        const Patch& patch = job.patches[b * job.patch_count + k];
        if (x < patch.box.x0 || x >= patch.box.x1 || y < patch.box.y0 || y >= patch.box.y1)
          continue;
        float addition = patch.bias.of[c];
        if (patch.sigma != 0) {
          const float uniform = uniform_at(patch.seed, uint32_t(position));
          addition = patch.added(c, uniform, tail_of(uniform));
        }
        value = patch.changed(c, value, addition);
      }
      if (job.as_bytes) put(canvas.bytes + position, value);
      if (!job.as_bytes) reinterpret_cast<float*>(canvas.bytes)[position] = value;
    }
  });
}

}  // namespace pyrobust::image::on_cuda
