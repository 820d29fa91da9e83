// ZePHyR's normals where PCL does find depth edges: near one, it sums over a smaller box.
#pragma once

#include "points/depth/depth.h"

namespace pyrobust::points {

void pcl_normals(Call& call, const Array& depth, const Array& K, double scale, int64_t window,
                 double depth_change_factor);

struct PclEdges {
  int window;
  float depth_change_factor;
};

// `normals` has those of the full box, and is changed near edges.
PYROBUST_DECLARE_SCHEDULES(template <class Raw, class T>
                           void narrow_boxes(Call&, const Depths<Raw, T>&, const PclEdges&,
                                             T* normals))

}  // namespace pyrobust::points
