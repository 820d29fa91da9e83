#pragma once

#include "image/resample/tables.h"

namespace pyrobust::image::PYROBUST_SCHEDULE {

// The source's rows, cut to the columns that have taps. The sums may read beyond a row's end.
class SourceRows {
 public:
  SourceRows(Scratch& scratch, const Images& images, const Image& image, const TapTable& columns)
      : length((columns.source_end - columns.source_begin) * images.channels),
        padded_length(length + columns.taps * images.channels + 32),
        start_(image.bytes + columns.source_begin * images.pixel_bytes),
        stride_(int64_t{image.width} * images.pixel_bytes),
        last_(image.height - 1) {
    const int value_bytes = images.pixel_bytes / images.channels;
    const int64_t reach = int64_t{padded_length} * value_bytes;
    const int64_t left = image.bytes + image.height * stride_ - start_;
    // The rows whose reach passes the image's end are read from a copy.
    first_copied_ = left < reach ? 0 : static_cast<int>((left - reach) / stride_) + 1;
    const int64_t copied = greater<int64_t>(left - first_copied_ * stride_, 0);
    uint8_t* copy = take<uint8_t>(scratch, copied + reach);
    std::memcpy(copy, start_ + left - copied, copied);
    std::memset(copy + copied, 0, reach);
    copy_ = copy;
  }

  // A row below the image stands for the last.
  const uint8_t* operator[](int y) const {
    y = lesser(y, last_);
    return y < first_copied_ ? start_ + y * stride_ : copy_ + (y - first_copied_) * stride_;
  }

  int64_t stride() const { return stride_; }

  const int length, padded_length;  // in values

 private:
  const uint8_t *start_, *copy_;
  int64_t stride_;
  int last_, first_copied_;
};

}  // namespace pyrobust::image::PYROBUST_SCHEDULE
