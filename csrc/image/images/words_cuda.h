// For CUDA schedules: bytes, four at a time. A load costs the same for one byte as for a word.
#pragma once

#include "core/gpu/launch.h"
#include "image/images/images.h"

namespace pyrobust::image::on_cuda {

template <class V>
struct alignas(sizeof(V) < 4 ? 4 * sizeof(V) : 16) Four {
  V of[4];
};

// As floats. A copy of the whole would go through integer registers.
__device__ inline Four<float> loaded(const Four<float>& values) {
  const float4 all = reinterpret_cast<const float4&>(values);
  return {{all.x, all.y, all.z, all.w}};
}

template <class V>
__device__ bool is_aligned(const void* address) {
  return reinterpret_cast<uintptr_t>(address) % alignof(V) == 0;
}

// `sum`, plus the products of the four bytes of `a` and `b`.
__device__ inline uint32_t add_byte_products(uint32_t a, uint32_t b, uint32_t sum) {
#if __CUDA_ARCH__ >= 610
  sum = __dp4a(a, b, sum);
#else
  for (int i = 0; i < 32; i += 8) sum += (a >> i & 0xff) * (b >> i & 0xff);
#endif
  return sum;
}

// `sum`, plus the products of the two halves of `halves` and two of `bytes`: the upper or lower.
template <bool kUpper>
__device__ uint32_t add_half_products(uint32_t halves, uint32_t bytes, uint32_t sum) {
#if __CUDA_ARCH__ >= 610
  return kUpper ? __dp2a_hi(halves, bytes, sum) : __dp2a_lo(halves, bytes, sum);
#else
  bytes >>= 16 * kUpper;
  return sum + (halves & 0xffff) * (bytes & 0xff) + (halves >> 16) * (bytes >> 8 & 0xff);
#endif
}

// Calls `body` with the number of channels as a std::integral_constant.
template <class Body>
__device__ void with_channels(int channels, const Body& body) {
  if (channels == 3) return body(std::integral_constant<int, 3>{});
  if (channels == 1) return body(std::integral_constant<int, 1>{});
  if (channels == 4) return body(std::integral_constant<int, 4>{});
  body(std::integral_constant<int, 2>{});
}

// Four adjacent uint8 pixels. Every `i` must be known at compile time.
template <int kChannels>
struct QuadWords {
  uint32_t words[kChannels];

  // The subnormal float that has the value's bits: the value times 2^-149.
  __device__ float subnormal(int i, int channel) const {
    const int byte = i * kChannels + channel;
    float value;
    asm("prmt.b32 %0, %1, 0, %2;" : "=f"(value) : "r"(words[byte / 4]), "r"(0x4440 + byte % 4));
    return value;
  }

  // The bytes beyond its channels hold anything.
  __device__ uint32_t pixel(int i) const {
    const int byte = i * kChannels;
    if (byte % 4 == 0) return words[byte / 4];
    return __funnelshift_r(words[byte / 4], words[lesser(byte / 4 + 1, kChannels - 1)],
                           8 * (byte % 4));
  }
};

// The quads from some byte on, read as the aligned words around them.
template <int kChannels>
class QuadsFrom {
 public:
  QuadsFrom() = default;
  __device__ explicit QuadsFrom(const uint8_t* first)
      : shift_(8 * uint32_t(reinterpret_cast<uintptr_t>(first))),
        words_(reinterpret_cast<const uint32_t*>(reinterpret_cast<uintptr_t>(first) & ~3ull)) {}

  __device__ QuadWords<kChannels> next() {
    QuadWords<kChannels> quad;
    uint32_t low = __ldg(words_);
#pragma unroll
    for (int i = 0; i < kChannels; ++i) {
      const uint32_t high = __ldg(words_ + i + 1);
      quad.words[i] = __funnelshift_r(low, high, shift_);
      low = high;
    }
    words_ += kChannels;
    return quad;
  }

 private:
  uint32_t shift_;
  const uint32_t* words_;
};

// Reads the quads of a uint8 image, by their offsets in bytes, at any alignment.
template <int kChannels>
class QuadReader {
 public:
  __device__ explicit QuadReader(const Image& image)
      : bytes_(image.bytes), size_(image.pixels() * kChannels) {}

  // Whether the whole words around the quads from `first` to `last` lie in the image.
  __device__ bool is_inside(int64_t first, int64_t last) const {
    return first >= 3 && last <= size_ - 4 * (kChannels + 1);
  }

  __device__ QuadsFrom<kChannels> inside(int64_t offset) const {
    return QuadsFrom<kChannels>(bytes_ + offset);
  }

  // Bytes beyond the image's end are zero.
  __device__ QuadWords<kChannels> at_edge(int64_t offset) const {
    QuadWords<kChannels> quad{};
#pragma unroll 1
    for (int64_t i = lesser(offset + 4 * kChannels, size_); i-- > offset;) {
#pragma unroll
      for (int j = kChannels - 1; j > 0; --j) {
        quad.words[j] = __funnelshift_l(quad.words[j - 1], quad.words[j], 8);
      }
      quad.words[0] = quad.words[0] << 8 | __ldg(bytes_ + i);
    }
    return quad;
  }

  __device__ QuadWords<kChannels> operator[](int64_t offset) const {
    return is_inside(offset, offset) ? inside(offset).next() : at_edge(offset);
  }

 private:
  const uint8_t* bytes_;
  int64_t size_;
};

}  // namespace pyrobust::image::on_cuda
