#include "points/sample_surface/sample_surface.h"

namespace pyrobust::points {
namespace {

constexpr float kLargestCoordinate = 1e9f;  // an area's square must fit in a float

}  // namespace

void sample_surface(Call& call, const Array& points, const Array& faces,
                    const OptionalArray& normals, const OptionalArray& colors,
                    const OptionalArray& uv, const OptionalArray& texture, int64_t n,
                    uint64_t seed) {
  if (n < 0) throw ValueError("n must not be negative, got ", n);
  with_float_type(points.dtype, [&](auto zero) {
    using T = decltype(zero);
    const Mesh<T> mesh =
        checked_mesh<T>(call, {points, faces, normals, colors, uv, texture}, kLargestCoordinate);
    if (mesh.faces.count == 0) throw ValueError("cannot draw from a mesh without faces");
    const auto rows = [&](const char* name) {
      return reinterpret_cast<Xyz<T>*>(call.output<T>(name, {n, 3}));
    };
    const SurfaceJob<T> job{mesh,
                            AreaTable::allocate(call, mesh.faces.count),
                            n,
                            mix_bits(seed),
                            rows("points"),
                            rows("normals"),
                            mesh.has_colors() ? call.output<uint8_t>("colors", {n, 3}) : nullptr,
                            call.output<int64_t>("faces", {n})};
    PYROBUST_DISPATCH(call, run(call, job));
    if (call.may_inspect(points) && call.fetch(job.table.group_sums + job.table.groups - 1) == 0) {
      throw ValueError("cannot draw from a mesh whose faces have no area");
    }
  });
}

}  // namespace pyrobust::points
