// Keys that put queries in Morton order on CUDA. Any order gives the same results, so it can be
// rough: a sample of the cloud sets the grid, and what lies outside goes to the nearest cell.
#pragma once

#include "core/gpu/reduce.h"
#include "core/gpu/tiles.h"
#include "points/index/tree.h"

namespace pyrobust::points::on_cuda {

// Of a cell's number along one axis: enough for a few points in each cell of a surface.
inline int bits_per_axis(int64_t batch, int64_t capacity) {
  return clamp(bit_width(capacity) / 2 - 1, 1, (31 - bit_width(batch - 1)) / 3);
}

// Puts two zeros before each of ten bits.
__device__ inline uint32_t spread_bits(uint32_t bits) {
  bits = (bits | bits << 16) & 0x030000ff;
  bits = (bits | bits << 8) & 0x0300f00f;
  bits = (bits | bits << 4) & 0x030c30c3;
  return (bits | bits << 2) & 0x09249249;
}

// A key is the cloud's number and then the cell's. Padding is in the last cell, so it stays last.
template <class T>
__global__ void key_by_cell(Clouds<T> clouds, int bits, uint32_t* keys, int32_t* rows) {
  const gpu::Tile tile = gpu::Tile::of(clouds.capacity);
  const int64_t length = clouds.length(tile.item);
  const Xyz<T> sample =
      length ? bounded(clouds.at(tile.item, length * threadIdx.x / gpu::kTileThreads)) : Xyz<T>{};
  const auto least = [](T value) { return gpu::block_reduce(value, gpu::Least{}); };
  const Xyz<T> low{least(sample.x), least(sample.y), least(sample.z)};
  const T side = gpu::block_reduce(largest_coordinate(difference(sample, low)), gpu::Most{});
  const T last = T((1 << bits) - 1), cells_per_unit = last / side;
  const auto cell = [&](T offset) {
    return spread_bits(uint32_t(clamp<T>(offset * cells_per_unit, 0, last)));
  };
  for (int i = threadIdx.x; i < tile.count; i += gpu::kTileThreads) {
    const int64_t row = tile.first + i, at = tile.item * clouds.capacity + row;
    uint32_t code = (1u << 3 * bits) - 1;
    if (row < length) {
      const Xyz<T> p = difference(clouds.at(tile.item, row), low);
      code = cell(p.x) | cell(p.y) << 1 | cell(p.z) << 2;
    }
    keys[at] = uint32_t(tile.item) << 3 * bits | code, rows[at] = int32_t(row);
  }
}

}  // namespace pyrobust::points::on_cuda
