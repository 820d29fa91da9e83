#include "core/gpu/launch.h"
#include "points/fill_depth/fill_depth.h"

namespace pyrobust::points::on_cuda {
namespace {

// A thread for each word.
template <class Raw, class T>
__global__ void copy_measured(Depths<Raw, T> depths, HoleJob<T> job) {
  const unsigned word = unsigned(gpu::thread_index()), band = word / job.width;
  if (band >= job.batch * job.columns.bands) return;
  const int top = band % job.columns.bands * 32, rows = lesser(job.height - top, 32);
  const int first = (band / job.columns.bands * job.height + top) * job.width + word % job.width;
  constexpr int kInFlight = 8;
  uint32_t measured = 0;
#pragma unroll 1
  for (int y = 0; y < rows; y += kInFlight) {
    Raw raw[kInFlight];
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) {
      raw[k] = y + k < rows ? depths.values[first + (y + k) * job.width] : Raw(0);
    }
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) {
      const T z = depths.metres(T(raw[k]));
      if (y + k < rows) job.out[first + (y + k) * job.width] = z > 0 ? z : 0;
      measured |= uint32_t{z > 0} << (y + k);
    }
  }
  job.columns.words[word] = measured;
}

// A block for each row. A hole looks outward until no column can be nearer.
template <class T>
__global__ void fill_holes(HoleJob<T> job) {
  int16_t* nearest = gpu::dynamic_shared<int16_t>();
  const int b = blockIdx.x / job.height, y = blockIdx.x % job.height;
  for (int x = threadIdx.x; x < job.width; x += blockDim.x) {
    nearest[x] = int16_t(job.columns.nearest_row(b, y, x));
  }
  __syncthreads();
  for (int x = threadIdx.x; x < job.width; x += blockDim.x) {
    if (nearest[x] == y) continue;
    int64_t best = int64_t{job.max_squared_distance + 1} << kFillIndexBits;
    const auto offer = [&](int across, int column) {
      if (unsigned(column) >= unsigned(job.width) || nearest[column] < 0) return;
      best = lesser(best, job.key_of(across, y, nearest[column], column));
    };
    const int farthest = greater(x, job.width - 1 - x);
    for (int away = 0; away <= farthest && away * away <= int(best >> kFillIndexBits); ++away) {
      offer(away, x - away), offer(away, x + away);
    }
    job.fill(b, y, x, best);
  }
}

}  // namespace

template <class Raw, class T>
void run(Call& call, const Depths<Raw, T>& depths, const HoleJob<T>& job) {
  const int64_t words = job.batch * job.columns.bands * job.width;
  gpu::launch(call, copy_measured<Raw, T>, gpu::cover(words, 128), depths, job);
  gpu::launch(call, fill_holes<T>, {job.batch * job.height, 128, 2 * int64_t{job.width}}, job);
}

#define INSTANTIATE_FILL(Raw, T) template void run(Call&, const Depths<Raw, T>&, const HoleJob<T>&);
PYROBUST_FOR_EACH_DEPTH_TYPE(INSTANTIATE_FILL)

}  // namespace pyrobust::points::on_cuda
