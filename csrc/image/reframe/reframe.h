// Any run of crops, pads and flips, as one copy of pixels of any dtype.
#pragma once

#include "image/images/canvases.h"
#include "image/resample/resample.h"

namespace pyrobust::image {

// `windows` is (B, 11): the result's height and width, the Span along x, that along y, and Border.
void reframe(Call& call, const std::vector<Array>& images, bool is_list, const Array& windows,
             const OptionalArray& fill);

enum class Border { constant, edge, reflect, symmetric };

// Along one axis, the output's pixel i shows the source's `start + step * i`. Only the source's
// pixels [low, high) count, and the border lies around them.
struct Span {
  int start, step, low, high;

  // -1 for the fill.
  PYROBUST_HD int source(int i, Border border) const {
    const int at = start + step * i;
    if (at >= low && at < high) return at;
    if (border == Border::constant) return -1;
    if (border == Border::edge || high - low == 1) return clamp(at, low, high - 1);
    const int repeats_edge = border == Border::symmetric;
    const int period = 2 * (high - low - 1 + repeats_edge);
    const int phase = ((at - low) % period + period) % period;
    return low + lesser(phase, period - repeats_edge - phase);
  }
};

struct Window2d {
  Span x, y;
  Border border;

  // The source's pixel for the output's (column, row), or null for the fill.
  PYROBUST_HD const uint8_t* pixel(const Image& image, int bytes, int column, int row) const {
    const int u = x.source(column, border), v = y.source(row, border);
    return u < 0 || v < 0 ? nullptr : image.bytes + (int64_t{v} * image.width + u) * bytes;
  }
};

struct Windows {
  const Window2d* each;  // on the op's device
  std::vector<Size> sizes;
};

Windows checked_windows(Call& call, const Array& table, const Batch& batch);

struct ReframeJob {
  Images images;
  const Window2d* windows;
  PixelBytes fill;
  Canvases canvases;
};

PYROBUST_DECLARE_SCHEDULES(void run(Call&, const ReframeJob&))

}  // namespace pyrobust::image
