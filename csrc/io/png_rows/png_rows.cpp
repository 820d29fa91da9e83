#include "io/png_rows/png_rows.h"

namespace pyrobust::io {

void unfilter_png(const Array& rows, int64_t left, const Array& pixels) {
  const bool is_16_bit = pixels.dtype == DType::uint16;
  const int64_t pixel_bytes = pixels.dim(2) * (is_16_bit ? 2 : 1);
  const int64_t top = rows.dim(0) - pixels.dim(0);
  if (pixel_bytes < 1 || pixel_bytes > 4 || top < 0 || left < 0 ||
      left > (rows.dim(1) - 1) / pixel_bytes - pixels.dim(1)) {
    throw ShapeError("rows of ", describe(rows.shape), " hold no ", describe(pixels.shape));
  }
  const PngRows job{rows.data<uint8_t>(),
                    rows.dim(0),
                    rows.dim(1),
                    top,
                    left * pixel_bytes,
                    (left + pixels.dim(1)) * pixel_bytes,
                    static_cast<int>(pixel_bytes),
                    is_16_bit,
                    is_16_bit ? static_cast<uint8_t*>(pixels.address) : pixels.data<uint8_t>()};
  PYROBUST_DISPATCH_CPU(unfilter(job));
}

}  // namespace pyrobust::io
