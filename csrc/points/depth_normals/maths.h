// Both methods are a few passes over planes of one value a pixel. Plane 0 is filled from the depth,
// passes 1 and 2 write more planes, and the last gives the normal. The planes have a margin of NaN
// in plane 0, so no pass checks bounds. `at` is a pixel's place in plane 0.
#pragma once

#include "core/lanes.h"
#include "points/depth_normals/depth_normals.h"

namespace pyrobust::points {

template <class T>
struct Layout {
  int64_t row, plane;  // strides
  int64_t height, width;
  int window;
  Camera<T> camera;
};

template <class L, class V>
PYROBUST_HD Xyz<V> unit(const Xyz<V>& n) {
  const V inverse = 1 / L::sqrt(n.x * n.x + n.y * n.y + n.z * n.z);
  return {n.x * inverse, n.y * inverse, n.z * inverse};
}

// The default. On a plane, inverse depth is linear in u and v, and its two slopes give the normal.
// Each slope is taken over the pixels that can be reached without crossing a hole or a jump: along
// the other axis first, then along its own. Slopes are kept as shares of the centre's value.
template <class T>
struct SurfaceMethod {
  static constexpr int kPlanes = 7;
  enum { kInverse, kRiseU, kRunU, kLeft, kRiseV, kRunV, kSlopeU };

  Layout<T> layout;
  T jump_u, jump_v;  // the largest step between neighbours, as a share of their depth

  PYROBUST_HD static int margin(int window) { return window / 2; }

  // By default a jump is 2%, or for a wide pixel what a slant of 83 degrees would give.
  PYROBUST_HD static SurfaceMethod of(const Layout<T>& layout, T max_jump) {
    const auto jump = [&](T inverse_focal) {
      return max_jump > 0 ? max_jump : greater(T(0.02), 8 * Single<T>::abs(inverse_focal));
    };
    return {layout, jump(layout.camera.inverse_fx), jump(layout.camera.inverse_fy)};
  }

  template <class V>
  PYROBUST_HD static V first_plane(V /*raw*/, V metres, T /*scale*/) {
    return 1 / metres;
  }

  // Calls visit(offset, k) for the k-th pixel in one direction. The default window is unrolled.
  template <int kSign, class Visit>
  PYROBUST_HD void walk(int64_t step, const Visit& visit) const {
    constexpr int kUsual = NormalsMethod{}.window / 2;
    if (margin(layout.window) == kUsual) {
      for (int k = 1; k <= kUsual; ++k) visit(kSign * k * step, k);
    } else {
      for (int k = 1; k <= margin(layout.window); ++k) visit(kSign * k * step, k);
    }
  }

  // How far one can go from a pixel, and the inverse depth there.
  template <class V>
  struct Arm {
    V length, end;
  };

  // Calls visit(offset, linked) for each pixel along the arm's way.
  template <class L, int kSign, class Visit>
  PYROBUST_HD Arm<typename L::V> arm(const T* at, int64_t step, T jump, const Visit& visit) const {
    using V = typename L::V;
    const V centre = L::load(at), largest_step = centre * jump;
    auto linked = centre > 0;
    V last = centre, end = centre;
    typename L::Int length{};
    walk<kSign>(step, [&](int64_t offset, int) {
      const V next = L::load(at + offset);
      linked = linked & (L::abs(next - last) <= largest_step);
      last = next;
      end = linked ? next : end;
      length -= L::mask(linked);
      visit(offset, linked);
    });
    return {L::to_float(length), end};
  }

  template <class L, class V>
  PYROBUST_HD void store_slope(T* rise, const Arm<V>& before, const Arm<V>& after) const {
    L::store(rise, after.end - before.end);
    L::store(rise + layout.plane, before.length + after.length);
  }

  template <class L>
  PYROBUST_HD void first_pass(T* at, int64_t /*u*/, int64_t /*v*/) const {
    const auto ignore = [](int64_t, auto) {};
    const auto left = arm<L, -1>(at, 1, jump_u, ignore), right = arm<L, 1>(at, 1, jump_u, ignore);
    store_slope<L>(at + kRiseU * layout.plane, left, right);
    L::store(at + kLeft * layout.plane, left.length);
  }

  template <class L>
  PYROBUST_HD void second_pass(T* at) const {
    const T *rises = at + kRiseU * layout.plane, *runs = at + kRunU * layout.plane;
    auto rise = L::load(rises), run = L::load(runs);
    const auto add = [&](int64_t offset, auto linked) {
      rise += L::only(linked, L::load(rises + offset));
      run += L::only(linked, L::load(runs + offset));
    };
    const auto up = arm<L, -1>(at, layout.row, jump_v, add);
    const auto down = arm<L, 1>(at, layout.row, jump_v, add);
    store_slope<L>(at + kRiseV * layout.plane, up, down);
    L::store(at + kSlopeU * layout.plane, rise / (run * L::load(at)));
  }

