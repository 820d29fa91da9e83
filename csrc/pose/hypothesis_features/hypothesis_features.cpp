#include "pose/hypothesis_features/hypothesis_features.h"

#include "points/clouds/clouds.h"
#include "points/depth_normals/depth_normals.h"

namespace pyrobust::pose {
namespace {

constexpr int64_t kLongestSide = 1 << 15;  // so that a pixel's index and square fit 32 bits

const float* scene_normals(Call& call, const Array& depth, const Matrices& K, bool zephyr) {
  using namespace points;
  // ZePHyR divides metres by 10000. That changes no direction, only the rounding.
  const Depths<float, float> depths{
      depth.data<float>(), nullptr,         1, depth.dim(0), depth.dim(1),
      zephyr ? 1e-4f : 1,  kLargest<float>, K};
  NormalsMethod method;
  method.zephyr = zephyr;
  float* normals = call.workspace<float>(3 * depth.count());
  write_depth_normals(call, depths, method, normals);
  return normals;
}

}  // namespace

Features Features::allocate(Call& call, const FeatureJob& job, int64_t kept, bool room_for_all) {
  const int64_t n = job.point_count;
  return {call.output<float>("features", {room_for_all ? job.pose_count : kept, n, kFeatures}),
          call.output<int32_t>("pixels", {kept, n, 2}), call.output<bool>("valid", {kept, n}),
          call.output<int64_t>("kept", {kept})};
}

void hypothesis_features(Call& call, const Array& rgb, const Array& depth, const Array& K,
                         const Array& poses, const Array& points, const Array& normals,
                         const Array& colors, double max_inconsistent, bool keep_all, bool zephyr,
                         bool room_for_all) {
  call.expect(rgb, "rgb", "H W 3");
  call.expect(depth, "depth", "H W");
  call.expect(K, "K", "3 3");
  call.expect(poses, "poses", "P 4 4|P 3 4");
  points::checked_clouds<float>(call, points, std::nullopt, {"points", "", "N 3"});
  points::checked_clouds<float>(call, normals, std::nullopt, {"normals", "", "N 3"});
  call.expect(colors, "colors", "N 3");
  if (depth.count() == 0 || greater(depth.dim(0), depth.dim(1)) > kLongestSide) {
    throw ValueError("the image's sides must be from 1 to ", kLongestSide, ", got ",
                     describe(depth.shape));
  }
  if (points.count() == 0) throw ValueError("the model is empty: points has shape (0, 3)");
  if (!(max_inconsistent >= 0 && max_inconsistent <= 1)) {
    throw ValueError("max_inconsistent is a share, from 0 to 1, got ", max_inconsistent);
  }
  const Matrices intrinsics = checked_intrinsics(call, K);
  const FeatureJob job{rgb.data<uint8_t>(),
                       depth.data<float>(),
                       scene_normals(call, depth, intrinsics, zephyr),
                       static_cast<int>(depth.dim(0)),
                       static_cast<int>(depth.dim(1)),
                       intrinsics[0],
                       checked_transforms(call, poses, "poses"),
                       poses.dim(0),
                       points.data<float>(),
                       normals.data<float>(),
                       colors.data<uint8_t>(),
                       points.dim(0),
                       max_inconsistent,
                       keep_all,
                       zephyr};
  PYROBUST_DISPATCH(call, run(call, job, room_for_all));
}

}  // namespace pyrobust::pose
