// A row is taken as plain values, four to a word, and a thread has eight rows of one word. It sums
// down the columns into shared memory, where a column's eight sums are one 16-byte entry. So a
// step along the row is one aligned load, whatever the number of channels.
#include "image/gaussian_blur/gaussian_blur.h"
#include "image/images/tiles.h"
#include "image/images/words_cuda.h"

namespace pyrobust::image::on_cuda {
namespace {

constexpr int kRows = 8;  // of a thread
constexpr int kThreadsAcross = 64, kThreadsDown = 4, kHeight = kThreadsDown * kRows;

using Words = Four<uint32_t>;

// A tile's width in words: its own, and those that it needs on each side.
struct Widths {
  int own, margin;

  PYROBUST_HD int staged() const { return own + 2 * margin; }
};

// The steps of four source rows that make a thread's rows.
PYROBUST_HD constexpr int steps_down(int radius) { return (kRows + 2 * radius + 3) / 4; }

// Weights as bytes. A centre of 256, which leaves nothing for the others, is 128 twice.
struct Kernel {
  const uint16_t* weights;
  int radius;

  __device__ int repeats() const { return weights[0] == 256 ? 2 : 1; }

  __device__ uint32_t operator[](int tap) const {
    const int distance = abs(tap - radius);
    const uint32_t weight = distance <= radius ? weights[distance] : 0;
    return weight == 256 ? 128 : weight;
  }
};

// What a block works out once.
struct Tables {
  Four<int> rows[steps_down(kLargestRadius) + (kHeight - kRows) / 4];  // of the source
  Words down[steps_down(kLargestRadius) + 1];  // word i has the weights of taps i - 7 to i - 4
  Four<int> entries[2 * kLargestRadius + 1];   // that a tap reads, for each value of a word
  uint32_t across[2 * kLargestRadius + 1];     // a tap's weight, in the first and the last byte
};

// Reads the four values from `first` on, in any row, mirrored at the sides.
class WordReader {
 public:
  __device__ WordReader(const Image& image, int channels, int first)
      : bytes_(image.bytes), stride_(image.width * channels) {
    is_whole_ =
        first >= 0 && first + 4 <= int(stride_) && stride_ % 4 == 0 && is_aligned<uint32_t>(bytes_);
    if (is_whole_) {
      bytes_ += first;
      return;
    }
    constexpr int kAhead = 2 * kLargestRadius;  // pixels, so that nothing negative is divided
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const unsigned value = first + i + kAhead * channels;
      offsets_[i] =
          reflected(int(value / channels) - kAhead, image.width) * channels + value % channels;
    }
  }

  // A word for each of the four columns, with a byte from each row.
  __device__ Words columns(const Four<int> rows) const {
    Words in;
    if (is_whole_) {
#pragma unroll
      for (int j = 0; j < 4; ++j)
        in.of[j] = __ldg(reinterpret_cast<const uint32_t*>(row(rows.of[j])));
      const uint32_t a = __byte_perm(in.of[0], in.of[1], 0x5140);
      const uint32_t b = __byte_perm(in.of[2], in.of[3], 0x5140);
      const uint32_t c = __byte_perm(in.of[0], in.of[1], 0x7362);
      const uint32_t d = __byte_perm(in.of[2], in.of[3], 0x7362);
      return {{__byte_perm(a, b, 0x5410), __byte_perm(a, b, 0x7632), __byte_perm(c, d, 0x5410),
               __byte_perm(c, d, 0x7632)}};
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      in.of[i] = 0;
#pragma unroll
      for (int j = 0; j < 4; ++j)
        in.of[i] += uint32_t{__ldg(row(rows.of[j]) + offsets_[i])} << 8 * j;
    }
    return in;
  }

 private:
  __device__ const uint8_t* row(uint32_t y) const { return bytes_ + uint64_t{y} * stride_; }

  const uint8_t* bytes_;
  uint32_t stride_, offsets_[4];
  bool is_whole_;
};

// Writes an entry for each value of the word, `spacing` apart. That keeps a warp's entries
// adjacent.
__device__ void sum_down(const WordReader& source, const Four<int>* rows, const Words* weights,
                         const Kernel& kernel, Words* entries, int spacing) {
  uint32_t sums[4][kRows] = {};
#pragma unroll 1
  for (int left = kernel.repeats(); left > 0; --left) {
#pragma unroll 1
    for (int step = 0; step < steps_down(kernel.radius); ++step) {
      const Words columns = source.columns(rows[step]);
      const Words taps[] = {weights[step + 1], weights[step]};
#pragma unroll
      for (int i = 0; i < 4 * kRows; ++i) {
        uint32_t& sum = sums[i % 4][i / 4];
        sum = add_byte_products(columns.of[i % 4], taps[i / 16].of[3 - i / 4 % 4], sum);
      }
    }
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    Words entry;
#pragma unroll
    for (int j = 0; j < 4; ++j)
      entry.of[j] = __byte_perm(sums[i][2 * j], sums[i][2 * j + 1], 0x5410);
    entries[i * spacing] = entry;
  }
}

__device__ void sum_across(const Words* entries, const Tables& tables, const Kernel& kernel,
                           uint32_t (&words)[kRows]) {
  uint32_t sums[4][kRows];
#pragma unroll
  for (int i = 0; i < 4 * kRows; ++i) sums[i % 4][i / 4] = 1 << 15;
#pragma unroll 1
  for (int left = kernel.repeats(); left > 0; --left) {
#pragma unroll 1
    for (int tap = 0; tap <= 2 * kernel.radius; ++tap) {
      const Four<int> offsets = tables.entries[tap];
      const uint32_t weight = tables.across[tap];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const Words entry = entries[offsets.of[i]];
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          sums[i][2 * j] = add_half_products<false>(entry.of[j], weight, sums[i][2 * j]);
          sums[i][2 * j + 1] = add_half_products<true>(entry.of[j], weight, sums[i][2 * j + 1]);
        }
      }
    }
  }
