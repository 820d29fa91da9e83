#include "points/index/index.h"

namespace pyrobust::points {
namespace {

// A GPU gains nothing from ordering so few queries.
constexpr int64_t kMostUnordered = 8191;

// It has trees if the caller kept them.
template <class T>
Index<T> checked(Call& call, const CloudArgument& cloud, const CloudNames& names) {
  const auto& [points, lengths, kept] = cloud;
  const bool check_finite = call.check_finite;
  if (kept) call.check_finite = false;  // that was done when the index was built
  Index<T> index{checked_clouds<T>(call, points, lengths, names, kCoordinateLimit<T>)};
  call.check_finite = check_finite;
  if (index.clouds.batch >= kLargest<int32_t>) {
    throw ValueError("a batch must have fewer than 2^31 clouds, got ", index.clouds.batch);
  }
  if (!kept) return index;
  if (kept->bytes() != index.bytes()) throw ValueError("the index does not belong to these points");
  index.place_at(kept->address);
  return index;
}

template <class T>
void build_on_cpu(Call& call, Index<T>* points, Index<T>* queries) {
  for (Index<T>* index : {queries, points}) {
    if (!index) continue;
    if (!index->leaves) index->place_at(call.workspace<uint8_t>(index->bytes()));
    PYROBUST_DISPATCH_CPU(build(call, *index));
  }
}

template <class T>
void prepare(Call& call, Index<T>* points, Index<T>* queries = nullptr) {
  PYROBUST_IF_CUDA(call, on_cuda::prepare(call, points, queries))
  build_on_cpu(call, points, queries);
}

// `index`, if it still needs preparing.
template <class T>
Index<T>* unprepared(const Call& call, Index<T>& index, int64_t most_to_skip_on_gpu) {
  const bool is_skipped = call.on_gpu() && index.clouds.capacity <= most_to_skip_on_gpu;
  return index.leaves || is_skipped ? nullptr : &index;
}

}  // namespace

void build_index(Call& call, const CloudArgument& cloud) {
  with_float_type(points_of(cloud).dtype, [&](auto zero) {
    auto index = checked<decltype(zero)>(call, cloud, {});
    index.place_at(call.output("trees", DType::uint8, {index.bytes()}).address);
    prepare(call, &index);
  });
}

template <class T>
Index<T> checked_index(Call& call, const CloudArgument& cloud, int64_t most_without_tree) {
  Index<T> index = checked<T>(call, cloud, {});
  prepare(call, unprepared(call, index, most_without_tree));
  return index;
}

template <class T>
std::pair<Index<T>, Index<T>> checked_pair(Call& call, const CloudArgument& queries,
                                           const CloudNames& query_names,
                                           const CloudArgument& points, const CloudNames& names,
                                           int64_t most_without_tree) {
  std::pair<Index<T>, Index<T>> pair{checked<T>(call, queries, query_names),
                                     checked<T>(call, points, names)};
  Index<T>* to_build = unprepared(call, pair.second, most_without_tree);
  const bool has_tree = to_build || pair.second.leaves;  // a scan gains nothing from order
  prepare(call, to_build, has_tree ? unprepared(call, pair.first, kMostUnordered) : nullptr);
  return pair;
}

#define INSTANTIATE(T)                                                                         \
  template Index<T> checked_index(Call&, const CloudArgument&, int64_t);                       \
  template std::pair<Index<T>, Index<T>> checked_pair(Call&, const CloudArgument&,             \
                                                      const CloudNames&, const CloudArgument&, \
                                                      const CloudNames&, int64_t);
INSTANTIATE(float)
INSTANTIATE(double)

}  // namespace pyrobust::points
