#include "image/reframe/reframe.h"

namespace pyrobust::image {
namespace {

Span checked_span(const double* row, int length, Border border) {
  constexpr int kFarthestStart = 1 << 24;
  const int least = border != Border::constant;  // other borders are made of pixels
  const int low = checked_whole("a window's start", row[2], 0, length - least);
  return {checked_whole("a window's offset", row[0], -kFarthestStart, kFarthestStart),
          row[1] < 0 ? -1 : 1, low, checked_whole("a window's end", row[3], low + least, length)};
}

}  // namespace

Windows checked_windows(Call& call, const Array& table, const Batch& batch) {
  const double* row = checked_table("windows", table, {batch.count, 11});
  std::vector<Window2d> windows;
  std::vector<Size> sizes;
  for (int64_t b = 0; b < batch.count; ++b, row += 11) {
    const auto border = Border(checked_whole("border", row[10], 0, int(Border::symmetric)));
    sizes.push_back(checked_size(row));
    windows.push_back({checked_span(row + 2, batch.size(b).width, border),
                       checked_span(row + 6, batch.size(b).height, border), border});
  }
  return {kept(call, windows), sizes};
}

void reframe(Call& call, const std::vector<Array>& images, bool is_list, const Array& windows,
             const OptionalArray& fill) {
  const Batch batch = Batch::of_images(call, images, is_list);
  const Windows checked = checked_windows(call, windows, batch);
  const ReframeJob job{batch.images, checked.each, checked_fill(call, "fill", fill, batch),
                       canvases_of(call, batch, checked.sizes)};
  PYROBUST_DISPATCH(call, run(call, job));
}

}  // namespace pyrobust::image
