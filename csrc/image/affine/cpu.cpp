#include "core/simd.h"
#include "image/affine/affine.h"
#include "image/images/bands.h"
#include "image/images/copies.h"

namespace pyrobust::image::PYROBUST_SCHEDULE {
namespace {

template <int kTaps>
__attribute__((noinline)) void blend_pixel(const Image& image, int bytes, Spot spot,
                                           uint8_t* target) {
  const auto near = Neighbours<kTaps>::of(spot);
  for (int c = 0; c < bytes; ++c) target[c] = near.blend(image, bytes, c);
}

#if defined(__AVX2__)
// The same for pixels that are well inside the image. A vector has two columns' channels, which
// `order` picks from 8 bytes. It writes four bytes.
template <int kTaps>
PYROBUST_HD void blend_inside(const uint8_t* corner, int64_t stride, int bytes, __m256i order,
                              const Neighbours<kTaps>& near, uint8_t* target) {
  simd::Vec<float, 4> columns[kTaps];
  for (int i = 0; i < kTaps; i += 2) {
    simd::Vec<float> values[kTaps];
    for (int k = 0; k < kTaps; ++k) {
      int64_t pair;
      std::memcpy(&pair, corner + k * stride + i * bytes, sizeof pair);
      values[k] = _mm256_cvtepi32_ps(_mm256_shuffle_epi8(_mm256_set1_epi64x(pair), order));
    }
    const __m256 both = between(values, near.down);
    columns[i] = _mm256_castps256_ps128(both), columns[i + 1] = _mm256_extractf128_ps(both, 1);
  }
  const __m128i levels = _mm_cvttps_epi32(between(columns, near.across));
  const __m128i words = _mm_packs_epi32(levels, levels);
  const int word = _mm_cvtsi128_si32(_mm_packus_epi16(words, words));
  std::memcpy(target, &word, sizeof word);
}
#endif

// Like pick_row, it may write three bytes beyond the last pixel.
template <int kTaps>
void blend_row(const Image image, int bytes, Spot spot, Spot step, int count, uint8_t* target) {
#if defined(__AVX2__)
  using Ints = simd::Vec<int32_t>;
  const auto order =
      __m256i((Ints{0, 1, 2, 3, 0, 1, 2, 3} + Ints{0, 0, 0, 0, 1, 1, 1, 1} * bytes) | ~0xff);
  const int64_t stride = int64_t{image.width} * bytes;
  // How many corners there are whose loads stay within their rows.
  const unsigned columns = greater(image.width - kTaps + 3 - int(divide_up(8, bytes)), 0);
  const unsigned rows = greater(image.height - kTaps + 1, 0);
#endif
  for (int i = 0; i < count; ++i, spot.x += step.x, spot.y += step.y, target += bytes) {
#if defined(__AVX2__)
    const auto near = Neighbours<kTaps>::of(spot);
    if (unsigned(near.left) < columns && unsigned(near.top) < rows) {
      const uint8_t* corner = image.bytes + near.top * stride + near.left * bytes;
      blend_inside(corner, stride, bytes, order, near, target);
      continue;
    }
#endif
    blend_pixel<kTaps>(image, bytes, spot, target);
  }
}

void pick_row(const Image image, int bytes, Spot spot, Spot step, int count, uint8_t* target) {
  const uint8_t* last = image.bytes + (image.pixels() - 1) * bytes;
  const auto copy = [&](int size) __attribute__((always_inline)) {
    for (int i = 0; i < count; ++i, spot.x += step.x, spot.y += step.y, target += size) {
      const uint8_t* source = spot.pixel(image, size);
      if (size == 3 && source != last) {
        std::memcpy(target, source, 4);
      } else {
        std::memcpy(target, source, size);
      }
    }
  };
  if (bytes == 1) return copy(1);
  if (bytes == 3) return copy(3);
  if (bytes == 4) return copy(4);
  copy(bytes);
}

void write_band(const AffineJob& job, int64_t b, const Canvas& canvas, int top, int bottom) {
  const Image image = job.images[b];
  const AffineMap map = job.maps[b];
  const int bytes = job.images.pixel_bytes, length = canvas.width * bytes;
  const auto write = map.filter == Filter::nearest    ? pick_row
                     : map.filter == Filter::bilinear ? blend_row<2>
                                                      : blend_row<4>;
  Scratch scratch;
  uint8_t *background = take<uint8_t>(scratch, 2 * length + 3), *shown = background + length;
  repeat_pixel(job.fill.of, bytes, canvas.width, background);
  for (int y = top; y < bottom; ++y) {
    // A line meets a rectangle in one stretch.
    int begin = 0, end = canvas.width;
    while (begin < end && !map.at(begin, y).is_on(image)) ++begin;
    while (begin < end && !map.at(end - 1, y).is_on(image)) --end;
    write(image, bytes, map.at(begin, y), map.across, end - begin, shown);
    uint8_t* target = canvas.bytes + int64_t{y} * length;
    std::memcpy(target, background, length);
    std::memcpy(target + begin * bytes, shown, (end - begin) * bytes);
  }
}

}  // namespace

void run(Call& call, const AffineJob& job) {
  for_each_band(call, job.canvases, [&](int64_t b, const Canvas& canvas, int top, int bottom) {
    write_band(job, b, canvas, top, bottom);
  });
}

}  // namespace pyrobust::image::PYROBUST_SCHEDULE
