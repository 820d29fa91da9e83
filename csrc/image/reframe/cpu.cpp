#include "image/reframe/window_rows.h"

namespace pyrobust::image::PYROBUST_SCHEDULE {

void run(Call& call, const ReframeJob& job) {
  for_each_band(call, job.canvases, [&](int64_t b, const Canvas& canvas, int top, int bottom) {
    const int bytes = job.images.pixel_bytes;
    Scratch scratch;
    const WindowRows rows(scratch, job.images[b], job.windows[b], canvas.width, bytes, job.fill);
    for (int y = top; y < bottom; ++y) {
      uint8_t* target = canvas.bytes + int64_t{y} * canvas.width * bytes;
      const uint8_t* row = rows.row(y, target);
      if (row != target) std::memcpy(target, row, canvas.width * bytes);
    }
  });
}

}  // namespace pyrobust::image::PYROBUST_SCHEDULE
