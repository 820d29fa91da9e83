// The mesh argument of an op, and what lies at a point of one of its faces.
#pragma once

#include <cmath>

#include "points/clouds/clouds.h"

namespace pyrobust::points {

template <class T>
PYROBUST_HD Xyz<T> between(const Xyz<T>& from, const Xyz<T>& to) {
  return {to.x - from.x, to.y - from.y, to.z - from.z};
}

// V is a number, or a SIMD vector of them.
template <class V>
struct Triangle {
  Xyz<V> a, b, c;

  // `weights` has a number for each corner.
  PYROBUST_HD Xyz<V> at(const Xyz<V>& weights) const {
    return {weights.x * a.x + weights.y * b.x + weights.z * c.x,
            weights.x * a.y + weights.y * b.y + weights.z * c.y,
            weights.x * a.z + weights.y * b.z + weights.z * c.z};
  }

  // Twice the area long, on the side from which the corners run anticlockwise.
  PYROBUST_HD Xyz<V> normal() const {
    const Xyz<V> p = between(a, b), q = between(a, c);
    return {p.y * q.z - p.z * q.y, p.z * q.x - p.x * q.z, p.x * q.y - p.y * q.x};
  }
};

// Gives `v` the length 1. If it has no direction, leaves it alone and returns false.
template <class T>
PYROBUST_HD bool normalise(Xyz<T>& v) {
  // Scaled first, so that the squares neither overflow nor vanish.
  const T shrink = 1 / (std::fabs(v.x) + std::fabs(v.y) + std::fabs(v.z));
  if (!(shrink > 0 && shrink <= kLargest<T>)) return false;
  const Xyz<T> u{v.x * shrink, v.y * shrink, v.z * shrink};
  const T scale = 1 / std::sqrt(u.x * u.x + u.y * u.y + u.z * u.z);
  v = {u.x * scale, u.y * scale, u.z * scale};
  return true;
}

struct Texture {
  const uint8_t* texels;  // RGB, top row first
  int height, width;

  // Bilinear. (0, 0) is the bottom left corner, and the picture repeats beyond 0 to 1.
  PYROBUST_HD Xyz<float> at(float u, float v) const {
    const auto position = [](float t, int size) {
      // Rounding can carry a point of the picture's edge just past it.
      if (t < -1e-6f || t > 1 + 1e-6f) t -= std::floor(t);
      return clamp(t * float(size) - 0.5f, 0.0f, float(size - 1));
    };
    const float x = position(u, width), y = position(1 - v, height);
    const int left = int(x), top = int(y);
    const float across = x - float(left), down = y - float(top);
    const uint8_t* first = texels + 3 * (int64_t{top} * width + left);
    const int right = left + 1 < width ? 3 : 0, below = top + 1 < height ? 3 * width : 0;
    const auto mixed = [&](const uint8_t* p) {
      const float upper = float(p[0]) + across * float(p[right] - p[0]);
      const float lower = float(p[below]) + across * float(p[below + right] - p[below]);
      return upper + down * (lower - upper);
    };
    return {mixed(first), mixed(first + 1), mixed(first + 2)};
  }
};

struct Faces {
  const int64_t* indices;
  int32_t count, vertex_count;

  PYROBUST_HD bool is_sound(int64_t face) const {
    const int64_t* row = indices + 3 * face;
    return greater<uint64_t>(row[0], greater<uint64_t>(row[1], row[2])) < uint64_t(vertex_count);
  }

  // Indices on the device go unchecked under check_finite=False. A bad face shrinks to a point.
  PYROBUST_HD Xyz<int32_t> operator[](int64_t face) const {
    const int64_t* row = indices + 3 * face;
    if (!is_sound(face)) return {0, 0, 0};
    return {int32_t(row[0]), int32_t(row[1]), int32_t(row[2])};
  }
};

// The rows of an (N, 3) array at a face's corners.
template <class T, class Stored>
PYROBUST_HD Triangle<T> rows_at(const Stored* values, const Xyz<int32_t>& corners) {
  const auto row = [=](int64_t i) {
    return Xyz<T>{T(values[3 * i]), T(values[3 * i + 1]), T(values[3 * i + 2])};
  };
  return {row(corners.x), row(corners.y), row(corners.z)};
}

template <class T>
struct Mesh {
  const T* points;
  Faces faces;
  const T* normals;       // may be null
  const uint8_t* colors;  // may be null
  const float* uv;        // null if there is no texture
  bool uv_by_corner;      // rather than by vertex
  Texture texture;

  PYROBUST_HD bool has_colors() const { return colors || uv; }
  PYROBUST_HD Triangle<T> triangle(int64_t face) const { return rows_at<T>(points, faces[face]); }

  // Not of unit length. Zero if the mesh has no normals.
  PYROBUST_HD Xyz<T> normal_at(const Xyz<int32_t>& corners, const Xyz<T>& weights) const {
    return normals ? rows_at<T>(normals, corners).at(weights) : Xyz<T>{0, 0, 0};
  }

  // The texture's colour, or else the vertices', or else black.
  PYROBUST_HD void write_color(uint8_t* rgb, int64_t face, const Xyz<int32_t>& corners,
                               const Xyz<float>& weights) const {
    float u = kNaN<float>, v = 0;
    if (uv) {
      const float* a = uv + 2 * (uv_by_corner ? 3 * face : corners.x);
      const float* b = uv + 2 * (uv_by_corner ? 3 * face + 1 : corners.y);
      const float* c = uv + 2 * (uv_by_corner ? 3 * face + 2 : corners.z);
      u = weights.x * a[0] + weights.y * b[0] + weights.z * c[0];
      v = weights.x * a[1] + weights.y * b[1] + weights.z * c[1];
    }
    Xyz<float> color{0, 0, 0};
    if (std::fabs(u) + std::fabs(v) <= kLargest<float>) {
      color = texture.at(u, v);
    } else if (colors) {
      color = rows_at<float>(colors, corners).at(weights);
    }
    const auto byte = [](float value) { return uint8_t(clamp(value + 0.5f, 0.0f, 255.0f)); };
    rgb[0] = byte(color.x), rgb[1] = byte(color.y), rgb[2] = byte(color.z);
  }
};

struct MeshArguments {
  const Array& points;
  const Array& faces;
  const OptionalArray& normals;
  const OptionalArray& colors;
  const OptionalArray& uv;
  const OptionalArray& texture;
};

// Checks shapes and indices and, under call.check_finite, that no coordinate is beyond `limit`.
template <class T>
Mesh<T> checked_mesh(Call& call, const MeshArguments& arguments, T limit);

PYROBUST_DECLARE_SCHEDULES(BadRows find_bad_faces(Call&, const Faces&))

}  // namespace pyrobust::points
