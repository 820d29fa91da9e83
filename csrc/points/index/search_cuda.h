// A search on CUDA: a thread for each query, and a block for some queries of one cloud. With a tree
// the queries come in spatial order, so the threads of a warp read the same nodes.
#pragma once

#include "core/gpu/arena.h"
#include "points/index/scan_cuda.h"

namespace pyrobust::points::on_cuda {

constexpr int kSearchThreads = 64;
constexpr int64_t kMostSharedHeapBytes = 40 << 10, kMostHeapBytes = 256 << 20;

// Its threads' heaps are interleaved: in shared memory or, if kSpills, in `spilled`.
template <class T, class Job, bool kSpills>
__global__ void __launch_bounds__(kSearchThreads, 1)
    search_kernel(Job job, unsigned first_block, unsigned blocks_per_cloud, Heap<T> spilled) {
  const Search<T>& search = job.search;
  const unsigned block = first_block + blockIdx.x, b = block / blocks_per_cloud;
  const int64_t slot = int64_t{block % blocks_per_cloud} * kSearchThreads + threadIdx.x;
  T* shared = gpu::dynamic_shared<T>();
  const Heap<T> all =
      kSpills ? spilled
              : Heap<T>{shared, reinterpret_cast<int32_t*>(shared + search.k * kSearchThreads),
                        kSearchThreads};
  const unsigned own = kSpills ? unsigned(gpu::thread_index()) : threadIdx.x;

  const bool has_tree = search.points.leaves;
  Nearest<T> nearest(search, b, slot, {all.squares + own, all.rows + own, all.stride},
                     has_tree ? search.points.scales[b] : measure_scale(search.points.clouds, b));
  if (has_tree) {
    nearest.search(search.points.tree(b));
  } else {
    // Unrolling is slow to compile, and pays only where the heaps and the arithmetic are quick.
    scan<sizeof(T) == 4 && !kSpills ? kHandful : 2>(search.points.clouds, b, nearest);
  }
  if (slot < search.queries.clouds.capacity) job.finish(b, nearest.sorted());
}

// Calls job.finish(b, found) for every row of job.search's queries.
template <class T, template <class> class Job>
void search_all(Call& call, const Job<T>& job) {
  const Clouds<T>& queries = job.search.queries.clouds;
  const int64_t per_cloud = divide_up(queries.capacity, kSearchThreads), k = job.search.k;
  const int64_t blocks = queries.batch * per_cloud;
  const int64_t block_bytes = kSearchThreads * k * int64_t(sizeof(T) + sizeof(int32_t));
  if (block_bytes <= kMostSharedHeapBytes || blocks == 0) {
    return gpu::launch(call, search_kernel<T, Job<T>, false>, {blocks, kSearchThreads, block_bytes},
                       job, 0, per_cloud, {});
  }
  // A lone block of few queries needs no heaps for its idle threads.
  const int64_t at_once = clamp<int64_t>(kMostHeapBytes / block_bytes, 1, blocks);
  const int64_t heaps =
      at_once > 1 ? at_once * kSearchThreads : lesser<int64_t>(kSearchThreads, queries.capacity);
  if (heaps * k > kLargest<uint32_t>) throw ValueError("k is too large for CUDA: ", k);
  Heap<T> spilled{};
  gpu::Arena::fill(call, [&](gpu::Arena& arena) {
    spilled = {arena.take<T>(heaps * k), arena.take<int32_t>(heaps * k), uint32_t(heaps)};
  });
  for (int64_t first = 0; first < blocks; first += at_once) {
    gpu::launch(call, search_kernel<T, Job<T>, true>,
                {lesser(at_once, blocks - first), kSearchThreads}, job, first, per_cloud, spilled);
  }
}

}  // namespace pyrobust::points::on_cuda
