// For the ops that take no list of mixed sizes.
#pragma once

#include "image/images/images.h"

namespace pyrobust::image {

inline Size common_size(const Batch& batch) {
  const Size first = batch.size(0);
  for (int64_t b = 1; batch.images.list && b < batch.count; ++b) {
    const Size other = batch.size(b);
    if (other.height == first.height && other.width == first.width) continue;
    throw ShapeError("images must have one size, but images[0] is ",
                     describe({first.height, first.width}), " and images[", b, "] is ",
                     describe({other.height, other.width}),
                     ". Resize them first, or pass them one at a time.");
  }
  return first;
}

}  // namespace pyrobust::image
