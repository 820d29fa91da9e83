// Which face a pixel shows, and what lies there.
//
// A vertex is kept as (u z, v z, z), without the division. Seen from a pixel's ray it then lies at
// (x - u z, y - v z), whichever face asks, and two faces that share an edge work out the same two
// products for it. So no pixel falls between them (Woop, Benthin and Wald, "Watertight Ray/Triangle
// Intersection", 2013). The edges' values are perspective-correct weights as they are, and a face
// that crosses the near plane needs no cutting: each pixel's depth is tested.
//
// Boxes and tiles only spare the work for pixels that would fail. The nearest face wins and then
// the lowest, so the order of drawing does not matter, and every schedule gives the same bits.
#pragma once

#include <cstring>

#include "core/lanes.h"
#include "pose/render/render.h"

namespace pyrobust::pose {

using points::Triangle;

// From the model's frame to (u z, v z, z), and to the camera's.
struct View {
  Pose<float> to_screen, to_camera;

  PYROBUST_HD static View of(const RenderJob& job, int64_t index) {
    const double *T = job.poses[index], *K = job.intrinsics[index];
    View view{{}, Pose<float>::from(T)};
    for (int i = 0; i < 4; ++i) {
      view.to_screen.m[i] = float(K[0] * T[i] + K[1] * T[4 + i] + K[2] * T[8 + i]);
      view.to_screen.m[4 + i] = float(K[4] * T[4 + i] + K[5] * T[8 + i]);
      view.to_screen.m[8 + i] = view.to_camera.m[8 + i];
    }
    return view;
  }
};

PYROBUST_HD Triangle<float> moved(const Pose<float>& pose, const Triangle<float>& t) {
  return {pose.apply(t.a), pose.apply(t.b), pose.apply(t.c)};
}

// The pixels from (left, top) up to but not including (right, bottom).
template <class Int>
struct BoxOf {
  Int left, top, right, bottom;

  PYROBUST_HD Int width() const { return right - left; }
  PYROBUST_HD Int height() const { return bottom - top; }
  PYROBUST_HD BoxOf joined(const BoxOf& other) const {
    return {lesser(left, other.left), lesser(top, other.top), greater(right, other.right),
            greater(bottom, other.bottom)};
  }
};
using Box = BoxOf<int>;

// A face covers no pixel outside the joined boxes of its vertices. A vertex's own box is mostly
// empty; for one that is not in front of the camera, it is the whole image.
template <class L, class V = typename L::V>
PYROBUST_HD BoxOf<typename L::Int> box_of(const Xyz<V>& vertex, int height, int width) {
  constexpr float kSlack = 1.0f / 128;  // above any rounding within kLongestRenderedSide
  const V inverse = 1.0f / vertex.z, lowest = L::splat(-1);
  const auto in_front = L::mask(vertex.z > 1e-30f);
  const auto confined = [&](V value, int side) {
    const V highest = L::splat(float(side) - 0.5f);
    value = value > lowest ? value : lowest;
    return value < highest ? value : highest;
  };
  const V u = confined(vertex.x * inverse, width), v = confined(vertex.y * inverse, height);
  return {L::truncate(u + (1 - kSlack)) & in_front, L::truncate(v + (1 - kSlack)) & in_front,
          (L::truncate(u + (1 + kSlack)) & in_front) | (width & ~in_front),
          (L::truncate(v + (1 + kSlack)) & in_front) | (height & ~in_front)};
}

// For each corner, twice the signed area that the edge opposite it spans with the pixel.
template <class V>
PYROBUST_HD Xyz<V> edges_at(const Triangle<V>& t, V u, V v) {
  const V ax = t.a.x - u * t.a.z, ay = t.a.y - v * t.a.z;
  const V bx = t.b.x - u * t.b.z, by = t.b.y - v * t.b.z;
  const V cx = t.c.x - u * t.c.z, cy = t.c.y - v * t.c.z;
  return {bx * cy - by * cx, cx * ay - cy * ax, ax * by - ay * bx};
}

// The corners' shares in the point where a pixel's ray meets the face's plane. NaN without area.
template <class V>
PYROBUST_HD Xyz<V> weights_at(const Triangle<V>& t, V u, V v) {
  const Xyz<V> edges = edges_at(t, u, v);
  const V inverse = 1.0f / (edges.x + edges.y + edges.z);
  return {edges.x * inverse, edges.y * inverse, edges.z * inverse};
}

// A face, ready to be drawn.
template <class V>
struct ScreenFace {
  Triangle<V> corners;
  V nearest, farthest;

  PYROBUST_HD static ScreenFace of(const Triangle<V>& t) {
    const V low = t.a.z < t.b.z ? t.a.z : t.b.z, high = t.a.z > t.b.z ? t.a.z : t.b.z;
    return {t, low < t.c.z ? low : t.c.z, high > t.c.z ? high : t.c.z};
  }

