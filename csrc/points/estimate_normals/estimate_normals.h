#pragma once

#include "core/geometry.h"
#include "points/estimate_normals/plane.h"
#include "points/index/search.h"

namespace pyrobust::points {

void estimate_normals(Call& call, const CloudArgument& points, int64_t k,
                      std::optional<double> radius, const Array& viewpoint);

template <class T>
struct NormalsJob {
  Search<T> search;
  Matrices viewpoints;
  T* normals;

  PYROBUST_HD Xyz<double> point(int64_t b, int32_t row) const {
    return widened(search.points.clouds.at(b, row));
  }

  // From `centre` to the viewpoint, as plane_normal wants it.
  PYROBUST_HD Xyz<double> view(int64_t b, const Xyz<double>& centre) const {
    const double* eye = viewpoints[b];
    const Xyz<double> ray = difference({eye[0], eye[1], eye[2]}, centre);
    const double size = largest_coordinate(ray);
    return size > 1e-300 ? scaled(ray, 1 / size) : Xyz<double>{0, 0, 1};
  }

  // Doubles hold the square of any float, but that of a tiny double needs the cloud's scale.
  template <class V>
  PYROBUST_HD static Xyz<V> offset(const Xyz<V>& neighbour, const Xyz<V>& centre, T cloud_scale) {
    const Xyz<V> d = difference(neighbour, centre);
    return sizeof(T) == 4 ? d : scaled(d, double(cloud_scale) * 0x1p-16);
  }

  PYROBUST_HD void write(int64_t b, const Found<T>& found, const Xyz<double>& n) const {
    T* row = normals + 3 * (b * search.points.clouds.capacity + found.row);
    const bool is_padding = found.count == 0;
    row[0] = is_padding ? 0 : T(n.x), row[1] = is_padding ? 0 : T(n.y),
    row[2] = is_padding ? 0 : T(n.z);
  }

  PYROBUST_HD void finish(int64_t b, const Found<T>& found) const {
    const Xyz<double> centre = point(b, found.row);
    Moments<double> moments;
    for (int j = 0; j < found.count; ++j)
      moments.add(offset(point(b, found.neighbour(j)), centre, found.cloud_scale));
    const auto root = [](double value) { return std::sqrt(value); };
    write(b, found, plane_normal(moments, double(found.count), view(b, centre), root));
  }
};

PYROBUST_DECLARE_SCHEDULES(template <class T> void run(Call&, const NormalsJob<T>&))

}  // namespace pyrobust::points
