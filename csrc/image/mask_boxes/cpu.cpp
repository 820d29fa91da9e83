#include "image/masks/cpu.h"

#include "core/parallel.h"
#include "image/mask_boxes/mask_boxes.h"

namespace pyrobust::image::PYROBUST_SCHEDULE {
namespace {

// Between the first and last rows, only what lies outside the extent so far is read.
MaskExtent extent_of(const uint8_t* mask, int height, int width) {
  const UsedRows rows = UsedRows::of(mask, height, width);
  int64_t before = width, after = width;
  for (int y = rows.top; y < rows.bottom && before + after > 0; ++y) {
    const uint8_t* row = mask + int64_t{y} * width;
    before = leading_zeros(row, before);
    after = trailing_zeros(row + width - after, after);
  }
  return {int(before), rows.top, int(width - after) - 1, rows.bottom - 1};
}

}  // namespace

void run(Call& call, const MaskBoxesJob& job) {
  const Masks& masks = job.masks;
  parallel_for(call, masks.count, divide_up(1 << 20, masks.pixels()), [&](int64_t b, int64_t end) {
    for (; b < end; ++b) extent_of(masks[b], masks.height, masks.width).write(job.boxes + 4 * b);
  });
}

}  // namespace pyrobust::image::PYROBUST_SCHEDULE
