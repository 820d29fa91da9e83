#include "image/mask_boxes/mask_boxes.h"

namespace pyrobust::image {

void mask_boxes(Call& call, const Array& masks) {
  const Masks planes = checked_masks(call, masks);
  Shape shape(masks.shape.begin(), masks.shape.end() - 1);
  shape.back() = 4;
  const MaskBoxesJob job{planes, call.output<float>("boxes", shape)};
  PYROBUST_DISPATCH(call, run(call, job));
}

}  // namespace pyrobust::image
