// One launch serves images of any sizes and scales. A block resamples the source rows that its tile
// needs into a ring in shared memory, and sums them down the columns, a band of the tile at a time.
//
// A row of the ring has its values in the output's order, planar or not. So the second pass takes
// them as plain values: a thread has four adjacent ones in each run of 32, and stores them at once.
#include "image/images/formats.h"
#include "image/resample/rows_cuda.h"

namespace pyrobust::image::on_cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kBand = kWarps * kRowsPerWarp;  // rows: of the source or of the tile, made at once
constexpr int kBands = kTileHeight / kBand, kRingRows = 2 * kBand;
constexpr int kFours = kTileWidth / 4;  // in a run

using Floats = Four<float>;
using Sums = float[kMostChannels][4];  // a thread's, in each run

// What a block works out once.
struct Plan {
  // For each value of a row. A column that shows the background has a gain of zero, and `erased`
  // is NaN beside the erased box.
  Floats gain[kMostChannels * kFours], bias[kMostChannels * kFours];
  Floats background[kMostChannels * kFours], erased[kMostChannels * kFours];
  Lines lines;
  int first_rows[kBands], end_rows[kBands];  // of the source, that each band needs
  int erased_top, erased_bottom;
  bool columns_first;
};

// Where a column's pixel is in a row of values.
__device__ StagedPixel pixel_in(const ResampleJob& job, Floats* row, int column) {
  float* values = reinterpret_cast<float*>(row);
  return job.planar ? StagedPixel{values + column, kTileWidth}
                    : StagedPixel{values + column * job.images.channels, 1};
}

__device__ void make_plan(const ResampleJob& job, const Tile& tile, const Image& image,
                          Plan& plan) {
  const auto set = [&](Floats* row, bool is_plain, const Color& plain, const Color& otherwise) {
    const StagedPixel pixel = pixel_in(job, row, tile.lane);
#pragma unroll
    for (int c = 0; c < kMostChannels; ++c) {
      if (c < job.images.channels)
        pixel.first[c * pixel.channel_step] = is_plain ? plain.of[c] : otherwise.of[c];
    }
  };
  if (threadIdx.x >= kLines) {
    constexpr float kNone = kNaN<float>;
    const Rectangle erased = job.erased_pixels(tile.b);
    const int x = tile.left + tile.lane;
    set(plan.erased, x >= erased.x0 && x < erased.x1, job.erased, {{kNone, kNone, kNone, kNone}});
    set(plan.background, true, job.background, {});
    if (tile.lane > 0) return;
    plan.erased_top = erased.y0, plan.erased_bottom = erased.y1;
    plan.columns_first = job.overshoots() && job.columns_first(job.framing.place(tile.b, image));
    return;
  }
  const Taps taps = own_taps(job.framing, tile, image, job.filter, job.antialias);
  plan.lines.set(threadIdx.x, taps, job.filter);
  if (tile.warp == 0) {
    set(plan.gain, taps.count != kBackground, job.gain, {});
    set(plan.bias, taps.count != kBackground, job.bias, job.background);
    return;
  }
  int first = taps.count > 0 ? taps.first : kLongestSide;
  int end = taps.count > 0 ? taps.first + taps.count : 0;
  for (int step = 1; step < kBand; step *= 2) {
    first = min(first, __shfl_xor_sync(gpu::kFullWarp, first, step));
    end = max(end, __shfl_xor_sync(gpu::kFullWarp, end, step));
  }
  if (const int row = threadIdx.x - kTileWidth; row % kBand == 0) {
    plan.first_rows[row / kBand] = first, plan.end_rows[row / kBand] = end;
  }
}

__device__ void add_row(float weight, const Floats* row, int channels, Sums& sums) {
#pragma unroll
  for (int run = 0; run < kMostChannels; ++run) {
    if (run >= channels) break;
    const Floats values = loaded(row[run * kFours]);
#pragma unroll
    for (int i = 0; i < 4; ++i) sums[run][i] = fmaf(weight, values.of[i], sums[run][i]);
  }
}