  template <class L>
  PYROBUST_HD typename L::V slope_v(const T* at) const {
    const T *rises = at + kRiseV * layout.plane, *runs = at + kRunV * layout.plane;
    auto rise = L::load(rises), run = L::load(runs), length = L::load(at + kLeft * layout.plane);
    const auto add = [&](int64_t offset, int k) {
      rise += L::only(length >= T(k), L::load(rises + offset));
      run += L::only(length >= T(k), L::load(runs + offset));
    };
    walk<-1>(1, add);
    length = L::load(at + kRunU * layout.plane) - length;
    walk<1>(1, add);
    return rise / (run * L::load(at));
  }

  template <class L>
  PYROBUST_HD Xyz<typename L::V> normal(const T* at, int64_t u, int64_t v) const {
    return normal_of_slopes<L>(L::load(at + kSlopeU * layout.plane), slope_v<L>(at), L::from(T(u)),
                               T(v));
  }

  template <class L, class V>
  PYROBUST_HD Xyz<V> normal_of_slopes(V a, V b, V u, T v) const {
    const Camera<T>& camera = layout.camera;
    return unit<L>(Xyz<V>{-a * camera.fx, -a * camera.skew - b * camera.fy,
                          a * (u - camera.cx) + b * (v - camera.cy) - 1});
  }
};

// ZePHyR's use of PCL: box sums of the central differences of the points, blind to edges, with a
// zero depth as a point at the origin.
template <class T>
struct ZephyrMethod {
  static constexpr int kPlanes = 13;
  enum { kDepth, kDifferences, kColumnSums = kDifferences + 6 };

  Layout<T> layout;

  PYROBUST_HD static int margin(int window) { return window; }
  PYROBUST_HD static ZephyrMethod of(const Layout<T>& layout, T /*max_jump*/) { return {layout}; }

  template <class V>
  PYROBUST_HD static V first_plane(V raw, V /*metres*/, T scale) {
    return raw * scale;
  }

  template <class L>
  PYROBUST_HD void first_pass(T* at, int64_t u, int64_t v) const {
    using V = typename L::V;
    for (int down = 0; down < 2; ++down) {
      const auto point = [&](int sign) {
        return layout.camera.back_project(L::from(T(u + sign * !down)), T(v + sign * down),
                                          L::load(at + sign * (down ? layout.row : 1)));
      };
      const Xyz<V> after = point(1), before = point(-1);
      const V parts[] = {after.x - before.x, after.y - before.y, after.z - before.z};
      const auto finite = L::abs(parts[0] + parts[1] + parts[2]) <= kLargest<T>;
      for (int axis = 0; axis < 3; ++axis) {
        L::store(at + (kDifferences + 3 * down + axis) * layout.plane,
                 L::only(finite, parts[axis]));
      }
    }
  }

  template <class L>
  PYROBUST_HD void sum_window(const T* first, int64_t step, typename L::V (&sums)[6]) const {
    for (auto& sum : sums) sum = L::splat(0);
    for (int k = 0; k < layout.window; ++k) {
      const T* values = first + (k - layout.window / 2) * step;
      for (int c = 0; c < 6; ++c) sums[c] += L::load(values + c * layout.plane);
    }
  }

  // Near the border these sums take in the margin, and the last pass discards them.
  template <class L>
  PYROBUST_HD void second_pass(T* at) const {
    typename L::V sums[6];
    sum_window<L>(at + kDifferences * layout.plane, layout.row, sums);
    for (int c = 0; c < 6; ++c) L::store(at + (kColumnSums + c) * layout.plane, sums[c]);
  }

  template <class L>
  PYROBUST_HD Xyz<typename L::V> normal(const T* at, int64_t u, int64_t v) const {
    using V = typename L::V;
    V g[6];
    sum_window<L>(at + kColumnSums * layout.plane, 1, g);
    // Scaled to about 1, so that the cross product's square neither overflows nor underflows.
    const V across = L::abs(g[0]) + L::abs(g[1]) + L::abs(g[2]);
    const V down = L::abs(g[3]) + L::abs(g[4]) + L::abs(g[5]);
    const V inverse = 1 / (across + down);
    // In a hole, a sum can cancel to nothing but rounding. PCL's, in double, is then exactly zero.
    const auto significant = lesser(across, down) * inverse > T(2e-6);
    for (V& each : g) each *= inverse;
    const Xyz<V> n = unit<L>(
        Xyz<V>{g[4] * g[2] - g[5] * g[1], g[5] * g[0] - g[3] * g[2], g[3] * g[1] - g[4] * g[0]});
    const V column = L::from(T(u));
    const bool row_inside = v >= layout.window && v < layout.height - layout.window;
    const auto defined = significant & (column >= T(layout.window)) &
                         (column < T(layout.width - layout.window)) &
                         (L::abs(L::load(at)) <= (row_inside ? kLargest<T> : T(-1)));
    const V sign = defined ? (n.z > 0 ? L::splat(-1) : L::splat(1)) : L::splat(kNaN<T>);
    return {n.x * sign, n.y * sign, n.z * sign};
  }
};

}  // namespace pyrobust::points
