// For CUDA: the pass along the rows. A lane makes one column of the tile.
#pragma once

#include "image/resample/lines_cuda.h"

namespace pyrobust::image::on_cuda {

constexpr int kRowsPerWarp = 4;

// A byte is used as it is, as the subnormal float with its bits, which a GPU multiplies at full
// speed: converting it would take eight times as long. Powers of two put the sums right: the
// weights along a row are times kByteWeight, and those down a column times kByteSum.
constexpr float kByteWeight = 0x1p100f, kByteSum = 0x1p49f;

// Where a lane's results go in shared memory: kRowsPerWarp rows of kTileWidth pixels.
struct StagedPixel {
  float* first;
  int channel_step;
};

__device__ inline float clipped_byte(float value) { return fminf(fmaxf(value, 0), 255); }

template <int kChannels>
__device__ void add_pixel(float weight, const QuadWords<kChannels>& quad, int i,
                          float (&sums)[kChannels]) {
#pragma unroll
  for (int c = 0; c < kChannels; ++c) {
    sums[c] = fmaf(weight, quad.subnormal(i, c), sums[c]);
  }
}

// The source rows from `y` on. Those beyond the image give anything.
template <int kChannels>
__device__ void resample_bytes(const Image& image, int y, const Lines& lines, int column,
                               const StagedPixel& staged) {
  const QuadReader<kChannels> source(image);
  const int first = lines.taps[column].first, count = lines.taps[column].count;
  const int stride = image.width * kChannels, last = min(kRowsPerWarp, image.height - y) - 1;
  const int64_t start = int64_t{y} * stride + first * kChannels;
  const bool is_inside = source.is_inside(start, start + (last * stride + count * kChannels));
  QuadsFrom<kChannels> rows[kRowsPerWarp];
#pragma unroll
  for (int j = 0; j < kRowsPerWarp; ++j) rows[j] = source.inside(start + min(j, last) * stride);
  float sums[kRowsPerWarp][kChannels] = {};
#pragma unroll 1
  for (int k = 0; k < count; k += 4) {
    QuadWords<kChannels> quads[kRowsPerWarp];
    if (is_inside) {
#pragma unroll
      for (int j = 0; j < kRowsPerWarp; ++j) quads[j] = rows[j].next();
    } else {
#pragma unroll
      for (int j = 0; j < kRowsPerWarp; ++j)
        quads[j] = source.at_edge(start + (j * stride + k * kChannels));
    }
    const Four<float> weights = lines.weights(column, k);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if (i == 2 && k + 2 >= count) break;
#pragma unroll
      for (int j = 0; j < kRowsPerWarp; ++j)
        add_pixel(weights.of[i] * kByteWeight, quads[j], i, sums[j]);
    }
  }
  if (lines.filter == Filter::bicubic) {  // the only one with negative weights
#pragma unroll
    for (int i = 0; i < kRowsPerWarp * kChannels; ++i) {
      float& sum = sums[i / kChannels][i % kChannels];
      sum = fmaxf(sum, 0);
    }
  }
#pragma unroll
  for (int i = 0; i < kRowsPerWarp * kChannels; ++i) {
    const int j = i / kChannels, c = i % kChannels;
    staged.first[j * kTileWidth * kChannels + c * staged.channel_step] =
        fminf(sums[j][c], 255 / kByteSum);
  }
}

__device__ inline void resample_floats(const Image& image, int channels, int y, const Lines& lines,
                                       int column, const StagedPixel& staged) {
  const int first = lines.taps[column].first, count = lines.taps[column].count;
  const float* rows[kRowsPerWarp];
#pragma unroll
  for (int j = 0; j < kRowsPerWarp; ++j) {
    rows[j] = reinterpret_cast<const float*>(image.bytes) +
              (int64_t{min(y + j, image.height - 1)} * image.width + first) * channels;
  }
#pragma unroll 1
  for (int c = 0; c < channels; ++c) {
    float sums[kRowsPerWarp] = {};
#pragma unroll 1
    for (int k = 0; k < count; ++k) {
      const float weight = lines.weight(column, k);
#pragma unroll
      for (int j = 0; j < kRowsPerWarp; ++j)
        sums[j] = fmaf(weight, __ldg(rows[j] + k * channels + c), sums[j]);
    }
#pragma unroll
    for (int j = 0; j < kRowsPerWarp; ++j)
      staged.first[j * kTileWidth * channels + c * staged.channel_step] = sums[j];
  }
}

// Both passes for one pixel of the tile, with its columns summed first. Threads share no sums.
template <int kChannels>
__device__ void resample_columns_first(const Image& image, const Lines& lines, int column, int row,
                                       const StagedPixel& staged) {
  const QuadReader<kChannels> source(image);
  const Taps across = lines.taps[column], down = lines.taps[row];
  float sums[kChannels] = {};
#pragma unroll 1
  for (int k = 0; k < across.count; k += 4) {
    float columns[4][kChannels] = {};
    int64_t offset = (int64_t{down.first} * image.width + across.first + k) * kChannels;
#pragma unroll 1
    for (int j = 0; j < down.count; ++j, offset += image.width * kChannels) {
      const QuadWords<kChannels> quad = source[offset];
      const float weight = lines.weight(row, j) * kByteWeight;
#pragma unroll
      for (int i = 0; i < 4; ++i) add_pixel(weight, quad, i, columns[i]);
    }
    const Four<float> weights = lines.weights(column, k);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
#pragma unroll
      for (int c = 0; c < kChannels; ++c)
        sums[c] = fmaf(weights.of[i], clipped_byte(columns[i][c] * kByteSum), sums[c]);
    }
  }
#pragma unroll
  for (int c = 0; c < kChannels; ++c) staged.first[c * staged.channel_step] = sums[c];
}

}  // namespace pyrobust::image::on_cuda
