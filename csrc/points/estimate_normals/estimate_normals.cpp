#include "points/estimate_normals/estimate_normals.h"

namespace pyrobust::points {
namespace {

Matrices checked_viewpoints(Call& call, const Array& viewpoint, bool batched) {
  call.expect(viewpoint, "viewpoint", batched ? "3|B 3" : "3");
  if (call.may_inspect(viewpoint)) {
    for (const double value : call.fetch<double>(viewpoint)) {
      if (!std::isfinite(value)) throw ValueError("viewpoint must be finite, but holds ", value);
    }
  }
  return {call.resident<double>(viewpoint), viewpoint.ndim() == 2 ? 3 : 0};
}

}  // namespace

void estimate_normals(Call& call, const CloudArgument& points, int64_t k,
                      std::optional<double> radius, const Array& viewpoint) {
  if (k < 3) throw ValueError("k must be at least 3, the points that make a plane, got ", k);
  const Array& array = points_of(points);
  with_float_type(array.dtype, [&](auto zero) {
    using T = decltype(zero);
    const Index<T> index = checked_index<T>(call, points, kMostToScan);
    const NormalsJob<T> job{make_self_search(call, index, k, radius),
                            checked_viewpoints(call, viewpoint, array.ndim() == 3),
                            call.output<T>("normals", array.shape)};
    PYROBUST_DISPATCH(call, run(call, job));
  });
}

}  // namespace pyrobust::points
