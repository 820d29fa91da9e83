#include "core/gpu/launch.h"
#include "points/smooth_depth/smooth_depth.h"

namespace pyrobust::points::on_cuda {
namespace {

// A block has a square of pixels in shared memory, and a thread four of them, one above another.
constexpr int kSmoothedSide = gpu::kWarp, kSmoothingWarps = kSmoothedSide / 4;

template <class Raw, class T>
__global__ void smooth_tile(Depths<Raw, T> depths, SmoothingJob<T> job, unsigned across,
                            unsigned down) {
  T* tile = gpu::dynamic_shared<T>();
  const int lane = threadIdx.x % gpu::kWarp, warp = threadIdx.x / gpu::kWarp;
  const int width = int(depths.width), height = int(depths.height);
  const int side = kSmoothedSide + 2 * job.radius,
            origin = blockIdx.x / across / down * height * width;
  const int left = blockIdx.x % across * kSmoothedSide,
            top = blockIdx.x / across % down * kSmoothedSide;
  for (int row = warp; row < side; row += kSmoothingWarps) {
    for (int column = lane; column < side; column += gpu::kWarp) {
      const unsigned x = left + column - job.radius, y = top + row - job.radius;
      const bool inside = x < unsigned(width) && y < unsigned(height);
      const T z = inside ? depths.metres(T(depths.values[origin + y * width + x])) : 0;
      tile[row * side + column] = z > 0 ? z : job.kHole;
    }
  }
  __syncthreads();
  const T* centre = tile + (4 * warp + job.radius) * side + lane + job.radius;
  BilateralMean<T, T> means[4] = {
      {job, centre[0]}, {job, centre[side]}, {job, centre[2 * side]}, {job, centre[3 * side]}};
  job.for_each_neighbour([&](int dx, int dy, T closeness) {
#pragma unroll
    for (int i = 0; i < 4; ++i) means[i].add(centre[(dy + i) * side + dx], closeness);
  });
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int x = left + lane, y = top + 4 * warp + i;
    if (x < width && y < height) job.out[origin + y * width + x] = means[i].value();
  }
}

}  // namespace

template <class Raw, class T>
void run(Call& call, const Depths<Raw, T>& depths, const SmoothingJob<T>& job) {
  const int64_t across = divide_up(depths.width, kSmoothedSide);
  const int64_t down = divide_up(depths.height, kSmoothedSide),
                side = kSmoothedSide + 2 * job.radius;
  const gpu::Grid grid{depths.batch * across * down, kSmoothingWarps * gpu::kWarp,
                       side * side * int64_t{sizeof(T)}};
  gpu::launch(call, smooth_tile<Raw, T>, grid, depths, job, unsigned(across), unsigned(down));
}

#define INSTANTIATE_SMOOTHING(Raw, T) \
  template void run(Call&, const Depths<Raw, T>&, const SmoothingJob<T>&);
PYROBUST_FOR_EACH_DEPTH_TYPE(INSTANTIATE_SMOOTHING)

}  // namespace pyrobust::points::on_cuda
