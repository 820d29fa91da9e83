// The results of an op that gives each image a size of its own.
#pragma once

#include "image/images/images.h"

namespace pyrobust::image {

struct Canvas {
  uint8_t* bytes;
  int height, width;
};

// Readable on the op's device.
struct Canvases {
  const Canvas* list;  // or null: all are like `first`, and `stride` bytes apart
  Canvas first;
  int64_t stride, count;
  Size largest;

  PYROBUST_HD Canvas operator[](int64_t b) const {
    return list ? list[b] : Canvas{first.bytes + b * stride, first.height, first.width};
  }
  PYROBUST_HD int64_t most_pixels() const { return int64_t{largest.height} * largest.width; }
};

// With the batch's dtype and channels. Results of one size are the output "images", and others are
// "images[0]", "images[1]" and so on. `outputs` receives their addresses.
Canvases canvases_of(Call& call, const Batch& batch, const std::vector<Size>& sizes,
                     std::vector<uint8_t*>* outputs = nullptr);
// Each as large as its image.
Canvases canvases_like(Call& call, const Batch& batch, std::vector<uint8_t*>* outputs = nullptr);

// The values of a table on the host, which must be finite and have this shape. -1 is any length.
const double* checked_table(const char* name, const Array& table, const Shape& shape);
// A value of such a table as an int, if it is from `low` to `high`.
int checked_whole(const char* name, double value, int low, int high);
Size checked_size(const double* height_and_width);

// A copy of `values` that the op's device can read for as long as the call lives.
template <class T>
const T* kept(Call& call, const std::vector<T>& values) {
  const int64_t count = static_cast<int64_t>(values.size());
  if (call.on_gpu()) return count ? call.resident(values.data(), count) : nullptr;
  T* copy = call.workspace<T>(count);
  for (int64_t i = 0; i < count; ++i) copy[i] = values[i];
  return copy;
}

}  // namespace pyrobust::image
