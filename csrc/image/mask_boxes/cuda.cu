#include "core/gpu/reduce.h"
#include "image/mask_boxes/mask_boxes.h"

namespace pyrobust::image::on_cuda {
namespace {

// A block for each mask, which it reads as one run of 16-byte words. Most of them are blank.
__global__ void find_mask_box(MaskBoxesJob job) {
  const uint8_t* mask = job.masks[blockIdx.x];
  const unsigned width = job.masks.width, pixels = unsigned(job.masks.pixels());
  const unsigned head = lesser(unsigned(-reinterpret_cast<uintptr_t>(mask) % 16), pixels);
  const unsigned words = (pixels - head) / 16, tail = head + 16 * words;
  MaskExtent extent;
  const auto add_pixel = [&](unsigned i) {
    if (mask[i]) extent.add(i / width, i % width, i % width);
  };
  if (threadIdx.x < head) add_pixel(threadIdx.x);
  if (tail + threadIdx.x < pixels) add_pixel(tail + threadIdx.x);
  const auto add_word = [&](unsigned word, const ulonglong2& bytes) {
    if (!(bytes.x | bytes.y)) return;
    const unsigned start = head + 16 * word, row = start / width, column = start % width;
    const int first = (bytes.x ? __ffsll(bytes.x) - 1 : __ffsll(bytes.y) + 63) / 8;
    const int last = (bytes.y ? bit_width(bytes.y) + 63 : bit_width(bytes.x) - 1) / 8;
    if (column + last < width) return extent.add(row, column + first, column + last);
#pragma unroll 1
    for (int i = first; i <= last; ++i) add_pixel(start + i);
  };
  constexpr int kInFlight = 4;
  for (unsigned word = threadIdx.x; word < words; word += kInFlight * blockDim.x) {
    ulonglong2 loaded[kInFlight] = {};
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) {
      const unsigned at = word + k * blockDim.x;
      if (at < words) loaded[k] = reinterpret_cast<const ulonglong2*>(mask + head)[at];
    }
#pragma unroll
    for (int k = 0; k < kInFlight; ++k) add_word(word + k * blockDim.x, loaded[k]);
  }
  const auto least = [](int a, int b) { return lesser(a, b); };
  extent = {gpu::block_reduce(extent.left, least), gpu::block_reduce(extent.top, least),
            -gpu::block_reduce(-extent.right, least), -gpu::block_reduce(-extent.bottom, least)};
  if (threadIdx.x == 0) extent.write(job.boxes + 4 * int64_t{blockIdx.x});
}

}  // namespace

void run(Call& call, const MaskBoxesJob& job) {
  const int warps = int(clamp<int64_t>(job.masks.pixels() / 4096, 1, 32));
  gpu::launch(call, find_mask_box, {job.masks.count, warps * gpu::kWarp}, job);
}

}  // namespace pyrobust::image::on_cuda
