#include "points/knn/knn.h"

namespace pyrobust::points {

void knn(Call& call, const std::optional<CloudArgument>& query, const CloudArgument& points,
         int64_t k, std::optional<double> radius) {
  const Array& first = points_of(query ? *query : points);
  with_float_type(first.dtype, [&](auto zero) {
    using T = decltype(zero);
    const auto [queries, index] = [&] {
      if (query) {
        return checked_pair<T>(call, *query, {"query", "query_lengths", "Q 3|B Q 3"}, points,
                               {"points", "lengths", first.ndim() == 3 ? "B N 3" : "N 3"},
                               kMostToScan);
      }
      const Index<T> own = checked_index<T>(call, points, kMostToScan);
      return std::pair{own, own};
    }();
    const Shape shape = batched_like(first, {first.dim(-2), k});
    const KnnJob<T> job{make_search(queries, index, k, radius), k,
                        call.output<T>("distances", shape), call.output<int64_t>("indices", shape)};
    PYROBUST_DISPATCH(call, run(call, job));
  });
}

}  // namespace pyrobust::points
