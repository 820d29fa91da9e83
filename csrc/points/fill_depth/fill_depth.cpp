#include "points/fill_depth/fill_depth.h"

namespace pyrobust::points {

void fill_depth(Call& call, const Array& depth, double scale, double max_distance) {
  if (!(max_distance >= 0)) {
    throw ValueError("max_distance must not be negative, got ", max_distance);
  }
  with_depths(call, {depth, std::nullopt, scale, std::nullopt}, [&](const auto& depths) {
    using T = decltype(depths.scale);
    if (greater(depths.height, depths.width) > kLongestFilledSide) {
      throw ValueError("depth must have no side over ", kLongestFilledSide, ", got ",
                       describe(depth.shape));
    }
    T* out = call.output<T>("depth", depth.shape);
    if (depth.count() == 0) return;
    const int height = int(depths.height), width = int(depths.width), bands = (height + 31) / 32;
    const HoleJob<T> job{{call.workspace<uint32_t>(depths.batch * bands * width), bands, width},
                         depths.batch,
                         height,
                         width,
                         int(lesser<double>(max_distance * max_distance, 1 << 30)),
                         out};
    PYROBUST_DISPATCH(call, run(call, depths, job));
  });
}

}  // namespace pyrobust::points
