// For CUDA: the taps and weights of a tile's columns and rows, which a block works out once.
#pragma once

#include "image/images/tiles.h"
#include "image/images/words_cuda.h"
#include "image/resample/resample.h"

namespace pyrobust::image::on_cuda {

// The first threads each set up a column of the tile, and the next ones a row.
constexpr int kLines = kTileWidth + kTileHeight;
constexpr int kBackground = -1;   // as a count of taps
constexpr int kKeptWeights = 12;  // of each line; further ones are worked out where they are used

// The taps of this thread's column or row of the tile.
__device__ inline Taps own_taps(const Framing& framing, const Tile& tile, const Image& image,
                                Filter filter, bool antialias) {
  const Placement at = framing.place(tile.b, image);
  const bool is_column = threadIdx.x < kTileWidth;
  const Axis axis = is_column ? at.x : at.y;
  const int length = is_column ? framing.size.width : framing.size.height;
  const int i = int(threadIdx.x) + (is_column ? tile.left : tile.top - kTileWidth);
  if (i < axis.begin(length) || i >= axis.end(length)) return {0, kBackground, 0, 0, 0};
  return axis.taps(filter, antialias, axis.place_of(i));
}

struct Lines {
  alignas(16) float kept[kLines][kKeptWeights];  // padded with zeros to a multiple of four
  Taps taps[kLines];
  Filter filter;

  __device__ void set(int line, const Taps& own, Filter own_filter) {
    taps[line] = own;
    if (line == 0) filter = own_filter;
#pragma unroll 1
    for (int k = 0; k < lesser((own.count + 3) & ~3, kKeptWeights); ++k) {
      kept[line][k] = k < own.count ? own.weight(own_filter, k) : 0;
    }
  }

  __device__ float weight(int line, int tap) const {
    return tap < kKeptWeights ? kept[line][tap] : worked_out(line, tap);
  }

  // From `tap` on, which is a multiple of four.
  __device__ Four<float> weights(int line, unsigned tap) const {
    if (tap < kKeptWeights) return loaded(reinterpret_cast<const Four<float>&>(kept[line][tap]));
    Four<float> four{};
#pragma unroll 1
    for (int i = 0; i < 4; ++i)
      four = {{four.of[1], four.of[2], four.of[3], worked_out(line, tap + i)}};
    return four;
  }

 private:
  // The filter is read here, or nvcc would copy each loop around this for each filter.
  __device__ float worked_out(int line, int tap) const {
    const Filter which = static_cast<const volatile Filter&>(filter);
    return tap < taps[line].count ? taps[line].weight(which, tap) : 0;
  }
};

}  // namespace pyrobust::image::on_cuda
