// The images of one call: one image, a batch, or a list of mixed sizes.
#pragma once

#include "core/dispatch.h"

namespace pyrobust::image {

constexpr int kMostChannels = 4;
constexpr int kLongestSide = 1 << 16;

struct Image {
  const uint8_t* bytes;
  int height, width;

  PYROBUST_HD int64_t pixels() const { return int64_t{height} * width; }
};

// Readable on the op's device.
struct Images {
  const Image* list;  // or null: all are like `first`, and `stride` bytes apart
  Image first;
  int64_t stride;
  int channels, pixel_bytes;
  DType dtype;

  PYROBUST_HD Image operator[](int64_t b) const {
    return list ? list[b] : Image{first.bytes + b * stride, first.height, first.width};
  }
};

// One value for each channel.
struct Color {
  float of[kMostChannels];
};

// An argument with a row of numbers for each image, or one for all. Readable on the op's device.
struct PerImage {
  const double* values = nullptr;  // null if the argument was not given
  int64_t stride = 0;

  PYROBUST_HD const double* operator[](int64_t b) const { return values + b * stride; }
};

struct Size {
  int height, width;
};

// What the host knows of the images. Python passes them as `arrays`, and says if that was a list.
class Batch {
 public:
  // Colour or grey images: (H, W), (H, W, C) or (B, H, W, C).
  static Batch of_images(Call& call, const std::vector<Array>& arrays, bool is_list);
  // Depth or masks, (H, W) or (B, H, W), each as large as its image of `images`. A single
  // image may have many, such as a mask for each object.
  static Batch of_planes(Call& call, const char* name, const std::vector<Array>& arrays,
                         bool is_list, const Batch& images);

  // Lets one image stand for `count`, such as one for each box.
  void repeat(int64_t count);
  // Of a result like the images, but of another size.
  Shape shape(Size size) const;
  // `item`, led by the count if the images are batched.
  Shape batched_shape(Shape item) const;
  Size size(int64_t b) const { return sizes_[sizes_.size() == 1 ? 0 : b]; }
  Size largest() const;
  void require_uint8() const;
  void require_rgb() const;

  Images images{};
  int64_t count = 0;
  bool batched = false;

 private:
  Batch(Call& call, const char* name, const std::vector<Array>& arrays, bool is_list, bool stacked);

  std::vector<Size> sizes_;
  bool has_channel_axis_ = false;
};

Size checked_size(int64_t height, int64_t width);

// `values` is one number, or one for each channel.
void expect_per_channel(const char* name, const Array& values, int channels);
Color checked_color(Call& call, const char* name, const OptionalArray& values, int channels,
                    float absent);

// What is wrong with one finite row of an argument, or null.
using RowFault = const char* (*)(const double* row);

// Checks that `values` is one row of shape `row`, or one for each image, and makes it resident.
PerImage checked_rows(Call& call, const char* name, const OptionalArray& values, const Shape& row,
                      const Batch& batch, RowFault fault);

}  // namespace pyrobust::image
