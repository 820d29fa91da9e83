// Two sweeps over each image give the distances, as in PCL. Then its rows are shared out.
#include "core/parallel.h"
#include "points/pcl_normals/maths.h"

namespace pyrobust::points::PYROBUST_SCHEDULE {

template <class Raw, class T>
void narrow_boxes(Call& call, const Depths<Raw, T>& depths, const PclEdges& edges, T* normals) {
  const int height = int(depths.height), width = int(depths.width);
  const int64_t pixels = depths.height * depths.width;
  float* const distances = call.workspace<float>(depths.batch * pixels);
  parallel_tasks(call, depths.batch, [&](int64_t b) {
    const auto image = PclImage<Raw, T>::of(depths, b, edges);
    const auto row = [&](int64_t v) { return distances + b * pixels + v * width; };
    for (int v = 0; v < height; ++v) {
      for (int u = 0; u < width; ++u) row(v)[u] = image.first_distance(u, v);
    }
    for (int v = 1; v < height - 1; ++v) {
      for (int u = 1; u < width - 1; ++u) row(v)[u] = image.relaxed(row(v) + u, -1);
    }
    for (int v = height - 2; v > 0; --v) {
      for (int u = width - 2; u > 0; --u) row(v)[u] = image.relaxed(row(v) + u, 1);
    }
  });
  parallel_for(call, depths.batch, height, 16, [&](int64_t b, int64_t begin, int64_t end) {
    const auto image = PclImage<Raw, T>::of(depths, b, edges);
    const auto camera = Camera<double>::from(depths.intrinsics[b]);
    for (int64_t v = begin, i = b * pixels + begin * width; v < end; ++v) {
      for (int u = 0; u < width; ++u, ++i) {
        image.narrow(camera, u, int(v), distances[i], normals + 3 * i);
      }
    }
  });
}

#define INSTANTIATE(Raw, T) \
  template void narrow_boxes(Call&, const Depths<Raw, T>&, const PclEdges&, T*);
PYROBUST_FOR_EACH_DEPTH_TYPE(INSTANTIATE)

}  // namespace pyrobust::points::PYROBUST_SCHEDULE
