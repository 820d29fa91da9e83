// The CPU schedule of resizes with "nearest".
#include "image/images/copies.h"
#include "image/pick/shuffles.h"
#include "image/resample/resample.h"
#include "image/resample/tables.h"

namespace pyrobust::image::PYROBUST_SCHEDULE {
namespace {

void pick_band(const PickJob& job, int64_t b, int top, int bottom) {
  const Image image = job.images[b];
  const Placement at = job.framing.place(b, image);
  const Size size = job.framing.size;
  const int bytes = job.images.pixel_bytes, left = at.x.begin(size.width),
            right = at.x.end(size.width);
  const int64_t row_bytes = int64_t{size.width} * bytes;

  Scratch scratch;
  int32_t* offsets = take<int32_t>(scratch, size.width);
  int inside = right, outside = left;  // the columns [inside, outside) are on the image
  find_nearest(at.x, left, right, [&](int x, int column) {
    offsets[x] = column * bytes;
    if (column >= 0) inside = lesser(inside, x), outside = greater(outside, x + 1);
  });
  constexpr int kBackground = -2;
  int32_t* rows = take<int32_t>(scratch, bottom - top);
  for (int y = top; y < bottom; ++y) rows[y - top] = kBackground;
  find_nearest(at.y, greater(top, at.y.begin(size.height)), lesser(bottom, at.y.end(size.height)),
               [&](int y, int row) { rows[y - top] = row; });

  uint8_t* background = take<uint8_t>(scratch, row_bytes);
  repeat_pixel(job.background.of, bytes, size.width, background);
#if defined(__AVX2__)
  const Shuffles shuffles(scratch, offsets + inside, greater(outside - inside, 0), bytes);
#endif

  const int64_t stride = int64_t{image.width} * bytes;
  for (int y = top; y < bottom; ++y) {
    uint8_t* target = job.output + (b * size.height + y) * row_bytes;
    const int row = rows[y - top];
    if (row == kBackground || (y > top && row == rows[y - top - 1])) {
      std::memcpy(target, row == kBackground ? background : target - row_bytes, row_bytes);
      continue;
    }
    if (row < 0 || outside - inside < size.width) {
      std::memcpy(target, background, row_bytes);
      std::memset(target + left * bytes, 0, (right - left) * bytes);
    }
    if (row < 0 || inside >= outside) continue;
    const uint8_t* source = image.bytes + row * stride;
    const int64_t slack = (image.height - 1 - row) * stride;
    target += inside * bytes;
#if defined(__AVX2__)
    if (shuffles.is_usable() && slack >= Shuffles::kOverread) {
      shuffles.pick(source, target);
      continue;
    }
#endif
    pick_pixels(source, offsets + inside, outside - inside, bytes, slack > 0, target);
  }
}

}  // namespace

void run(Call& call, const PickJob& job) {
  const Size size = job.framing.size;
  for_each_band(call, job.count, size.height, int64_t{size.height} * size.width / 2,
                [&](int64_t b, int top, int bottom) { pick_band(job, b, top, bottom); });
}

}  // namespace pyrobust::image::PYROBUST_SCHEDULE
