// Dense copies of the two common views of RGB images: planes seen as (H, W, 3), and BGR seen as
// RGB. NumPy and torch make them a value at a time, which takes many times as long as a resize.
#pragma once

#include "core/dispatch.h"

namespace pyrobust::image {

// `source` is on the CPU, uint8 or float32: (..., 3, H, W) if `is_planar`, or else (..., H, W, 3),
// whose channels are then reversed.
void interleave(Call& call, const Array& source, bool is_planar);

struct InterleaveJob {
  const void* source;
  void* target;
  int64_t count, pixels;
  bool is_planar, is_float;
};

PYROBUST_DECLARE_SCHEDULES(void run(Call&, const InterleaveJob&))

}  // namespace pyrobust::image
