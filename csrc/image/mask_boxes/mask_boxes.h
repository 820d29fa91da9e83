#pragma once

#include "image/masks/masks.h"

namespace pyrobust::image {

void mask_boxes(Call& call, const Array& masks);

// The first and last column and row of the pixels met so far.
struct MaskExtent {
  int left = kLargest<int>, top = kLargest<int>, right = -1, bottom = -1;

  PYROBUST_HD void add(int row, int first_column, int last_column) {
    left = lesser(left, first_column), right = greater(right, last_column);
    top = lesser(top, row), bottom = greater(bottom, row);
  }

  PYROBUST_HD void write(float* box) const {
    box[0] = right < 0 ? 0 : float(left), box[1] = right < 0 ? 0 : float(top);
    box[2] = float(right + 1), box[3] = float(bottom + 1);
  }
};

struct MaskBoxesJob {
  Masks masks;
  float* boxes;
};

PYROBUST_DECLARE_SCHEDULES(void run(Call&, const MaskBoxesJob&))

}  // namespace pyrobust::image
