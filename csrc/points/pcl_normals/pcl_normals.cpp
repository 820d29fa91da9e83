#include "points/pcl_normals/pcl_normals.h"

#include "points/depth_normals/depth_normals.h"

namespace pyrobust::points {

void pcl_normals(Call& call, const Array& depth, const Array& K, double scale, int64_t window,
                 double depth_change_factor) {
  if (window < 3 || window > 128) throw ValueError("window must be from 3 to 128, got ", window);
  require_positive("depth_change_factor", depth_change_factor);
  with_depths(call, {depth, K, scale, std::nullopt}, [&](const auto& depths) {
    Shape shape = depth.shape;
    shape.push_back(3);
    auto* normals = call.output<decltype(depths.scale)>("normals", shape);
    if (depth.count() == 0) return;
    NormalsMethod method;
    method.window = static_cast<int>(window);
    method.zephyr = true;
    write_depth_normals(call, depths, method, normals);
    const PclEdges edges{method.window, static_cast<float>(depth_change_factor)};
    PYROBUST_DISPATCH(call, narrow_boxes(call, depths, edges, normals));
  });
}

}  // namespace pyrobust::points