// As formats.h has it, in one instruction.
__device__ void put_rounded(uint8_t* target, float value) {
  uint32_t byte;
  asm("cvt.rni.sat.u8.f32 %0, %1;" : "=r"(byte) : "f"(value));
  *target = uint8_t(byte);
}

template <class V>
__device__ void put_rounded(V* target, float value) {
  put(target, value);
}

// The first `count` of the values.
template <class V>
__device__ void put_four(V* target, const float (&values)[4], int count) {
  Four<V> converted;
#pragma unroll
  for (int i = 0; i < 4; ++i) put_rounded(&converted.of[i], values[i]);
  if (count >= 4 && is_aligned<Four<V>>(target)) {
    *reinterpret_cast<Four<V>*>(target) = converted;
    return;
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    if (i < count) target[i] = converted.of[i];
  }
}

template <bool kBytes>
__device__ void write_row(const ResampleJob& job, const Tile& tile, const Plan& plan, int row,
                          int four, const Sums& sums) {
  Sums results;
  const int y = tile.top + row, channels = job.images.channels;
  const bool is_shown = plan.lines.taps[kTileWidth + row].count != kBackground;
  const Floats* biases = is_shown ? plan.bias : plan.background;  // the sums are then zero
  const bool is_erased = y >= plan.erased_top && y < plan.erased_bottom;
#pragma unroll
  for (int run = 0; run < kMostChannels; ++run) {
    if (run >= channels) break;
    const int at = run * kFours + four;
    const Floats gain = loaded(plan.gain[at]), bias = loaded(biases[at]);
    float (&values)[4] = results[run];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      values[i] = fmaf(kBytes ? clipped_byte(sums[run][i]) : sums[run][i], gain.of[i], bias.of[i]);
    if (!is_erased) continue;
    const Floats erased = loaded(plan.erased[at]);
#pragma unroll
    for (int i = 0; i < 4; ++i) values[i] = isnan(erased.of[i]) ? values[i] : erased.of[i];
  }
  const int64_t first = job.index(tile.b, 0, y, tile.left) + 4 * four;
  const int64_t step = job.planar ? job.index(0, 1, 0, 0) : kTileWidth;
  const int count = (job.framing.size.width - tile.left) * (job.planar ? 1 : channels) - 4 * four;
  const auto write = [&](auto* output) {
#pragma unroll
    for (int run = 0; run < kMostChannels; ++run) {
      if (run >= channels) break;
      put_four(output + first + run * step, results[run],
               count - (job.planar ? 0 : run * kTileWidth));
    }
  };
  if constexpr (kBytes) {
    with_format(job.dtype, job.output, write);
  } else {
    write(static_cast<float*>(job.output));
  }
}

