// The lowest levels of a tree on CUDA, and so all of a small one: a block builds a subtree. At each
// level it fits the nodes' boxes, and splits each node's points by a bitonic network.
#pragma once

#include "core/gpu/launch.h"
#include "points/index/search.h"

namespace pyrobust::points::on_cuda {

constexpr int kSubtreeHeight = 8, kSubtreeSlots = kLeafSize << kSubtreeHeight;
constexpr int kSlotsPerWarp = 2 * gpu::kWarp;  // a thread has two

template <class T>
__device__ Node<T> joined(const Node<T>& a, const Node<T>& b) {
  return {{fmin(a.low.x, b.low.x), fmin(a.low.y, b.low.y), fmin(a.low.z, b.low.z)},
          {fmax(a.high.x, b.high.x), fmax(a.high.y, b.high.y), fmax(a.high.z, b.high.z)},
          min(a.first_row, b.first_row)};
}

// Over each run of `lanes` lanes.
template <class T>
__device__ Node<T> joined_in_warp(Node<T> box, int lanes) {
#pragma unroll 1
  for (int step = 1; step < lanes; step *= 2) {
    const auto other = [&](auto value) { return __shfl_xor_sync(gpu::kFullWarp, value, step); };
    box = joined(box, {{other(box.low.x), other(box.low.y), other(box.low.z)},
                       {other(box.high.x), other(box.high.y), other(box.high.z)},
                       other(box.first_row)});
  }
  return box;
}

// The box of this thread's node of `span` slots. There is a barrier between two calls.
template <class T>
__device__ Node<T> joined_in_node(Node<T> box, int span) {
  PYROBUST_SHARED(Node<T>, of_warps, gpu::kWarp);
  box = joined_in_warp(box, min(span / 2, gpu::kWarp));
  const int warps = span / kSlotsPerWarp, warp = threadIdx.x / gpu::kWarp;
  if (warps <= 1) return box;
  if (threadIdx.x % gpu::kWarp == 0) of_warps[warp] = box;
  __syncthreads();
  return joined_in_warp(of_warps[(warp & -warps) + (threadIdx.x & (warps - 1))], warps);
}

// Puts the lesser half of each run of `span` slots first, and sorts it too if `sorts`.
template <class T>
__device__ void split(T* keys, int32_t* rows, int span, bool sorts) {
  const auto order = [&](int half, int flip, bool crosses_warps) {
    crosses_warps ? __syncthreads() : __syncwarp();
    const int i = 2 * threadIdx.x - (threadIdx.x & (half - 1)), j = i ^ flip;
    const Candidate<T> a{keys[i], rows[i]}, b{keys[j], rows[j]};
    if (b < a) keys[i] = b.squared, rows[i] = b.row, keys[j] = a.squared, rows[j] = a.row;
  };
#pragma unroll 1
  for (int size = 2; size <= span; size *= 2) {
    order(size / 2, size - 1, size > kSlotsPerWarp);
#pragma unroll 1
    for (int half = size / 4; half > 0 && (size < span || sorts); half /= 2) {
      order(half, half, 4 * half > kSlotsPerWarp);
    }
  }
  __syncthreads();
}

// `lists` is (B, 3, N), and has each subtree's rows at its slots. It is null if that is the tree.
template <class T>
__global__ void __launch_bounds__(kSubtreeSlots / 2, 1)
    build_subtree(Index<T> index, const int32_t* lists, unsigned subtrees) {
  PYROBUST_SHARED(T, keys, kSubtreeSlots);
  PYROBUST_SHARED(int32_t, rows, kSubtreeSlots);
  const int b = blockIdx.x / subtrees, own = 2 * threadIdx.x;
  const int slot = blockIdx.x % subtrees * kSubtreeSlots + own;
  const int length = int(index.clouds.length(b)), top = min(index.height, kSubtreeHeight);
  Node<T>* nodes = index.nodes + b * index.nodes_per_cloud();
  const uint32_t leaf = (1u << index.height) + slot / kLeafSize;
  for (int i = 0; i < 2; ++i) {
    rows[own + i] = slot + i >= length ? kNoRow
                    : lists            ? lists[3 * b * index.clouds.capacity + slot + i]
                                       : slot + i;
  }
  // fmin and fmax pass over NaN.
  const auto point = [&](int i) {
    return rows[i] == kNoRow ? Xyz<T>{kNaN<T>, kNaN<T>, kNaN<T>}
                             : bounded(index.clouds.at(b, rows[i]));
  };

  T scale = lists ? index.scales[b] : 1;
#pragma unroll 1
  for (int height = top;; --height) {
    const int span = kLeafSize << height;
    Node<T> box = Node<T>::empty();
    for (int i = own; i < own + 2; ++i) box = joined(box, {point(i), point(i), rows[i]});
    box = joined_in_node(box, span);
    if (!lists && height == top && length > 0) scale = box.cloud_scale();
    if (own % span == 0 && own < kLeafSize << top) {
      nodes[leaf >> height] = {scaled(box.low, scale), scaled(box.high, scale), box.first_row};
    }
    // Whoever left a lower row at a node above carries it further up.
    for (uint32_t node = leaf >> top; own == 0 && height == top && (node /= 2);) {
      if (atomicMin(&nodes[node].first_row, box.first_row) <= box.first_row) break;
    }
    if (height == 0) break;
    const int axis = box.widest_axis();
    for (int i = own; i < own + 2; ++i) {
      const Xyz<T> p = point(i);
      keys[i] = fmin(axis == 0 ? p.x : axis == 1 ? p.y : p.z, +kInfinity<T>);
    }
    split(keys, rows, span, height == 1);  // a leaf's padding must come last
  }

  if (!lists && own == 0) index.scales[b] = scale;
  if (slot >= index.leaves_per_cloud() * kLeafSize) return;
  Leaf<T>& target = index.leaves[b * index.leaves_per_cloud() + slot / kLeafSize];
  for (int i = 0, lane = slot % kLeafSize; i < 2; ++i, ++lane) {
    const Xyz<T> p = scaled(point(own + i), scale);
    target.x[lane] = p.x, target.y[lane] = p.y, target.z[lane] = p.z;
    target.rows[lane] = slot + i < length ? rows[own + i] : slot + i;
  }
}

template <class T>
void build_subtrees(Call& call, const Index<T>& index, const int32_t* lists) {
  const int64_t subtrees = greater<int64_t>(divide_up(index.clouds.capacity, kSubtreeSlots), 1);
  const int slots = greater(kLeafSize << lesser(index.height, kSubtreeHeight), kSlotsPerWarp);
  gpu::launch(call, build_subtree<T>, {index.clouds.batch * subtrees, slots / 2}, index, lists,
              subtrees);
}

}  // namespace pyrobust::points::on_cuda
