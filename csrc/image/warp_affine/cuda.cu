// A warp's pixels lie on a slanted line through the source, which would cost a cache line for every
// few of them. So for uint8 a block first copies the box around its tile's sources to shared
// memory, a word for each pixel. Other dtypes, and tiles that shrink much, read the source itself.
#include "image/images/tiles.h"
#include "image/images/words_cuda.h"
#include "image/warp_affine/warp_affine.h"

namespace pyrobust::image::on_cuda {
namespace {

__device__ void blend_bytes(const WarpJob& job, const Image& image, float x, float y,
                            const uint8_t* fill, uint8_t* target) {
  const int fixed_x = int(x * kWhole), fixed_y = int(y * kWhole);
  const auto weights = CornerWeights<int>::at(fixed_x, fixed_y);
  const auto corner = [&](int dx, int dy) {
    return job.pixel(image, (fixed_x >> kFractionBits) + dx, (fixed_y >> kFractionBits) + dy, fill);
  };
  const uint8_t *a = corner(0, 0), *b = corner(1, 0), *c = corner(0, 1), *d = corner(1, 1);
  for (int i = 0; i < job.images.channels; ++i) {
    const int sum = a[i] * weights.top_left + b[i] * weights.top_right +
                    c[i] * weights.bottom_left + d[i] * weights.bottom_right;
    target[i] = static_cast<uint8_t>((sum + kWhole / 2) >> kFractionBits);
  }
}

__device__ void blend_floats(const WarpJob& job, const Image& image, float x, float y,
                             const uint8_t* fill, uint8_t* target) {
  const int left = floor_of(x), top = floor_of(y);
  const auto corner = [&](int dx, int dy) {
    return reinterpret_cast<const float*>(job.pixel(image, left + dx, top + dy, fill));
  };
  const float *a = corner(0, 0), *b = corner(1, 0), *c = corner(0, 1), *d = corner(1, 1);
  for (int i = 0; i < job.images.channels; ++i)
    reinterpret_cast<float*>(target)[i] = blend(a[i], b[i], c[i], d[i], x - left, y - top);
}

template <bool kBlendsBytes>
__device__ void warp_directly(const WarpJob& job, const Tile& tile, const Image& image,
                              const Warp& warp, const uint8_t* fill) {
  const int u = tile.left + tile.lane, bottom = lesser(tile.top + kTileHeight, job.size.height);
  for (int v = tile.top + tile.warp; v < bottom && u < job.size.width;
       v += blockDim.x / gpu::kWarp) {
    float x, y;
    warp.bounded_source_of(image, float(u), float(v), x, y);
    uint8_t* target = job.target(tile.b, v, u);
    if (kBlendsBytes) {
      blend_bytes(job, image, x, y, fill, target);
    } else if (job.nearest) {
      copy_pixel(job.images, job.pixel(image, int(nearest_whole(x)), int(nearest_whole(y)), fill),
                 target);
    } else {
      blend_floats(job, image, x, y, fill, target);
    }
  }
}

__global__ void warp_tile(const WarpJob job) {
  PYROBUST_SHARED(Warp, warp, 1);
  PYROBUST_SHARED(PixelBytes, fill, 1);
  const Tile tile = Tile::of(job.size);
  if (threadIdx.x == 0) *warp = Warp::from(job.matrices[tile.b], job.inverse), *fill = job.fill;
  __syncthreads();
  warp_directly<false>(job, tile, job.images[tile.b], *warp, fill->of);
}

constexpr int kBlendWarps = 4;          // few, so that a thread's setting up serves many pixels
constexpr int kMostStagedQuads = 1536;  // enough for any turn, at a scale of 1

// The source pixels that a tile needs. They may be off the image.
struct Box {
  int left, top, quads, rows;
};

// In fixed point. A Warp never gives NaN, so the processor's own minimum and maximum will do.
__device__ int2 fixed_source_of(const Warp& warp, const Image& image, float u, float v) {
  float x, y;
  warp.source_of(u, v, x, y);
  return {int(fminf(fmaxf(x, -2), float(image.width + 1)) * kWhole),
          int(fminf(fmaxf(y, -2), float(image.height + 1)) * kWhole)};
}

// Rounding never turns a coordinate back, so the tile's corners bound it exactly.
__device__ Box box_of(const Warp& warp, const Image& image, const Tile& tile) {
  int2 low{kLargest<int>, kLargest<int>}, high{-kLargest<int>, -kLargest<int>};
  for (int corner = 0; corner < 4; ++corner) {
    const int2 at = fixed_source_of(warp, image, float(tile.left + corner % 2 * (kTileWidth - 1)),
                                    float(tile.top + corner / 2 * (kTileHeight - 1)));
    low = {min(low.x, at.x >> kFractionBits), min(low.y, at.y >> kFractionBits)};
    high = {max(high.x, at.x >> kFractionBits), max(high.y, at.y >> kFractionBits)};
  }
  return {low.x, low.y, tiles_along(high.x + 2 - low.x, 4), high.y + 2 - low.y};
}

template <int kChannels>
__device__ void stage_box(const Image& image, const Box box, uint32_t fill,
                          Four<uint32_t>* staged) {
  constexpr int kAcross = 16, kDown = kBlendWarps * gpu::kWarp / kAcross;
  const QuadReader<kChannels> source(image);
  const int stride = image.width * kChannels;
  const auto copy = [&](int64_t offset, Four<uint32_t>& target) {
    const QuadWords<kChannels> quad = source.inside(offset).next();
    target = {{quad.pixel(0), quad.pixel(1), quad.pixel(2), quad.pixel(3)}};
  };
#pragma unroll 1
  for (int i = threadIdx.x % kAcross; i < box.quads; i += kAcross) {
    const int x = box.left + 4 * i, first_row = threadIdx.x / kAcross;
    const bool is_whole = x >= 0 && x + 4 <= image.width;
    int64_t offset = int64_t{box.top + first_row} * stride + x * kChannels;
    const int64_t last_offset = offset + int64_t{box.rows - 1 - first_row} * stride;
    if (is_whole && source.is_inside(offset, last_offset)) {
#pragma unroll 4
      for (int row = first_row; row < box.rows; row += kDown, offset += kDown * stride)
        copy(offset, staged[row * box.quads + i]);
      continue;
    }
#pragma unroll 1
    for (int row = first_row; row < box.rows; row += kDown, offset += kDown * stride) {
      const bool has_row = unsigned(box.top + row) < unsigned(image.height);
      Four<uint32_t>& target = staged[row * box.quads + i];
      if (is_whole && source.is_inside(offset, offset)) {
        copy(offset, target);
      } else {
        target = {{fill, fill, fill, fill}};
#pragma unroll 1
        for (int j = max(-x, 0); has_row && j < min(image.width - x, 4); ++j) {
          uint32_t pixel = 0;
          for (int c = 0; c < kChannels; ++c)
            pixel |= uint32_t{image.bytes[offset + j * kChannels + c]} << 8 * c;
          target.of[j] = pixel;
        }
      }
    }
  }
}

// `top` is the first of the four pixels around the position `at`.
template <int kChannels>
__device__ uint32_t blend_words(const uint32_t* top, int pitch, int2 at) {
  // CornerWeights, two to a word: the left one in the lower half.
  const uint32_t across = at.x & (kWhole - 1), down = at.y & (kWhole - 1);
  const uint32_t below = CornerWeights<int>::at(at.x, at.y).bottom_right * 0xffffu + down;
  const uint32_t above = across * 0xffffu + kWhole - below;
  const uint32_t corners[] = {top[0], top[1], top[pitch], top[pitch + 1]};
  uint32_t values[4] = {};
#pragma unroll
  for (int c = 0; c < kChannels; c += 2) {
    const int pairs = c == 0 ? 0x5140 : 0x7362;  // two channels, each of a pixel and the next
    const uint32_t upper = __byte_perm(corners[0], corners[1], pairs);
    const uint32_t lower = __byte_perm(corners[2], corners[3], pairs);
    const auto blended = [&](auto is_second) {
      const uint32_t sum = add_half_products<is_second>(above, upper, kWhole / 2);
      return add_half_products<is_second>(below, lower, sum) >> kFractionBits;
    };
    values[c] = blended(std::false_type{});
    if (c + 1 < kChannels) values[c + 1] = blended(std::true_type{});
  }
  return values[0] + (values[1] << 8) + (values[2] << 16) + (values[3] << 24);
}

template <int kChannels>
__device__ void blend_staged(const WarpJob& job, const Tile& tile, const Image& image,
                             const Warp warp, const Box box, const uint32_t* staged) {
  const int pitch = 4 * box.quads, origin = -(box.top * pitch + box.left);
  const int stride = job.size.width * kChannels;
  const int bytes = min(kTileWidth, job.size.width - tile.left) * kChannels;
  // A word of the result holds parts of at most two pixels, unless they are single bytes.
  const bool by_words = kChannels > 1 && stride % 4 == 0 && is_aligned<uint32_t>(job.output);
  const int lane = 4 * tile.lane / kChannels;
  uint32_t selector = 0;
  for (int i = 0, byte = 4 * tile.lane % kChannels; i < 4; ++i, ++byte) {
    selector |= (byte < kChannels ? byte : byte - kChannels + 4) << 4 * i;
  }
  const int first = tile.top + tile.warp, own = tile.lane * (by_words ? 4 : kChannels);
  const float u = float(tile.left + tile.lane);
  const float bottom = float(min(tile.top + kTileHeight, job.size.height));
  uint8_t* target = job.target(tile.b, first, tile.left) + own;
#pragma unroll 2
  for (float v = float(first); v < bottom; v += kBlendWarps, target += kBlendWarps * stride) {
    const int2 at = fixed_source_of(warp, image, u, v);
    const int i = (at.y >> kFractionBits) * pitch + origin + (at.x >> kFractionBits);
    const uint32_t pixel = blend_words<kChannels>(staged + i, pitch, at);
    if (by_words) {
      const uint32_t word = __byte_perm(__shfl_sync(gpu::kFullWarp, pixel, lane),
                                        __shfl_sync(gpu::kFullWarp, pixel, lane + 1), selector);
      if (own < bytes) *reinterpret_cast<uint32_t*>(target) = word;
    } else if (own < bytes) {
      for (int c = 0; c < kChannels; ++c) target[c] = uint8_t(pixel >> 8 * c);
    }
  }
}

__global__ void __launch_bounds__(kBlendWarps* gpu::kWarp) blend_tile(const WarpJob job) {
  PYROBUST_SHARED(Four<uint32_t>, staged, kMostStagedQuads);
  PYROBUST_SHARED(Warp, warp, 1);
  PYROBUST_SHARED(Box, box, 1);
  PYROBUST_SHARED(PixelBytes, fill, 1);
  const Tile tile = Tile::of(job.size);
  const Image image = job.images[tile.b];
  if (threadIdx.x == 0) {
    *warp = Warp::from(job.matrices[tile.b], job.inverse), *fill = job.fill;
    *box = box_of(*warp, image, tile);
  }
  __syncthreads();
  if (box->quads * box->rows > kMostStagedQuads) {
    return warp_directly<true>(job, tile, image, *warp, fill->of);
  }
  with_channels(job.images.channels, [&](auto channels) {
    stage_box<channels>(image, *box, *reinterpret_cast<const uint32_t*>(fill), staged);
    __syncthreads();
    blend_staged<channels>(job, tile, image, *warp, *box, reinterpret_cast<uint32_t*>(staged));
  });
}

}  // namespace

void run(Call& call, const WarpJob& job) {
  const gpu::Grid grid = tiles(job.count, job.size);
  if (job.nearest || job.images.dtype != DType::uint8)
    return gpu::launch(call, warp_tile, grid, job);
  gpu::launch(call, blend_tile, {grid.blocks, kBlendWarps * gpu::kWarp}, job);
}

}  // namespace pyrobust::image::on_cuda
