#include "image/images/images.h"

#include <algorithm>
#include <cmath>

namespace pyrobust::image {
namespace {

std::string item_name(const char* name, bool indexed, int64_t index) {
  return indexed ? text(name, "[", index, "]") : name;
}

void check_image_shape(const Array& array, bool is_list, int64_t index) {
  const int ndim = array.ndim();
  const bool known_rank = ndim == 2 || ndim == 3 || (ndim == 4 && !is_list);
  if (known_rank && (ndim == 2 || array.dim(-1) <= kMostChannels)) return;
  const char* hint = "";
  if (known_rank && array.dim(-3) <= kMostChannels) {
    hint = ". Is it channels-first? Move the channels to the end.";
  } else if (ndim == 3 && !is_list) {
    hint = ". A batch of grey images needs a last axis of 1.";
  }
  throw ShapeError(item_name("images", is_list, index), " must have shape (H, W), (H, W, C)",
                   is_list ? "" : " or (B, H, W, C)", " with C from 1 to 4, got ",
                   describe(array.shape), hint);
}

std::string row_text(const double* row, int64_t count) {
  std::string values;
  for (int64_t i = 0; i < count; ++i) values += text(i ? ", " : "", row[i]);
  return count == 1 ? values : text("(", values, ")");
}

}  // namespace

Batch::Batch(Call& call, const char* name, const std::vector<Array>& arrays, bool is_list,
             bool stacked) {
  const Array& first = arrays.at(0);
  const int row_axis = stacked ? 1 : 0;
  const auto channels_of = [&](const Array& each) {
    return each.ndim() > row_axis + 2 ? each.dim(-1) : 1;
  };
  std::vector<Image> list;
  for (const Array& array : arrays) {
    const auto who = [&] { return item_name(name, is_list, list.size()); };
    const int64_t height = array.dim(row_axis), width = array.dim(row_axis + 1);
    if (height == 0 || width == 0 || channels_of(array) == 0) {
      throw ShapeError(who(), " is zero-sized: its shape is ", describe(array.shape));
    }
    if (greater(height, width) > kLongestSide) {
      throw ShapeError(who(), " has a side over ", kLongestSide, ": ", describe(array.shape));
    }
    if (channels_of(array) != channels_of(first)) {
      throw ShapeError(who(), " has other channels than ", name, "[0]: its shape is ",
                       describe(array.shape), ", against ", describe(first.shape));
    }
    if (array.dtype != first.dtype) {
      throw TypeError(who(), " is ", name_of(array.dtype), ", but ", name, "[0] is ",
                      name_of(first.dtype));
    }
    sizes_.push_back({static_cast<int>(height), static_cast<int>(width)});
    list.push_back(
        {static_cast<uint8_t*>(array.address), sizes_.back().height, sizes_.back().width});
  }
  count = stacked ? first.dim(0) : static_cast<int64_t>(list.size());
  batched = stacked || is_list;
  has_channel_axis_ = first.ndim() > row_axis + 2;
  images.first = list[0];
  images.dtype = first.dtype;
  images.channels = static_cast<int>(channels_of(first));
  images.pixel_bytes = images.channels * static_cast<int>(size_of(first.dtype));
  images.stride = stacked ? list[0].pixels() * images.pixel_bytes : 0;
  if (list.size() > 1) {
    Image* kept = call.on_gpu() ? list.data() : call.workspace<Image>(count);
    if (kept != list.data()) std::copy(list.begin(), list.end(), kept);
    images.list = call.resident(kept, count);
  }
}

Batch Batch::of_images(Call& call, const std::vector<Array>& arrays, bool is_list) {
  for (size_t i = 0; i < arrays.size(); ++i) check_image_shape(arrays[i], is_list, i);
  return Batch(call, "images", arrays, is_list, arrays.at(0).ndim() == 4);
}

Batch Batch::of_planes(Call& call, const char* name, const std::vector<Array>& arrays, bool is_list,
                       const Batch& images) {
  for (size_t i = 0; i < arrays.size(); ++i) {
    if (arrays[i].ndim() == 2 || (arrays[i].ndim() == 3 && !is_list)) continue;
    throw ShapeError(item_name(name, is_list, i), " must have shape (H, W)",
                     is_list ? "" : " or (B, H, W)", ", got ", describe(arrays[i].shape));
  }
  Batch planes(call, name, arrays, is_list, arrays.at(0).ndim() == 3);
  if (!planes.batched && images.batched) planes.repeat(images.count);
  for (int64_t b = 0; b < (images.batched ? lesser(planes.count, images.count) : planes.count);
       ++b) {
    const Size ours = planes.size(b), theirs = images.size(b);
    if (ours.height == theirs.height && ours.width == theirs.width) continue;
    throw ShapeError(item_name(name, is_list, b), " must be as large as its image, ",
                     describe({theirs.height, theirs.width}), ", got ",
                     describe(arrays[is_list ? b : 0].shape));
  }
  if (planes.count != images.count && images.batched) {
    throw ShapeError(name, " must have one plane or ", images.count, ", got ", planes.count);
  }
  return planes;
}

void Batch::repeat(int64_t times) {
  count = times;
  batched = true;
}

Shape Batch::batched_shape(Shape item) const {
  if (batched) item.insert(item.begin(), count);
  return item;
}

Shape Batch::shape(Size size) const {
  Shape item{size.height, size.width};
  if (has_channel_axis_) item.push_back(images.channels);
  return batched_shape(item);
}

Size Batch::largest() const {
  Size most{0, 0};
  for (const Size each : sizes_) {
    most = {greater(most.height, each.height), greater(most.width, each.width)};
  }
  return most;
}

void Batch::require_uint8() const {
  if (images.dtype == DType::uint8) return;
  throw TypeError("images must have dtype uint8, got ", name_of(images.dtype));
}

void Batch::require_rgb() const {
  require_uint8();
  if (images.channels == 3) return;
  throw ShapeError("images must be RGB, (H, W, 3) or (B, H, W, 3), got ", describe(shape(size(0))));
}

Size checked_size(int64_t height, int64_t width) {
  if (lesser(height, width) < 1 || greater(height, width) > kLongestSide) {
    throw ValueError("size must be (height, width), each from 1 to ", kLongestSide, ", got ",
                     describe({height, width}));
  }
  return {static_cast<int>(height), static_cast<int>(width)};
}

void expect_per_channel(const char* name, const Array& values, int channels) {
  if (values.ndim() <= 1 && (values.count() == 1 || values.count() == channels)) return;
  throw ShapeError(name, " must be one number, or one for each channel, ", describe({channels}),
                   ", got shape ", describe(values.shape));
}

Color checked_color(Call& call, const char* name, const OptionalArray& values, int channels,
                    float absent) {
  Color color{{absent, absent, absent, absent}};
  if (!values) return color;
  expect_per_channel(name, *values, channels);
  const std::vector<double> given = call.fetch<double>(*values);
  for (int c = 0; c < kMostChannels; ++c) {
    const double value = given[c % given.size()];
    if (!(std::abs(value) <= kLargest<float>)) {
      throw ValueError(name, " must be finite, got ", row_text(given.data(), given.size()));
    }
    color.of[c] = static_cast<float>(value);
  }
  return color;
}

PerImage checked_rows(Call& call, const char* name, const OptionalArray& values, const Shape& row,
                      const Batch& batch, RowFault fault) {
  if (!values) return {};
  Shape each = row;
  each.insert(each.begin(), batch.count);
  const bool shared = values->shape == row;
  if (!shared && values->shape != each) {
    throw ShapeError(name, " must have shape ", describe(row), ", or ", describe(each),
                     " with one for each image, got ", describe(values->shape));
  }
  int64_t length = 1;
  for (const int64_t size : row) length *= size;
  if (call.may_inspect(*values)) {
    const std::vector<double> all = call.fetch<double>(*values);
    for (int64_t b = 0; b * length < values->count(); ++b) {
      const double* at = &all[b * length];
      const bool finite = std::all_of(at, at + length, [](double v) { return std::isfinite(v); });
      if (const char* why = finite ? fault(at) : "is not finite") {
        throw ValueError(item_name(name, !shared, b), " = ", row_text(at, length), " ", why);
      }
    }
  }
  return {call.resident<double>(*values), shared ? 0 : length};
}

}  // namespace pyrobust::image
