#include "points/statistical_inliers/statistical_inliers.h"

namespace pyrobust::points {

void statistical_inliers(Call& call, const CloudArgument& points, int64_t k, double std_ratio) {
  if (k < 2) throw ValueError("k must be at least 2, as it counts the point itself, got ", k);
  require_positive("std_ratio", std_ratio);
  const Array& array = points_of(points);
  with_float_type(array.dtype, [&](auto zero) {
    using T = decltype(zero);
    const Index<T> index = checked_index<T>(call, points, kMostToScan);
    const int64_t batch = index.clouds.batch, runs = divide_up(index.clouds.capacity, kRunLength);
    double* spacings = call.workspace<double>(array.count() / 3 + batch * (runs + 1));
    double* sums = spacings + array.count() / 3;
    const InliersJob<T> job{make_self_search(call, index, k),
                            std_ratio,
                            runs,
                            spacings,
                            sums,
                            sums + batch * runs,
                            call.output<bool>("mask", batched_like(array, {array.dim(-2)}))};
    if (array.count() > 0) PYROBUST_DISPATCH(call, run(call, job));
  });
}

}  // namespace pyrobust::points