#pragma unroll
  for (int j = 0; j < kRows; ++j) {
    words[j] = __byte_perm(__byte_perm(sums[0][j], sums[1][j], 0x62),
                           __byte_perm(sums[2][j], sums[3][j], 0x62), 0x5410);
  }
}

__device__ void store_rows(const uint32_t (&words)[kRows], int rows, int values, int stride,
                           uint8_t* target) {
  if (rows >= kRows && stride % 4 == 0 && is_aligned<uint32_t>(target)) {
#pragma unroll
    for (int j = 0; j < kRows; ++j) *reinterpret_cast<uint32_t*>(target + j * stride) = words[j];
    return;
  }
#pragma unroll 1
  for (int i = 0; i < lesser(values, 4); ++i) {
#pragma unroll
    for (int j = 0; j < kRows; ++j) {
      if (j < rows) target[j * stride + i] = uint8_t(words[j] >> 8 * i);
    }
  }
}

__global__ void __launch_bounds__(kThreadsAcross* kThreadsDown)
    blur_tile(const BlurJob job, const Widths widths, unsigned across, unsigned down) {
  PYROBUST_SHARED(Tables, tables, 1);
  const int b = blockIdx.x / across / down, top = blockIdx.x / across % down * kHeight;
  const int left = blockIdx.x % across * widths.own, thread = threadIdx.x;
  const Image image = job.images[b];
  const int channels = job.images.channels, stride = image.width * channels;
  const int staged = widths.staged();
  const Kernel kernel_x{job.weights_x(b), job.radius_x}, kernel_y{job.weights_y(b), job.radius_y};

  const int words_down = 4 * (steps_down(job.radius_y) + 1);
  if (thread < words_down + kHeight - kRows - 4) {
    tables->rows[thread / 4].of[thread % 4] = reflected(top + thread - job.radius_y, image.height);
  }
  if (const int i = blockDim.x - 1 - thread; i < words_down) {
    uint32_t weights = 0;
    for (int j = 0; j < 4; ++j) weights |= kernel_y[i + j - (kRows - 1)] << 8 * j;
    tables->down[i / 4].of[i % 4] = weights;
  }
  if (const int tap = thread ^ 128; tap <= 2 * job.radius_x) {
    const unsigned value = 4 * widths.margin + (tap - job.radius_x) * channels;
    for (int i = 0; i < 4; ++i)
      tables->entries[tap].of[i] = (value + i) % 4 * staged + (value + i) / 4;
    tables->across[tap] = kernel_x[tap] * 0x01000001;
  }
  __syncthreads();

  const int column = threadIdx.x % kThreadsAcross, group = threadIdx.x / kThreadsAcross;
  const int y = top + group * kRows;
  const int own = y < image.height ? lesser(widths.own, (stride + 3) / 4 - left) : -staged;
  Words* entries = gpu::dynamic_shared<Words>() + 4 * staged * group;
#pragma unroll 1
  for (int i = column; i < own + 2 * widths.margin; i += kThreadsAcross) {
    sum_down(WordReader(image, channels, 4 * (left + i - widths.margin)),
             tables->rows + group * (kRows / 4), tables->down, kernel_y, entries + i, staged);
  }
  __syncthreads();

  if (column >= own) return;
  uint32_t words[kRows];
  sum_across(entries + column, *tables, kernel_x, words);
  const int value = 4 * (left + column);
  store_rows(words, image.height - y, stride - value, stride,
             job.output + (int64_t{b} * image.height + y) * stride + value);
}

}  // namespace

void run(Call& call, const BlurJob& job) {
  const Image image = job.images.first;
  const int margin = tiles_along(job.radius_x * job.images.channels, 4);
  // If it can be, the margins and the tile together are one word for each thread.
  const Widths widths{greater(kThreadsAcross - 2 * margin, kThreadsAcross / 2), margin};
  const int across = tiles_along(image.width * job.images.channels, 4 * widths.own);
  const int down = tiles_along(image.height, kHeight);
  const int64_t shared_bytes = kThreadsDown * 4 * widths.staged() * sizeof(Words);
  gpu::launch(call, blur_tile,
              {job.count * across * down, kThreadsAcross * kThreadsDown, shared_bytes}, job, widths,
              across, down);
}

}  // namespace pyrobust::image::on_cuda
