// One step of ICP: what each pair of points adds to the sums, and the motion that they call for.
// Points are measured from a pivot near the pairs, so nothing is lost far from the origin.
#pragma once

#include "core/geometry.h"
#include "points/index/vectors.h"

namespace pyrobust::points {

// Places in the sums. `a` is a source point and `b` its target.
namespace term {
constexpr int kPairs = 0, kSquaredDistance = 1, kSquaredA = 2, kA = 3;
constexpr int kB = 6, kAB = 9;               // point to point: b, and a b^T
constexpr int kGradient = 6, kHessian = 12;  // point to plane: J^T r, and the lower half of J^T J
constexpr int kCount = 33;
}  // namespace term

// `weight` is 1, or 0 with all else zero. `normal` is null for point to point.
template <class Sums, class V>
PYROBUST_HD void add_pair(Sums sums, V weight, const Xyz<V>& a, const Xyz<V>& b,
                          const Xyz<V>* normal) {
  const Xyz<V> gap = difference(a, b);
  const V from[3] = {a.x, a.y, a.z};
  sums[term::kPairs] += weight;
  sums[term::kSquaredDistance] += dot(gap, gap);
  sums[term::kSquaredA] += dot(a, a);
  for (int i = 0; i < 3; ++i) sums[term::kA + i] += from[i];
  if (!normal) {
    const V to[3] = {b.x, b.y, b.z};
    for (int i = 0; i < 3; ++i) sums[term::kB + i] += to[i];
    for (int i = 0; i < 9; ++i) sums[term::kAB + i] += from[i / 3] * to[i % 3];
    return;
  }
  const Xyz<V> turn = cross(a, *normal);
  const V jacobian[6] = {turn.x, turn.y, turn.z, normal->x, normal->y, normal->z};
  const V residual = dot(gap, *normal);
  for (int i = 0; i < 6; ++i) {
    sums[term::kGradient + i] += jacobian[i] * residual;
    for (int j = 0; j <= i; ++j)
      sums[term::kHessian + i * (i + 1) / 2 + j] += jacobian[i] * jacobian[j];
  }
}

// A turn about the centroid of the paired source points, and then a shift.
struct Motion {
  double w;  // with `axis`, a quaternion of any length
  Xyz<double> axis, shift;
};

PYROBUST_HD Xyz<double> mean_of(const double* sums, int first) {
  return scaled(Xyz<double>{sums[first], sums[first + 1], sums[first + 2]}, 1 / sums[term::kPairs]);
}

// Whether the pivot is over ten times as far from the paired points as they are from their mean.
PYROBUST_HD bool pivot_is_far(const double* sums) {
  const Xyz<double> mean = mean_of(sums, term::kA);
  return dot(mean, mean) > 0.99 * (sums[term::kSquaredA] / sums[term::kPairs]);
}

// solve::motion, compiled once for every instruction set, since Eigen is slow to compile.
Motion motion_on_host(const double* sums, bool to_plane);

// `pose`, followed by `motion` about `centre`.
PYROBUST_HD Pose<double> moved(const Pose<double>& pose, const Motion& motion,
                               const Xyz<double>& centre) {
  const double twice = 2 / (motion.w * motion.w + dot(motion.axis, motion.axis));
  Pose<double> result;
  for (int j = 0; j < 4; ++j) {
    const Xyz<double> column{pose.m[j], pose.m[4 + j], pose.m[8 + j]};
    const Xyz<double> once = cross(motion.axis, j < 3 ? column : difference(column, centre));
    const Xyz<double> again = cross(motion.axis, once),
                      shift = scaled(motion.shift, j < 3 ? 0.0 : 1.0);
    result.m[j] = column.x + (twice * (motion.w * once.x + again.x) + shift.x);
    result.m[4 + j] = column.y + (twice * (motion.w * once.y + again.y) + shift.y);
    result.m[8 + j] = column.z + (twice * (motion.w * once.z + again.z) + shift.z);
  }
  return result;
}

}  // namespace pyrobust::points
