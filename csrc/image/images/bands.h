// How CPU schedules share out rows, and the memory of one share.
#pragma once

#include <cstring>

#include "core/parallel.h"
#include "image/images/canvases.h"

namespace pyrobust::image::PYROBUST_SCHEDULE {

template <class T>
T* take(Scratch& scratch, int64_t count) {
  return static_cast<T*>(scratch.take(greater<int64_t>(count, 1) * sizeof(T)));
}

template <class T>
T* take_zeros(Scratch& scratch, int64_t count) {
  return static_cast<T*>(std::memset(take<T>(scratch, count), 0, count * sizeof(T)));
}

// Calls body(b, first row, end row). Each band repeats some set-up, so images are split only as far
// as the threads need. No row's values depend on the split. `pixels` is the work of one image.
template <class Body>
void for_each_band(const Call& call, int64_t count, int rows, int64_t pixels, const Body& body) {
  constexpr int64_t kLeastPixels = 1 << 15;
  const int64_t wanted =
      call.threads > 1 ? divide_up(2 * call.threads, greater<int64_t>(count, 1)) : 1;
  const int64_t bands = clamp<int64_t>(pixels / kLeastPixels, 1, wanted);
  parallel_for(call, count, rows, divide_up(rows, bands), [&](int64_t b, int64_t y, int64_t end) {
    body(b, static_cast<int>(y), static_cast<int>(end));
  });
}

// The same for results that may differ in size: body(b, canvas, first row, end row).
template <class Body>
void for_each_band(const Call& call, const Canvases& canvases, const Body& body) {
  for_each_band(call, canvases.count, canvases.largest.height, canvases.most_pixels(),
                [&](int64_t b, int top, int bottom) {
                  const Canvas canvas = canvases[b];
                  if (top < canvas.height) body(b, canvas, top, lesser(bottom, canvas.height));
                });
}

// Calls body(b, first pixel, count) for pieces of each image.
template <class Body>
void for_each_piece(const Call& call, const Canvases& canvases, int64_t piece, const Body& body) {
  parallel_for(call, canvases.count, canvases.most_pixels(), piece,
               [&](int64_t b, int64_t first, int64_t end) {
                 end = lesser(end, int64_t{canvases[b].height} * canvases[b].width);
                 if (first < end) body(b, first, end - first);
               });
}

}  // namespace pyrobust::image::PYROBUST_SCHEDULE
