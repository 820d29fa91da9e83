// The search of a small cloud on CUDA, with no tree: each thread measures every point against its
// query. The points pass through shared memory, where a warp reads each one once.
#pragma once

#include "core/gpu/reduce.h"
#include "points/index/search.h"

namespace pyrobust::points::on_cuda {

// The scale that the cloud's tree would have. Every thread of the block calls this.
template <class T>
__device__ T measure_scale(const Clouds<T>& clouds, int b) {
  const T* values = clouds.cloud(b);
  const int count = 3 * int(clouds.length(b));
  T size = 0;
  for (int i = threadIdx.x; i < count; i += blockDim.x) {
    size = fmax(size, fmin(fabs(values[i]), +kCoordinateLimit<T>));
  }
  return scale_of_cloud(gpu::block_reduce(size, gpu::Most{}));
}

// The points are measured 32 at a time, and only then do the lanes take those that passed, all
// together. Each such handful is drawn from all over the cloud: a cloud that is stored in scan
// order would otherwise draw nearer and nearer, and every point would pass.
constexpr int kHandful = 32, kStagedHandfuls = 8;

template <class T>
struct alignas(16) Handful {
  T x[kHandful], y[kHandful], z[kHandful];

  __device__ T squared_distance(int i, const Xyz<T>& query) const {
    const Xyz<T> gap = difference({x[i], y[i], z[i]}, query);
    return dot(gap, gap);
  }
};

// Every thread of the block calls this.
template <int kUnrolled, class T>
__device__ void scan(const Clouds<T>& clouds, int b, Nearest<T>& nearest) {
  PYROBUST_SHARED(Handful<T>, staged, kStagedHandfuls);
  const int length = int(clouds.length(b)), handfuls = (length + kHandful - 1) / kHandful;
  const auto row_of = [&](int handful, unsigned i) {
    return int((i / 4 * handfuls + handful) * 4 + i % 4);
  };
  for (int first = 0; first < handfuls; first += kStagedHandfuls) {
    const int count = min(kStagedHandfuls, handfuls - first), lane = threadIdx.x % kHandful;
    __syncthreads();
#pragma unroll 2
    for (int j = threadIdx.x / kHandful; j < count; j += blockDim.x / kHandful) {
      const int row = row_of(first + j, lane);
      const Xyz<T> p = row < length ? scaled(bounded(clouds.at(b, row)), nearest.cloud_scale)
                                    : Xyz<T>{kNaN<T>, kNaN<T>, kNaN<T>};
      staged[j].x[lane] = p.x, staged[j].y[lane] = p.y, staged[j].z[lane] = p.z;
    }
    __syncthreads();
#pragma unroll 1
    for (int j = 0; j < count; ++j) {
      uint32_t passed = 0;
#pragma unroll kUnrolled
      for (int i = 0; i < kHandful; ++i) {
        if (staged[j].squared_distance(i, nearest.query) <= nearest.bound.squared)
          passed |= 1u << i;
      }
      for (; passed; passed &= passed - 1) {
        const int i = __ffs(passed) - 1;
        const Candidate<T> candidate{staged[j].squared_distance(i, nearest.query),
                                     row_of(first + j, i)};
        if (candidate < nearest.bound) nearest.take(candidate);
      }
      __syncwarp();
    }
  }
}

}  // namespace pyrobust::points::on_cuda
