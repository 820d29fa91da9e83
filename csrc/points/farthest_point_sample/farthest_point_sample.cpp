#include "points/farthest_point_sample/farthest_point_sample.h"

namespace pyrobust::points {
namespace {

// An empty cloud has no row to start at, and gives only padding.
void check_start(Call& call, const CloudArgument& cloud, int64_t start) {
  const OptionalArray& lengths = std::get<1>(cloud);
  std::vector<int64_t> sizes{points_of(cloud).dim(-2)};
  if (start > 0 && lengths && call.may_inspect(*lengths)) sizes = call.fetch<int64_t>(*lengths);
  if (start < 0) throw IndexError("start must not be negative, got ", start);
  for (const int64_t size : sizes) {
    if (size > 0 && start >= size)
      throw IndexError("start must be from 0 to ", size - 1, ", got ", start);
  }
}

}  // namespace

void farthest_point_sample(Call& call, const CloudArgument& cloud, int64_t k, int64_t start) {
  if (k < 0) throw ValueError("k must not be negative, got ", k);
  with_float_type(points_of(cloud).dtype, [&](auto zero) {
    using T = decltype(zero);
    FarthestJob<T> job{checked_index<T>(call, cloud, kMostInRegisters<T>), k, start, nullptr,
                       nullptr};
    check_start(call, cloud, start);
    job.output = call.output<int64_t>("indices", batched_like(points_of(cloud), {k}));
    if (job.index.leaves)
      job.squares = call.workspace<T>(job.index.clouds.batch * job.slots_per_cloud());
    PYROBUST_DISPATCH(call, run(call, job));
  });
}

}  // namespace pyrobust::points
