#include "image/to_tensor/to_tensor.h"

namespace pyrobust::image {
namespace {

constexpr int kPatchFields = 17;

float narrow(double value) {
  return float(clamp<double>(value, -kLargest<float>, kLargest<float>));
}

Color color_at(const double* row) {
  return {{narrow(row[0]), narrow(row[1]), narrow(row[2]), narrow(row[3])}};
}

Patch checked_patch(const double* row, Size size) {
  const auto edge = [&](int i) {
    return checked_whole("a patch's edge", row[i], 0, i % 2 ? size.height : size.width);
  };
  const auto seed = [&](int i) { return uint32_t(clamp<double>(row[i], 0, kLargest<uint32_t>)); };
  return {{edge(0), edge(1), edge(2), edge(3)},
          color_at(row + 4),
          color_at(row + 8),
          narrow(row[12]),
          narrow(row[13]),
          row[14] != 0,
          {seed(15), seed(16)}};
}

}  // namespace

void to_tensor(Call& call, const std::vector<Array>& images, bool is_list, const Array& windows,
               const OptionalArray& fill, const Array& offset, const Array& divisor,
               const Array& patches, bool as_bytes) {
  const Batch batch = Batch::of_images(call, images, is_list);
  require_blendable(batch);
  const int channels = batch.images.channels;
  const Windows checked = checked_windows(call, windows, batch);
  const Size size = checked.sizes.empty() ? batch.size(0) : checked.sizes[0];
  for (const Size each : checked.sizes) {
    if (each.height != size.height || each.width != size.width)
      throw ShapeError("the windows must have one size");
  }
  const double* rows = checked_table("patches", patches, {batch.count, -1, kPatchFields});
  const int patch_count = checked_whole("the number of patches", patches.dim(1), 0, 1 << 16);
  std::vector<Patch> all;
  for (int64_t i = 0; i < batch.count * patch_count; ++i)
    all.push_back(checked_patch(rows + i * kPatchFields, size));

  TensorJob job{batch.images,
                checked.each,
                checked_fill(call, "fill", fill, batch),
                checked_color(call, "offset", offset, channels, 0),
                checked_color(call, "divisor", divisor, channels, 1),
                kept(call, all),
                patch_count,
                as_bytes,
                {}};
  const DType dtype = as_bytes ? DType::uint8 : DType::float32;
  const Array output =
      call.output("images", dtype, batch.batched_shape({channels, size.height, size.width}));
  job.canvases = {nullptr,
                  {static_cast<uint8_t*>(output.address), size.height, size.width},
                  size_of(dtype) * channels * size.height * size.width,
                  batch.count,
                  size};
  PYROBUST_DISPATCH(call, run(call, job));
}

}  // namespace pyrobust::image