// The source is uint8 with kChannels. If that is 0 it is float32, like the result.
template <int kChannels>
__global__ void __launch_bounds__(kWarps* gpu::kWarp, kChannels == 4 ? 4 : 5)
    resample_tile(ResampleJob job) {
  constexpr bool kBytes = kChannels > 0;
  if (kBytes) job.images.channels = kChannels;
  PYROBUST_SHARED(Plan, plan, 1);
  const Tile tile = Tile::of(job.framing.size);
  const Image image = job.images[tile.b];
  make_plan(job, tile, image, *plan);
  __syncthreads();

  const Lines& lines = plan->lines;
  const int channels = job.images.channels, pitch = channels * kFours;
  const int own_row = threadIdx.x / kFours, four = threadIdx.x % kFours;  // in the second pass
  Floats* ring = gpu::dynamic_shared<Floats>();
  int needed_end = 0;
  for (int band = 0; band < kBands; ++band) needed_end = max(needed_end, plan->end_rows[band]);
  // The ring holds up to kRingRows source rows before `end`, from `origin` on.
  int origin = 0, end = -1;
  const auto ring_row = [&](int y) { return ring + unsigned(y - origin) % kRingRows * pitch; };

#pragma unroll 1
  for (int band = 0; band < kBands && tile.top + band * kBand < job.framing.size.height; ++band) {
    const int row = band * kBand + own_row, line = kTileWidth + row;
    Sums sums = {};
    if (kBytes && plan->columns_first) {
      __syncwarp();  // a warp reads only the rows that it wrote
#pragma unroll 1
      for (int j = tile.warp * kRowsPerWarp; j < (tile.warp + 1) * kRowsPerWarp; ++j) {
        resample_columns_first<kBytes ? kChannels : 1>(image, lines, tile.lane,
                                                       kTileWidth + band * kBand + j,
                                                       pixel_in(job, ring + j * pitch, tile.lane));
      }
      __syncwarp();
      add_row(1, ring + own_row * pitch + four, channels, sums);
    } else if (const int first = plan->first_rows[band]; first < plan->end_rows[band]) {
      if (first > end || first < end - kRingRows) origin = end = first;
      const int own_first = lines.taps[line].first, count = lines.taps[line].count;
      for (int k = 0;; end += kBand) {
#pragma unroll 1
        for (const int stop = min(count, end - own_first); k < stop; ++k) {
          add_row(lines.weight(line, k) * (kBytes ? kByteSum : 1), ring_row(own_first + k) + four,
                  channels, sums);
        }
        if (end >= plan->end_rows[band]) break;
        __syncthreads();
        if (const int y = end + tile.warp * kRowsPerWarp; y < needed_end) {
          const StagedPixel staged = pixel_in(job, ring_row(y), tile.lane);
          if constexpr (kBytes) {
            resample_bytes<kChannels>(image, y, lines, tile.lane, staged);
          } else {
            resample_floats(image, channels, y, lines, tile.lane, staged);
          }
        }
        __syncthreads();
      }
    }
    if (tile.top + row < job.framing.size.height) {
      write_row<kBytes>(job, tile, *plan, row, four, sums);
    }
  }
}

__global__ void pick_tile(const PickJob job) {
  PYROBUST_SHARED(Taps, lines, kLines);
  PYROBUST_SHARED(PixelBytes, background, 1);
  const Size size = job.framing.size;
  const Tile tile = Tile::of(size);
  const Image image = job.images[tile.b];
  if (threadIdx.x < kLines)
    lines[threadIdx.x] = own_taps(job.framing, tile, image, Filter::nearest, false);
  if (threadIdx.x == kLines) *background = job.background;
  __syncthreads();
  const int x = tile.left + tile.lane, bytes = job.images.pixel_bytes;
  const Taps column = lines[tile.lane];
  for (int i = tile.warp; i < kTileHeight && tile.top + i < size.height && x < size.width;
       i += kTileWarps) {
    const Taps row = lines[kTileWidth + i];
    const int count = lesser(row.count, column.count);
    const uint8_t* source = image.bytes + (int64_t{row.first} * image.width + column.first) * bytes;
    copy_pixel(job.images,
               count == kBackground ? background->of
               : count              ? source
                                    : nullptr,
               job.output + ((tile.b * size.height + tile.top + i) * size.width + x) * bytes);
  }
}

}  // namespace

void run(Call& call, const ResampleJob& job) {
  const int64_t ring_bytes = kRingRows * job.images.channels * kFours * sizeof(Floats);
  constexpr void (*kKernels[])(ResampleJob) = {resample_tile<0>, resample_tile<1>, resample_tile<2>,
                                               resample_tile<3>, resample_tile<4>};
  const auto kernel = kKernels[job.images.dtype == DType::uint8 ? job.images.channels : 0];
  gpu::launch(call, kernel,
              {tiles(job.count, job.framing.size).blocks, kWarps * gpu::kWarp, ring_bytes}, job);
}

void run(Call& call, const PickJob& job) {
  gpu::launch(call, pick_tile, tiles(job.count, job.framing.size), job);
}

}  // namespace pyrobust::image::on_cuda
