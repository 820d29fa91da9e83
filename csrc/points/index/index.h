// The cloud argument of a neighbour op, and the op that builds an index to keep.
#pragma once

#include <tuple>

#include "points/index/tree.h"

namespace pyrobust::points {

// Points, lengths, and what build_index made of them if the caller kept it.
using CloudArgument = std::tuple<Array, OptionalArray, OptionalArray>;

inline const Array& points_of(const CloudArgument& cloud) { return std::get<0>(cloud); }

void build_index(Call& call, const CloudArgument& cloud);

// On CUDA a search scans a cloud of up to so many points, which is quicker than to build its tree.
constexpr int64_t kMostToScan = 2048;

// Checks a cloud, and finds or builds its index. On CUDA, a cloud of up to `most_without_tree`
// points gets no tree.
template <class T>
Index<T> checked_index(Call& call, const CloudArgument& cloud, int64_t most_without_tree);

// The same for queries and then points. The queries' index serves only to visit them in order.
template <class T>
std::pair<Index<T>, Index<T>> checked_pair(Call& call, const CloudArgument& queries,
                                           const CloudNames& query_names,
                                           const CloudArgument& points, const CloudNames& names,
                                           int64_t most_without_tree);

// The row to visit at `slot`, which may be beyond the cloud's length.
template <class T>
PYROBUST_HD int32_t visited_row(const Index<T>& queries, int64_t b, int64_t slot) {
  if (slot >= queries.clouds.length(b)) return int32_t(slot);
  if (queries.leaves)
    return queries.leaves[b * queries.leaves_per_cloud() + slot / kLeafSize].rows[slot % kLeafSize];
  return queries.order ? queries.order[b * queries.clouds.capacity + slot] : int32_t(slot);
}

PYROBUST_DECLARE_SCHEDULES(template <class T> void build(Call&, const Index<T>&))

namespace on_cuda {
// Builds the trees of `points`, and orders `queries`, with one workspace for both and for the trees
// if they have no place yet. Either may be null.
template <class T>
void prepare(Call& call, Index<T>* points, Index<T>* queries);
}  // namespace on_cuda

}  // namespace pyrobust::points
