#include "image/masks/masks.h"

namespace pyrobust::image {

Masks checked_masks(Call& call, const Array& masks) {
  call.expect(masks, "masks", "H W|B H W|B M H W");
  const int64_t height = masks.dim(-2), width = masks.dim(-1);
  // No mask is 1, 3 or 4 pixels wide and more than that high: these are channels.
  if (masks.ndim() > 2 && height > 4 && (width == 1 || width == 3 || width == 4)) {
    throw ShapeError("masks must end with the axes (H, W), got ", describe(masks.shape),
                     width == 1 ? ". Squeeze it?" : ". Was it read as a colour image?");
  }
  if (height == 0 || width == 0 || greater(height, width) > 1 << 15) {
    throw ShapeError("masks must have sides from 1 to 32768, got ", describe(masks.shape));
  }
  if (size_of(masks.dtype) != 1) throw TypeError("masks must be bool or uint8");
  return {static_cast<const uint8_t*>(masks.address), masks.count() / (height * width), int(height),
          int(width)};
}

}  // namespace pyrobust::image
