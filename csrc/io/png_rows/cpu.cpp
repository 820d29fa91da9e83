// A vector holds one pixel from each row of a band, and each row runs a pixel behind the one above.
// So a step finds its left, upper and upper left neighbours in the two steps before it.
#include <algorithm>
#include <vector>

#include "core/simd.h"
#include "io/png_rows/png_rows.h"

namespace pyrobust::io::PYROBUST_SCHEDULE {
namespace {

// A shuffle that is wider than the registers would be done a byte at a time.
#if defined(__AVX2__)
constexpr int kRows = 8;
#else
constexpr int kRows = 4;
#endif
constexpr int kMargin = 64;  // beside each row: for the lag, and for whole vectors
constexpr std::make_integer_sequence<int, kRows> kEachRow;
constexpr std::make_integer_sequence<int, 4 * kRows> kEachByte;

using Bytes = simd::Vec<uint8_t, 4 * kRows>;
using Pixels = simd::Vec<uint32_t, kRows>;
using simd::max, simd::min, simd::shuffle;

// Four pixels of a row, and in a wide vector four more that lie `apart`. Each gets a lane.
template <int kSize, int... k>
Pixels load_pixels(const uint8_t* source, [[maybe_unused]] int64_t apart,
                   std::integer_sequence<int, k...>) {
#if defined(__AVX2__)
  const Bytes packed =
      Bytes(simd::load_halves((const float*)source, (const float*)(source + apart)));
#else
  const Bytes packed = simd::load<uint8_t, 16>(source);
#endif
  return Pixels(shuffle<(k / 16 * 16 + k % 16 / 4 * kSize + k % 4)...>(packed, packed));
}

template <int kSize, int... k>
void store_pixels(uint8_t* target, [[maybe_unused]] int64_t apart, Pixels pixels,
                  std::integer_sequence<int, k...>) {
  const Bytes wide = Bytes(pixels);
  const Bytes packed =
      shuffle<(k / 16 * 16 + (k % 16 / kSize * 4 + k % 16 % kSize) % 16)...>(wide, wide);
#if defined(__AVX2__)
  simd::store_halves((float*)target, (float*)(target + apart), simd::Vec<float>(packed));
#else
  simd::store(target, packed);
#endif
}

// Each group of four lanes by itself.
template <int... k>
inline void transpose(Pixels (&v)[4], std::integer_sequence<int, k...>) {
  for (int round = 0; round < 2; ++round) {
    const Pixels a = v[0], b = v[1], c = v[2], d = v[3];
    v[0] = shuffle<(k / 4 * 4 + k % 4 / 2 + k % 2 * kRows)...>(a, c);
    v[1] = shuffle<(k / 4 * 4 + k % 4 / 2 + k % 2 * kRows + 2)...>(a, c);
    v[2] = shuffle<(k / 4 * 4 + k % 4 / 2 + k % 2 * kRows)...>(b, d);
    v[3] = shuffle<(k / 4 * 4 + k % 4 / 2 + k % 2 * kRows + 2)...>(b, d);
  }
}

// Each row gets the pixel of the row above, and the first gets the one at `first`.
template <int... k>
inline Bytes moved_down(Bytes pixels, const uint8_t* first, std::integer_sequence<int, k...>) {
  uint32_t value;
  std::memcpy(&value, first, sizeof value);
  return Bytes(shuffle<(kRows - 1 + k)...>(Pixels{} + value, Pixels(pixels)));
}

// Whichever of the three is nearest to left + above - corner, with no value wider than a byte.
inline Bytes paeth(Bytes left, Bytes above, Bytes corner) {
  const Bytes low = min(left, above), high = max(left, above);
  const Bytes down = max(corner, low) - low, up = high - min(corner, high);
  const Bytes nearer = min(down, up), apart = max(down, up) - nearer;
  return nearer <= apart ? (up == nearer ? low : high) : corner;
}

// Every row has a margin, and the sources' margins are zeros.
struct Band {
  int64_t bytes, stride;
  uint8_t *sources, *targets, *previous;
};

enum class Mix { along_rows, only_paeth, any };

// With a neighbour taken as zero, Paeth's filter is each of the others but the mean.
template <int kSize, Mix kMix>
void unfilter_band(Band band, Pixels filters) {
  const Bytes is_mean = Bytes(filters == +kFromMean), is_paeth = Bytes(filters == +kPaeth);
  const Bytes uses_left = Bytes(filters == +kFromLeft) | is_paeth;
  const Bytes uses_above = Bytes(filters == +kFromAbove) | is_paeth;
  const int64_t lagging = band.stride - kSize;
  Bytes left{}, corner{};
  for (int64_t at = 0; at < band.bytes + (kRows - 1) * kSize; at += 4 * kSize) {
    Pixels v[4];
    for (int row = 0; row < 4; ++row) {
      v[row] = load_pixels<kSize>(band.sources + row * lagging + at, 4 * lagging, kEachByte);
    }
    transpose(v, kEachRow);
#pragma GCC unroll 4
    for (int step = 0; step < 4; ++step) {
      const Bytes above = moved_down(left, band.previous + at + step * kSize, kEachRow);
      if constexpr (kMix == Mix::along_rows) {
        left = Bytes(v[step]) + (left & uses_left);
      } else if constexpr (kMix == Mix::only_paeth) {
        left = Bytes(v[step]) + paeth(left, above, corner);
      } else {
        const Bytes mean = (left & above) + ((left ^ above) >> 1);
        left = Bytes(v[step]) + (mean & is_mean) +
               paeth(left & uses_left, above & uses_above, corner & is_paeth);
      }
      v[step] = Pixels(left), corner = above;
    }
    transpose(v, kEachRow);
    for (int row = 0; row < 4; ++row) {
      store_pixels<kSize>(band.targets + row * lagging + at, 4 * lagging, v[row], kEachByte);
    }
  }
}

void hand_over(const PngRows& job, int64_t y, const uint8_t* row) {
  if (y < job.top) return;
  const int64_t bytes = job.end - job.begin;
  const uint8_t* __restrict source = row + job.begin;
  uint8_t* __restrict target = job.pixels + (y - job.top) * bytes;
  if (!job.is_16_bit) return void(std::memcpy(target, source, bytes));
  for (int64_t i = 0; i < bytes; i += 2) {
    const uint16_t value = source[i] << 8 | source[i + 1];
    std::memcpy(target + i, &value, sizeof value);
  }
}

void add_row(uint8_t* __restrict sums, const uint8_t* __restrict row, int64_t bytes) {
  for (int64_t i = 0; i < bytes; ++i) sums[i] += row[i];
}

template <int kSize>
void unfilter_all(const PngRows& job) {
  const int64_t bytes = job.end, stride = bytes + kMargin;
  std::vector<uint8_t> memory(kMargin + (2 * kRows + 1) * stride);
  uint8_t* const first = memory.data() + kMargin;
  const Band band{bytes, stride, first, first + kRows * stride, first + 2 * kRows * stride};
  for (int64_t y = 0; y < job.count;) {
    const uint8_t* row = job.rows + y * job.stride;
    if (row[0] == kNoFilter || row[0] == kFromAbove) {  // no pixel waits for its neighbour
      if (row[0] == kNoFilter) {
        std::memcpy(band.previous, row + 1, bytes);
      } else {
        add_row(band.previous, row + 1, bytes);
      }
      hand_over(job, y++, band.previous);
      continue;
    }
    const int count = std::min<int64_t>(kRows, job.count - y);
    Pixels filters{};
    uint8_t lowest = kPaeth, highest = kNoFilter;
    for (int i = 0; i < count; ++i, row += job.stride) {
      filters[i] = row[0];
      lowest = std::min(lowest, row[0]), highest = std::max(highest, row[0]);
      std::memcpy(band.sources + i * stride, row + 1, bytes);
    }
    if (highest <= kFromLeft) {
      unfilter_band<kSize, Mix::along_rows>(band, filters);
    } else if (lowest == kPaeth) {
      unfilter_band<kSize, Mix::only_paeth>(band, filters);
    } else {
      unfilter_band<kSize, Mix::any>(band, filters);
    }
    for (int i = 0; i < count; ++i) hand_over(job, y++, band.targets + i * stride);
    std::memcpy(band.previous, band.targets + (count - 1) * stride, bytes);
  }
}

}  // namespace

void unfilter(const PngRows& job) {
  constexpr void (*kBySize[])(const PngRows&) = {unfilter_all<1>, unfilter_all<2>, unfilter_all<3>,
                                                 unfilter_all<4>};
  kBySize[job.pixel_bytes - 1](job);
}

}  // namespace pyrobust::io::PYROBUST_SCHEDULE
