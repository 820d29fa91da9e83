#include "core/gpu/tiles.h"
#include "image/depth_noise/depth_noise.h"

namespace pyrobust::image::on_cuda {
namespace {

__global__ void add_depth_noise(DepthNoiseJob job) {
  const unsigned width = job.size.width, patch = job.patch;
  const int64_t pixels = int64_t{job.size.height} * width;
  const gpu::Tile tile = gpu::Tile::of(pixels);
  const NoiseSeed for_noise = job.seed(tile.item, 0), for_holes = job.seed(tile.item, 1);
  const float* depth = job.depth(tile.item);
  for (int i = threadIdx.x; i < tile.count; i += gpu::kTileThreads) {
    const unsigned pixel = unsigned(tile.first) + i;
    const float z = job.noisy(depth[pixel], for_noise, pixel);
    const bool dropped = job.threshold > -kInfinity<float> &&
                         job.drops(for_holes, pixel / width / patch, pixel % width / patch);
    job.out[tile.item * pixels + pixel] = dropped ? 0 : z;
  }
}

}  // namespace

void run(Call& call, const DepthNoiseJob& job) {
  const int64_t pixels = int64_t{job.size.height} * job.size.width;
  gpu::launch(call, add_depth_noise, gpu::tiles(job.count, pixels), job);
}

}  // namespace pyrobust::image::on_cuda
