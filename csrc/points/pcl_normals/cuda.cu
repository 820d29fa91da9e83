// A thread for each pixel. A sweep is repeated on all pixels at once: each round carries a distance
// at least 1 further, so after `window` rounds it is what the sweep in order would give.
#include <utility>

#include "core/gpu/tiles.h"
#include "points/pcl_normals/maths.h"

namespace pyrobust::points::on_cuda {
namespace {

enum class Step { mark, sweep_down, sweep_up, narrow };

template <class Raw, class T>
__global__ void run_step(Step step, Depths<Raw, T> depths, PclEdges edges, const float* before,
                         float* after, T* normals) {
  const int64_t i = gpu::thread_index();
  if (i >= depths.batch * depths.height * depths.width) return;
  const int line = int(i) / int(depths.width), u = int(i) % int(depths.width);
  const int b = line / int(depths.height), v = line % int(depths.height);
  const auto image = PclImage<Raw, T>::of(depths, b, edges);
  if (step == Step::mark) {
    after[i] = image.first_distance(u, v);
  } else if (step == Step::narrow) {
    image.narrow(Camera<double>::from(depths.intrinsics[b]), u, v, before[i], normals + 3 * i);
  } else {
    const int sign = step == Step::sweep_down ? -1 : 1;
    after[i] = image.is_inside(u, v, 1) ? image.relaxed(before + i, sign) : before[i];
  }
}

}  // namespace

template <class Raw, class T>
void narrow_boxes(Call& call, const Depths<Raw, T>& depths, const PclEdges& edges, T* normals) {
  const int64_t pixels = depths.batch * depths.height * depths.width;
  float *before = call.workspace<float>(pixels), *after = call.workspace<float>(pixels);
  const auto run = [&](Step step, int rounds) {
    for (int round = 0; round < rounds; ++round) {
      gpu::launch(call, run_step<Raw, T>, gpu::cover(pixels), step, depths, edges, before, after,
                  normals);
      std::swap(before, after);
    }
  };
  run(Step::mark, 1);
  run(Step::sweep_down, edges.window);
  run(Step::sweep_up, edges.window);
  run(Step::narrow, 1);
}

#define INSTANTIATE(Raw, T) \
  template void narrow_boxes(Call&, const Depths<Raw, T>&, const PclEdges&, T*);
PYROBUST_FOR_EACH_DEPTH_TYPE(INSTANTIATE)

}  // namespace pyrobust::points::on_cuda
