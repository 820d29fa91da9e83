// Kernel launches, for cuda.cu files. Grids and blocks have one dimension.
#pragma once

#include <tuple>

#include "core/gpu/runtime.h"

namespace pyrobust::gpu {

constexpr int kWarp = 32;
constexpr unsigned kFullWarp = 0xffffffffu;
// What every architecture gives a block without being asked for more.
constexpr int64_t kMaxSharedBytes = 48 << 10;

struct Grid {
  int64_t blocks;
  int threads;
  int64_t shared_bytes = 0;
};

// One thread for each of `count` items.
inline Grid cover(int64_t count, int threads = 256) { return {divide_up(count, threads), threads}; }

#define PYROBUST_SHARED(Type, name, count) __shared__ Type name[count]

template <class T>
__device__ T* dynamic_shared() {
  extern __shared__ __align__(16) unsigned char dynamic_shared_bytes[];
  return reinterpret_cast<T*>(dynamic_shared_bytes);
}

void launch_kernel(Call& call, const void* kernel, const Grid& grid, void** arguments);

// An empty grid launches nothing.
template <class... Parameters>
void launch(Call& call, void (*kernel)(Parameters...), const Grid& grid,
            std::decay_t<Parameters>... arguments) {
  static_assert((sizeof(Parameters) + ...) <= 4000, "a kernel's arguments must fit in 4 KB");
  if (grid.blocks == 0) return;
  if (grid.blocks < 0 || grid.blocks > kLargest<int32_t> || grid.threads < 1 ||
      grid.threads > 1024 || grid.shared_bytes > kMaxSharedBytes) {
    throw ValueError("the work does not fit one CUDA launch: ", grid.blocks, " blocks of ",
                     grid.threads, " threads and ", grid.shared_bytes, " shared bytes");
  }
  void* addresses[] = {&arguments...};
  launch_kernel(call, reinterpret_cast<const void*>(kernel), grid, addresses);
}

__device__ inline int64_t thread_index() { return int64_t{blockIdx.x} * blockDim.x + threadIdx.x; }

template <class Body>
__global__ void for_each_kernel(int64_t count, Body body) {
  const int64_t i = thread_index();
  if (i < count) body(i);
}

// Calls body(i) for each i in [0, count). `body` is `[=] __device__(int64_t i) {...}`, and uses no
// barrier or warp function.
template <class Body>
void for_each(Call& call, int64_t count, const Body& body) {
  launch(call, for_each_kernel<Body>, cover(count), count, body);
}

}  // namespace pyrobust::gpu
