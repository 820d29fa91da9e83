#include "image/images/canvases.h"

namespace pyrobust::image {

Canvases canvases_of(Call& call, const Batch& batch, const std::vector<Size>& sizes,
                     std::vector<uint8_t*>* outputs) {
  const Size first = sizes.empty() ? batch.size(0) : sizes[0];
  Canvases all{nullptr, {nullptr, first.height, first.width}, 0, batch.count, first};
  bool alike = true;
  for (const Size each : sizes) {
    alike &= each.height == first.height && each.width == first.width;
    all.largest = {greater(all.largest.height, each.height),
                   greater(all.largest.width, each.width)};
  }
  const auto output = [&](const std::string& name, const Shape& shape) {
    auto* bytes =
        static_cast<uint8_t*>(call.output(name.c_str(), batch.images.dtype, shape).address);
    if (outputs) outputs->push_back(bytes);
    return bytes;
  };
  if (alike) {
    all.first.bytes = output("images", batch.shape(first));
    all.stride = all.most_pixels() * batch.images.pixel_bytes;
    return all;
  }
  std::vector<Canvas> list;
  for (const Size each : sizes) {
    const Shape shape = batch.shape(each);
    list.push_back({output(text("images[", list.size(), "]"), {shape.begin() + 1, shape.end()}),
                    each.height, each.width});
  }
  all.list = kept(call, list);
  return all;
}

Canvases canvases_like(Call& call, const Batch& batch, std::vector<uint8_t*>* outputs) {
  std::vector<Size> sizes;
  for (int64_t b = 0; b < (batch.images.list ? batch.count : 0); ++b)
    sizes.push_back(batch.size(b));
  return canvases_of(call, batch, sizes, outputs);
}

const double* checked_table(const char* name, const Array& table, const Shape& shape) {
  bool fits = table.shape.size() == shape.size();
  for (size_t i = 0; fits && i < shape.size(); ++i)
    fits = shape[i] < 0 || table.shape[i] == shape[i];
  if (!fits) {
    throw ShapeError(name, " must have shape ", describe(shape), ", got ", describe(table.shape));
  }
  if (table.on_gpu) throw ValueError(name, " must be on the host");
  const double* values = table.data<double>();
  for (int64_t i = 0, count = table.count(); i < count; ++i) {
    if (!__builtin_isfinite(values[i])) throw ValueError(name, " must be finite, got ", values[i]);
  }
  return values;
}

int checked_whole(const char* name, double value, int low, int high) {
  if (value >= low && value <= high) return static_cast<int>(value);
  throw ValueError(name, " must be from ", low, " to ", high, ", got ", value);
}

Size checked_size(const double* height_and_width) {
  return {checked_whole("a result's height", height_and_width[0], 1, kLongestSide),
          checked_whole("a result's width", height_and_width[1], 1, kLongestSide)};
}

}  // namespace pyrobust::image
