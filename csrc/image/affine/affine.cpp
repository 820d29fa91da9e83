#include "image/affine/affine.h"

namespace pyrobust::image {
namespace {

AffineMap checked_map(const double* m, Filter filter) {
  constexpr int kLargestScale = 1 << 12, kLargestShift = 1 << 28;  // so that no Spot overflows
  for (int i = 0; i < 6; ++i) {
    const int most = i % 3 == 2 ? kLargestShift : kLargestScale;
    checked_whole("an entry of the inverse matrix", m[i], -most, most);
  }
  // Along a slant, Pillow finds the nearest pixels with 16 bits of fraction.
  const int bits = filter == Filter::nearest && (m[1] != 0 || m[3] != 0) ? 16 : 32;
  const auto fixed = [&](double value) {
    return int64_t(std::floor(std::ldexp(value, bits) + 0.5)) * (int64_t{1} << (32 - bits));
  };
  return {{fixed(m[2] + m[0] * 0.5 + m[1] * 0.5), fixed(m[5] + m[3] * 0.5 + m[4] * 0.5)},
          {fixed(m[0]), fixed(m[3])},
          {fixed(m[1]), fixed(m[4])},
          filter};
}

}  // namespace

void affine(Call& call, const std::vector<Array>& images, bool is_list, const Array& maps,
            const OptionalArray& fill) {
  const Batch batch = Batch::of_images(call, images, is_list);
  const double* row = checked_table("maps", maps, {batch.count, 9});
  std::vector<AffineMap> all;
  std::vector<Size> sizes;
  for (int64_t b = 0; b < batch.count; ++b, row += 9) {
    const auto filter = Filter(checked_whole("filter", row[8], 0, int(Filter::bicubic)));
    if (filter != Filter::nearest) batch.require_uint8();
    sizes.push_back(checked_size(row));
    all.push_back(checked_map(row + 2, filter));
  }
  const AffineJob job{batch.images, kept(call, all), checked_fill(call, "fill", fill, batch),
                      canvases_of(call, batch, sizes)};
  PYROBUST_DISPATCH(call, run(call, job));
}

}  // namespace pyrobust::image
