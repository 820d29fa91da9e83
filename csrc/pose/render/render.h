#pragma once

#include "core/geometry.h"
#include "points/mesh/mesh.h"

namespace pyrobust::pose {

// The results other than depth, as bits in the order of pyrobust/pose/_render.py.
enum RenderOutput { kMask = 1, kXyz = 2, kNormals = 4, kColors = 8, kFaces = 16 };

void render(Call& call, const Array& points, const Array& faces, const OptionalArray& normals,
            const OptionalArray& colors, const OptionalArray& uv, const OptionalArray& texture,
            const Array& poses, const Array& K, int64_t height, int64_t width, double near,
            int outputs, bool as_float64);

constexpr int kLongestRenderedSide = 1 << 14;

// A result of float32, or of float64. The work is done in float32 for both.
struct Reals {
  void* address;
  bool wide;

  PYROBUST_HD void set(int64_t i, float value) const {
    if (wide) {
      static_cast<double*>(address)[i] = value;
    } else {
      static_cast<float*>(address)[i] = value;
    }
  }

  PYROBUST_HD void set_row(int64_t i, const Xyz<float>& p) const {
    set(3 * i, p.x), set(3 * i + 1, p.y), set(3 * i + 2, p.z);
  }

  int64_t item_size() const { return wide ? 8 : 4; }
};

// Each is (P, height, width, ...), or null if it was not asked for.
struct Rendering {
  Reals depth;
  bool* mask;
  Reals xyz, normals;
  uint8_t* colors;
  int64_t* faces;

  PYROBUST_HD bool needs_shading() const { return xyz.address || normals.address || colors; }
};

struct RenderJob {
  points::Mesh<float> mesh;
  Matrices poses, intrinsics;
  int64_t pose_count;
  int height, width;
  float near;
  Rendering out;

  PYROBUST_HD int64_t pixels() const { return int64_t{height} * width; }
};

PYROBUST_DECLARE_SCHEDULES(void run(Call&, const RenderJob&))

}  // namespace pyrobust::pose
