#include "points/icp/icp.h"

namespace pyrobust::points {
namespace {

// CUDA queues every iteration, since only the device knows when a start has converged.
constexpr int64_t kMostIterations = 10'000;

template <class T>
const T* checked_normals(Call& call, const OptionalArray& normals, const CloudArgument& target) {
  if (!normals) return nullptr;
  const CloudNames names{"target_normals", "lengths",
                         points_of(target).ndim() == 3 ? "B M 3" : "M 3"};
  return checked_clouds<T>(call, *normals, std::get<1>(target), names).points;
}

// One that flattens the source, as a placeholder of zeros does, would score best of all starts.
Matrices checked_starts(Call& call, const Array& init) {
  const Matrices starts = checked_transforms(call, init, "init");
  if (!call.may_inspect(init)) return starts;
  const std::vector<double> values = call.fetch<double>(init);
  for (int64_t first = 0, h = 0; first < init.count(); first += 4 * init.dim(-2), ++h) {
    const auto row = [&](int i) {
      const double* m = &values[first + 4 * i];
      const Xyz<double> direction{m[0], m[1], m[2]};
      return scaled(direction, 1 / largest_coordinate(direction));
    };
    if (!(std::fabs(dot(row(0), cross(row(1), row(2)))) > 1e-6)) {
      throw ValueError("init", init.ndim() == 3 ? text("[", h, "]") : "",
                       " must hold a rotation, but its first three columns are singular");
    }
  }
  return starts;
}

}  // namespace

void icp(Call& call, const CloudArgument& source, const CloudArgument& target, double max_distance,
         const Array& init, const OptionalArray& target_normals, int64_t max_iterations,
         double tolerance) {
  require_positive("max_distance", max_distance);
  if (max_iterations < 0 || max_iterations > kMostIterations) {
    throw ValueError("max_iterations must be from 0 to ", kMostIterations, ", got ",
                     max_iterations);
  }
  if (!(tolerance >= 0)) throw ValueError("tolerance must be 0 or more, got ", tolerance);
  with_float_type(points_of(source).dtype, [&](auto zero) {
    using T = decltype(zero);
    // Even a small target gets a tree, which every round searches.
    const auto [queries, index] =
        checked_pair<T>(call, source, {"source", "query_lengths", "N 3|B N 3"}, target,
                        {"target", "lengths", "M 3|B M 3"}, -1);
    call.expect(init, "init", "4 4|3 4|B 4 4|B 3 4");
    const Array* batched = &init;
    for (const Array* each : {&points_of(source), &points_of(target)}) {
      if (each->ndim() == 3) batched = each;
    }
    const Shape each = batched_like(*batched, {});
    const IcpJob<T> job{make_search(queries, index, 1, max_distance),
                        checked_normals<T>(call, target_normals, target),
                        checked_starts(call, init),
                        each.empty() ? 1 : each[0],
                        max_iterations,
                        tolerance,
                        call.output<T>("transform", batched_like(*batched, {4, 4})),
                        call.output<T>("fitness", each),
                        call.output<T>("rmse", each),
                        call.output<int64_t>("iterations", each),
                        call.output<bool>("converged", each)};
    PYROBUST_DISPATCH(call, run(call, job));
  });
}

}  // namespace pyrobust::points
