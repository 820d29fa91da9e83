// A face is drawn in two steps: a group of faces, then one of its own. Each step's areas are
// rounded to whole shares of its largest, so that sums are exact in any order and both devices
// agree.
#pragma once

#include "points/mesh/mesh.h"

namespace pyrobust::points {

void sample_surface(Call& call, const Array& points, const Array& faces,
                    const OptionalArray& normals, const OptionalArray& colors,
                    const OptionalArray& uv, const OptionalArray& texture, int64_t n,
                    uint64_t seed);

constexpr int kGroupFaces = 256;
constexpr float kWholeFace = 1 << 23, kWholeGroup = 1 << 30;  // the shares of the largest

// Up to a constant factor. 0 for a face that is not finite.
template <class T>
PYROBUST_HD float area_of(const Triangle<T>& face) {
  const Xyz<T> n = face.normal();
  const float area = std::sqrt(float(n.x * n.x + n.y * n.y + n.z * n.z));
  return area <= kLargest<float> ? area : 0;
}

// An area that is not 0 is above 1e-23, so nothing here overflows.
PYROBUST_HD uint32_t share_of(float area, float largest, float whole) {
  return largest > 0 ? uint32_t(int32_t(area * (whole / largest) + 0.5f)) : 0;
}

PYROBUST_HD float group_area(uint32_t shares, float largest) {
  return float(shares) / kWholeFace * largest;
}

// Moves each of `found` on to the first of its next `count` running sums that is above its value.
// The last one is. Several searches in step hide each other's waits for memory.
template <class Sum, int kSearches>
PYROBUST_HD void find_first_above(const Sum* sums, int count, const Sum (&values)[kSearches],
                                  int32_t (&found)[kSearches]) {
  for (; count > 1; count -= count / 2) {
    for (int k = 0; k < kSearches; ++k) {
      found[k] += -int{sums[found[k] + count / 2 - 1] <= values[k]} & count / 2;
    }
  }
}

// From 0 to `count` - 1, by the high bits of `random`.
PYROBUST_HD uint64_t below(uint64_t count, uint64_t random) {
#if defined(__CUDA_ARCH__)
  return __umul64hi(count, random);
#else
  return uint64_t(static_cast<unsigned __int128>(count) * random >> 64);
#endif
}

struct AreaTable {
  uint64_t* group_sums;  // running sums of shares, over the groups
  uint32_t* face_sums;   // the same within each group, which is padded to kGroupFaces
  float* group_areas;
  int groups;

  static AreaTable allocate(Call& call, int64_t faces) {
    const int64_t groups = divide_up(faces, kGroupFaces);
    uint64_t* group_sums = call.workspace<uint64_t>(groups * (2 + kGroupFaces / 2));
    auto* face_sums = reinterpret_cast<uint32_t*>(group_sums + groups);
    return {group_sums, face_sums, reinterpret_cast<float*>(face_sums + groups * kGroupFaces),
            int(groups)};
  }
};

template <class T>
struct SurfaceJob {
  Mesh<T> mesh;
  AreaTable table;
  int64_t n;
  uint64_t seed;
  Xyz<T>*points, *normals;
  uint8_t* colors;  // null if the mesh has none
  int64_t* faces;

  PYROBUST_HD uint64_t random(int64_t i, int use) const {
    return mix_bits(seed + (3 * uint64_t(i) + use) * 0x9e3779b97f4a7c15ull);
  }

  // For up to kDraws points from `first` on. -1 if no face has any area.
  template <int kDraws>
  PYROBUST_HD void choose_faces(int64_t first) const {
    const uint64_t total = table.group_sums[table.groups - 1];
    int32_t found[kDraws] = {};
    uint64_t among_groups[kDraws];
    for (int k = 0; k < kDraws; ++k) among_groups[k] = below(total, random(first + k, 0));
    find_first_above(table.group_sums, table.groups, among_groups, found);
    uint32_t among_faces[kDraws];
    for (int k = 0; k < kDraws; ++k) {
      found[k] *= kGroupFaces;
      const uint32_t shares = table.face_sums[found[k] + kGroupFaces - 1];
      among_faces[k] = uint32_t(below(shares, random(first + k, 1)));
    }
    find_first_above(table.face_sums, kGroupFaces, among_faces, found);
    for (int k = 0; k < kDraws && first + k < n; ++k) faces[first + k] = total ? found[k] : -1;
  }

  PYROBUST_HD void place_point(int64_t i) const {
    const int64_t face = faces[i];
    if (face < 0) {
      points[i] = normals[i] = {0, 0, 0};
      if (colors) colors[3 * i] = colors[3 * i + 1] = colors[3 * i + 2] = 0;
      return;
    }
    // Two cuts of 0 to 1 leave three parts that are uniform over a triangle, and add up exactly.
    const uint64_t bits = random(i, 2);
    const int32_t one = int32_t(bits >> 40), other = int32_t(bits & 0xffffff);
    const float low = float(lesser(one, other)) * 0x1p-24f;
    const float high = float(greater(one, other)) * 0x1p-24f;
    const Xyz<float> parts{low, high - low, 1 - high};
    const Xyz<T> weights{parts.x, parts.y, parts.z};
    const Xyz<int32_t> corners = mesh.faces[face];
    const Triangle<T> triangle = rows_at<T>(mesh.points, corners);
    points[i] = triangle.at(weights);
    Xyz<T> normal = mesh.normal_at(corners, weights);
    if (!normalise(normal)) normalise(normal = triangle.normal());
    normals[i] = normal;
    if (colors) mesh.write_color(colors + 3 * i, face, corners, parts);
  }
};

PYROBUST_DECLARE_SCHEDULES(template <class T> void run(Call&, const SurfaceJob<T>&))

}  // namespace pyrobust::points