  // Infinity where the face is not seen.
  PYROBUST_HD V depth_at(V u, V v, float near) const {
    const Xyz<V> weights = weights_at(corners, u, v);
    V z = weights.x * corners.a.z + weights.y * corners.b.z + weights.z * corners.c.z;
    z = nearest > z ? nearest : z;  // these two keep a NaN
    z = farthest < z ? farthest : z;
    const auto seen = (weights.x >= 0) & (weights.y >= 0) & (weights.z >= 0) & (z >= near);
    return seen ? z : kInfinity<float> - V{};
  }
};

constexpr int kTileSide = 8;

// Finds the parts of a large face's box that it cannot cover: where one edge is surely positive
// and another surely negative.
class Culler {
 public:
  PYROBUST_HD Culler(const Triangle<float>& t, const Box& box) : corners_(t) {
    const auto edge = [&](const Xyz<float>& p, const Xyz<float>& q) {
      const auto reach = [&](const Xyz<float>& each) {
        const float sides = float(box.right + box.bottom + 2 * kTileSide);
        return std::fabs(each.x) + std::fabs(each.y) + sides * std::fabs(each.z);
      };
      return Change{std::fabs(p.y * q.z - p.z * q.y), std::fabs(p.z * q.x - p.x * q.z),
                    reach(p) * reach(q) * 0x1p-19f};
    };
    changes_ = {edge(t.b, t.c), edge(t.c, t.a), edge(t.a, t.b)};
  }

  PYROBUST_HD bool misses(int left, int top, int width, int height) const {
    const float across = 0.5f * float(width - 1), down = 0.5f * float(height - 1);
    const Xyz<float> e = edges_at(corners_, float(left) + across, float(top) + down);
    const auto most = [=](const Change& c) { return c.by_u * across + c.by_v * down + c.rounding; };
    const Xyz<float> margin{most(changes_.x), most(changes_.y), most(changes_.z)};
    return ((e.x > margin.x) | (e.y > margin.y) | (e.z > margin.z)) &
           ((e.x < -margin.x) | (e.y < -margin.y) | (e.z < -margin.z));
  }

 private:
  // How far an edge's value can move.
  struct Change {
    float by_u, by_v, rounding;
  };

  Triangle<float> corners_;
  Xyz<Change> changes_;
};

// Whether a face whose box is large has nothing to draw, as most that reach behind the camera.
PYROBUST_HD bool is_out_of_sight(const ScreenFace<float>& face, const Box& box, float near) {
  return !(face.farthest >= near) ||
         Culler(face.corners, box).misses(box.left, box.top, box.width(), box.height());
}

// The bits of a depth above those of a face, so that the least key wins.
struct Key {
  static constexpr uint64_t kNothing = uint64_t{0x7f800000} << 32;  // infinitely far

  uint64_t bits;

  PYROBUST_HD static Key of(float depth, int32_t face) {
    uint32_t high;
    std::memcpy(&high, &depth, sizeof high);
    return {uint64_t{high} << 32 | uint32_t(face)};
  }

  PYROBUST_HD bool is_hit() const { return uint32_t(bits >> 32) < uint32_t(kNothing >> 32); }
  PYROBUST_HD int32_t face() const { return int32_t(bits); }
  // 0 without a hit.
  PYROBUST_HD float depth() const {
    const uint32_t high = is_hit() ? uint32_t(bits >> 32) : 0;
    float depth;
    std::memcpy(&depth, &high, sizeof depth);
    return depth;
  }
};

// The mesh's normal, or else the face's, on the side that the camera sees.
PYROBUST_HD Xyz<float> seen_normal(const Pose<float>& to_camera, const Triangle<float>& face,
                                   const Xyz<float>& meshes) {
  Xyz<float> n = to_camera.rotate(meshes);
  if (points::normalise(n)) return n;
  n = to_camera.rotate(face.normal());
  if (!points::normalise(n)) return {0, 0, -1};
  const Xyz<float> ray = to_camera.apply(face.a);
  return n.x * ray.x + n.y * ray.y + n.z * ray.z > 0 ? Xyz<float>{-n.x, -n.y, -n.z} : n;
}

// Writes the model coordinates, normal and colour of pixel (u, v), which is item `at` of each.
PYROBUST_HD void shade(const RenderJob& job, const View& view, int32_t face, int u, int v,
                       int64_t at) {
  const Xyz<int32_t> corners = job.mesh.faces[face];
  const Triangle<float> model = points::rows_at<float>(job.mesh.points, corners);
  const Xyz<float> weights = weights_at(moved(view.to_screen, model), float(u), float(v));
  const Rendering& out = job.out;
  if (out.xyz.address) out.xyz.set_row(at, model.at(weights));
  if (out.normals.address) {
    out.normals.set_row(at,
                        seen_normal(view.to_camera, model, job.mesh.normal_at(corners, weights)));
  }
  if (out.colors) job.mesh.write_color(out.colors + 3 * at, face, corners, weights);
}

}  // namespace pyrobust::pose
