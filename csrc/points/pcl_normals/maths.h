// A pixel's box is as wide as its distance to the nearest edge, in steps of 1 and 1.4. The steps
// are added in float and in PCL's order, because the sum is then rounded down.
#pragma once

#include "core/lanes.h"
#include "points/pcl_normals/pcl_normals.h"

namespace pyrobust::points {

template <class Raw, class T>
struct PclImage {
  const Raw* values;
  int height, width;
  T scale;
  PclEdges edges;

  PYROBUST_HD static PclImage of(const Depths<Raw, T>& depths, int64_t b, const PclEdges& edges) {
    return {depths.values + b * depths.height * depths.width, int(depths.height), int(depths.width),
            depths.scale, edges};
  }

  PYROBUST_HD T z(int u, int v) const { return T(values[int64_t{v} * width + u]) * scale; }

  PYROBUST_HD bool is_inside(int u, int v, int border) const {
    return u >= border && v >= border && u < width - border && v < height - border;
  }

  // `first` is the left or upper one of two neighbours. NaN and infinity make an edge too.
  PYROBUST_HD bool is_jump(float first, float second) const {
    const float limit = edges.depth_change_factor * (::fabsf(first) + 1) * 2;
    return !(::fabsf(first - second) <= lesser(limit, kLargest<float>));
  }

  PYROBUST_HD float first_distance(int u, int v) const {
    if (!is_inside(u, v, 1)) return float(edges.window);  // too far from any normal to count
    const float here = float(z(u, v));
    const bool is_edge = is_jump(here, float(z(u + 1, v))) | is_jump(here, float(z(u, v + 1))) |
                         is_jump(float(z(u - 1, v)), here) | is_jump(float(z(u, v - 1)), here);
    return is_edge ? 0 : float(edges.window);
  }

  // For a pixel off the outer ring. The first sweep has sign -1, and looks left and up.
  PYROBUST_HD float relaxed(const float* at, int sign) const {
    const float* row = at + sign * width;
    const float from_row = lesser(row[0] + 1, lesser(row[-1], row[1]) + 1.4f);
    return lesser(lesser(*at, from_row), at[sign] + 1);
  }

  PYROBUST_HD void narrow(const Camera<double>& camera, int u, int v, float distance,
                          T* normal) const {
    if (distance >= float(edges.window) || !is_inside(u, v, edges.window)) return;
    normal[0] = normal[1] = normal[2] = kNaN<T>;
    if (distance <= 2) return;
    // No edge is this near, so every point is finite, and the central differences along a line
    // add up to those of its ends.
    const int side = int(distance), left = u - side / 2, top = v - side / 2;
    double across[3] = {}, down[3] = {};
    const auto add = [&](double* sum, double sign, int column, int row) {
      const Xyz<double> p = camera.back_project(double(column), double(row), sign * z(column, row));
      sum[0] += p.x, sum[1] += p.y, sum[2] += p.z;
    };
    for (int k = 0; k < side; ++k) {
      for (int end = -1; end <= 0; ++end) {
        add(across, 1, left + side + end, top + k), add(across, -1, left + end, top + k);
        add(down, 1, left + k, top + side + end), add(down, -1, left + k, top + end);
      }
    }
    const double n[] = {down[1] * across[2] - down[2] * across[1],
                        down[2] * across[0] - down[0] * across[2],
                        down[0] * across[1] - down[1] * across[0]};
    const double gain = (n[2] > 0 ? -1 : 1) / ::sqrt(n[0] * n[0] + n[1] * n[1] + n[2] * n[2]);
    for (int axis = 0; axis < 3; ++axis) normal[axis] = T(n[axis] * gain);
  }
};

}  // namespace pyrobust::points
