// For CUDA schedules whose pixels do not share work: a thread has a few pixels of one column.
#pragma once

#include "image/images/canvases.h"
#include "image/images/tiles.h"

namespace pyrobust::image::on_cuda {

template <class Body>
__global__ void each_pixel_kernel(Canvases canvases, int values_per_pixel, Body body) {
  const Tile tile = Tile::of({canvases.largest.height, canvases.largest.width * values_per_pixel});
  const Canvas canvas = canvases[tile.b];
  const int x = tile.left + tile.lane, bottom = lesser(tile.top + kTileHeight, canvas.height);
  if (x >= canvas.width * values_per_pixel) return;
  for (int y = tile.top + tile.warp; y < bottom; y += kTileWarps) body(tile.b, canvas, y, x);
}

// Calls body(b, canvas, y, x). With `values_per_pixel`, x counts the values of a row.
template <class Body>
void each_pixel(Call& call, const Canvases& canvases, int values_per_pixel, const Body& body) {
  const Size size{canvases.largest.height, canvases.largest.width * values_per_pixel};
  gpu::launch(call, each_pixel_kernel<Body>, tiles(canvases.count, size), canvases,
              values_per_pixel, body);
}

}  // namespace pyrobust::image::on_cuda
