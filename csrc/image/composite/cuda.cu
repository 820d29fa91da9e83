#include "core/gpu/launch.h"
#include "image/composite/composite.h"

namespace pyrobust::image::on_cuda {
namespace {

constexpr int kCompositeThreads = 256;

// Up to four pixels, moved as words where they are aligned.
template <int kChannels>
struct FourPixels {
  unsigned words[kChannels] = {};

  __device__ static bool fits_words(const uint8_t* bytes, int count) {
    return count == 4 && reinterpret_cast<uintptr_t>(bytes) % 4 == 0;
  }
  __device__ unsigned operator[](int i) const { return words[i / 4] >> 8 * (i % 4) & 255; }
  __device__ void put(int i, unsigned byte) { words[i / 4] |= byte << 8 * (i % 4); }

  __device__ void load(const uint8_t* bytes, int count) {
    if (fits_words(bytes, count)) {
      for (int i = 0; i < kChannels; ++i) words[i] = reinterpret_cast<const unsigned*>(bytes)[i];
      return;
    }
#pragma unroll
    for (int i = 0; i < 4 * kChannels; ++i) put(i, i < count * kChannels ? bytes[i] : 0);
  }

  __device__ void store(uint8_t* bytes, int count) const {
    if (fits_words(bytes, count)) {
      for (int i = 0; i < kChannels; ++i) reinterpret_cast<unsigned*>(bytes)[i] = words[i];
      return;
    }
#pragma unroll
    for (int i = 0; i < 4 * kChannels; ++i) {
      if (i < count * kChannels) bytes[i] = uint8_t((*this)[i]);
    }
  }
};

// `unsound` may be null. A side that a thread's pixels do not show is not read.
template <int kChannels>
__global__ void composite_pixels(CompositeJob job, unsigned blocks_per_image, int* unsound) {
  const int64_t b = blockIdx.x / blocks_per_image;
  const int64_t first =
      4 * int64_t{blockIdx.x % blocks_per_image * kCompositeThreads + threadIdx.x};
  if (first >= job.pixels) return;
  const int count = int(lesser<int64_t>(job.pixels - first, 4));
  FourPixels<1> opacities;
  if (job.is_soft()) {
    const float* alphas = reinterpret_cast<const float*>(job.masks[b].bytes) + first;
    bool sound = true;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float alpha = i < count ? alphas[i] : 0;
      sound &= is_alpha(alpha);
      opacities.put(i, unsigned(opacity_of(alpha)));
    }
    if (!sound && unsound) atomicOr(unsound, 1);
  } else {
    FourPixels<1> mask;
    mask.load(job.masks[b].bytes + first, count);
#pragma unroll
    for (int i = 0; i < 4; ++i) opacities.put(i, mask[i] ? 255 : 0);
  }
  const bool shows_front = opacities.words[0] != 0, shows_back = opacities.words[0] != ~0u;
  FourPixels<kChannels> front, back, mixed;
  if (shows_front) front.load(job.images[b].bytes + first * kChannels, count);
  if (!job.backgrounds) {
#pragma unroll
    for (int i = 0; i < 4 * kChannels; ++i) back.put(i, job.color >> 8 * (i % kChannels) & 255);
  } else if (shows_back) {
    back.load(job.backgrounds + b * job.background_stride + first * kChannels, count);
  }
  if (shows_front && shows_back) {
#pragma unroll
    for (int i = 0; i < 4 * kChannels; ++i) {
      mixed.put(i, blended(front[i], back[i], opacities[i / kChannels]));
    }
  } else {
    for (int i = 0; i < kChannels; ++i)
      mixed.words[i] = shows_front ? front.words[i] : back.words[i];
  }
  mixed.store(job.out + (b * job.pixels + first) * kChannels, count);
}

}  // namespace

bool run(Call& call, const CompositeJob& job) {
  int* unsound = job.is_soft() && call.check_finite ? call.workspace<int>(1) : nullptr;
  if (unsound) gpu::fill_bytes(call, unsound, 0, sizeof(int));
  const int channels = job.images.channels;
  const auto kernel = channels == 3   ? composite_pixels<3>
                      : channels == 1 ? composite_pixels<1>
                      : channels == 4 ? composite_pixels<4>
                                      : composite_pixels<2>;
  const int64_t blocks = divide_up(job.pixels, 4 * kCompositeThreads);
  gpu::launch(call, kernel, {job.count * blocks, kCompositeThreads}, job, unsigned(blocks),
              unsound);
  return !unsound || !call.fetch(unsound);
}

}  // namespace pyrobust::image::on_cuda
