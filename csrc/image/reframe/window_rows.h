// For CPU schedules: the rows that a window shows.
#pragma once

#include "image/images/bands.h"
#include "image/images/copies.h"
#include "image/reframe/reframe.h"

namespace pyrobust::image::PYROBUST_SCHEDULE {

class WindowRows {
 public:
  WindowRows(Scratch& scratch, const Image& image, const Window2d& window, int width, int bytes,
             const PixelBytes& fill)
      : image_(image),
        window_(window),
        width_(width),
        bytes_(bytes),
        offsets_(take<int32_t>(scratch, width)),
        background_(take<uint8_t>(scratch, int64_t{width} * bytes)) {
    const Span x = window.x;
    begin_ = clamp(x.step > 0 ? x.low - x.start : x.start - x.high + 1, 0, width);
    end_ = clamp(x.step > 0 ? x.high - x.start : x.start - x.low + 1, begin_, width);
    for (int i = 0; i < width; ++i) offsets_[i] = x.source(i, window.border) * bytes;
    repeat_pixel(fill.of, bytes, width, background_);
  }

  // The output's row y. It is written to `spare`, unless it lies somewhere already.
  const uint8_t* row(int y, uint8_t* spare) const {
    const int shown = window_.y.source(y, window_.border);
    if (shown < 0) return background_;
    const uint8_t* source = image_.bytes + int64_t{shown} * image_.width * bytes_;
    const bool forwards = window_.x.step > 0, constant = window_.border == Border::constant;
    if (forwards && end_ - begin_ == width_) return source + offsets_[0];
    const int edges[] = {0, begin_, end_, width_};
#pragma GCC unroll 1
    for (int part = 0; part < 3; ++part) {
      const int first = edges[part], count = edges[part + 1] - first;
      if (count == 0) continue;
      uint8_t* target = spare + first * bytes_;
      if (part == 1 ? forwards : constant) {
        std::memcpy(target, part == 1 ? source + offsets_[first] : background_, count * bytes_);
      } else {
        pick_pixels(source, offsets_ + first, count, bytes_, shown + 1 < image_.height, target);
      }
    }
    return spare;
  }

 private:
  const Image image_;
  const Window2d window_;
  const int width_, bytes_;
  int begin_, end_;  // the columns that are not border
  int32_t* offsets_;
  uint8_t* background_;
};

}  // namespace pyrobust::image::PYROBUST_SCHEDULE
