#include "pose/render/render.h"

namespace pyrobust::pose {
namespace {

// Products of two coordinates, each times a focal length, must fit in a float.
constexpr float kLargestCoordinate = 1e12f;

Rendering allocate(Call& call, const Shape& plane, int outputs, bool wide) {
  Shape rows = plane;
  rows.push_back(3);
  const auto reals = [&](const char* name, const Shape& shape) {
    return Reals{call.output(name, wide ? DType::float64 : DType::float32, shape).address, wide};
  };
  Rendering out{};
  out.depth = reals("depth", plane);
  if (outputs & kMask) out.mask = call.output<bool>("mask", plane);
  if (outputs & kXyz) out.xyz = reals("xyz", rows);
  if (outputs & kNormals) out.normals = reals("normals", rows);
  if (outputs & kColors) out.colors = call.output<uint8_t>("colors", rows);
  if (outputs & kFaces) out.faces = call.output<int64_t>("faces", plane);
  return out;
}

}  // namespace

void render(Call& call, const Array& points, const Array& faces, const OptionalArray& normals,
            const OptionalArray& colors, const OptionalArray& uv, const OptionalArray& texture,
            const Array& poses, const Array& K, int64_t height, int64_t width, double near,
            int outputs, bool as_float64) {
  call.expect(poses, "poses", "P 4 4|P 3 4|4 4|3 4");
  const bool batched = poses.ndim() == 3;
  call.expect(K, "K", batched ? "3 3|P 3 3" : "3 3");
  if (lesser(height, width) < 1 || greater(height, width) > kLongestRenderedSide) {
    throw ValueError("size must have sides from 1 to ", kLongestRenderedSide, ", got ",
                     describe({height, width}));
  }
  if (!(near >= 1e-12 && near <= kLargestCoordinate)) {
    throw ValueError("near must be from 1e-12 to ", kLargestCoordinate, ", got ", near);
  }
  Shape plane{height, width};
  if (batched) plane.insert(plane.begin(), poses.dim(0));
  const RenderJob job{
      points::checked_mesh(call, {points, faces, normals, colors, uv, texture}, kLargestCoordinate),
      checked_transforms(call, poses, "poses"),
      checked_intrinsics(call, K),
      batched ? poses.dim(0) : 1,
      int(height),
      int(width),
      float(near),
      allocate(call, plane, outputs, as_float64)};
  if (job.pose_count > 0) PYROBUST_DISPATCH(call, run(call, job));
}

}  // namespace pyrobust::pose
