// Over the index's buckets of 32 points stands a tree whose nodes have a child in each SIMD lane.
// One cloud is sampled by one thread: a step takes less time than a hand-over would.
#include <algorithm>

#include "core/interrupt.h"
#include "core/parallel.h"
#include "core/simd.h"
#include "points/farthest_point_sample/farthest_point_sample.h"

namespace pyrobust::points::PYROBUST_SCHEDULE {
namespace {

template <class T>
class Sampler {
  using V = simd::Vec<T>;
  using Rows = simd::Mask<V>;
  static constexpr int kFan = simd::kLanes<T>, kFanHeight = kFan == 8 ? 3 : 2;
  static constexpr int kBucketHeight = 2, kBucketSize = kLeafSize << kBucketHeight;

  struct Children {
    Xyz<V> low, high;
    V squared;  // and the row, of each child's farthest point
    Rows row;
  };

 public:
  Sampler(const Tree<T>& tree, T* squares)
      : tree_(tree), squares_(squares), slots_(divide_up(tree.length, kLeafSize) * kLeafSize) {
    std::fill_n(squares, tree.length, kInfinity<T>);
    std::fill(squares + tree.length, squares + slots_, kTaken<T>);
    int64_t count = divide_up(tree.length, kBucketSize);
    for (int height = kBucketHeight; levels_ == 0 || count > 1; height += kFanHeight) {
      level_starts_[levels_++] = nodes_.size();
      for (int64_t first = 0; first < count; first += kFan) add_node(height, first, count);
      count = divide_up(count, kFan);
    }
  }

  // Takes the point `row`, which lies at `q`, and gives the next.
  int32_t take(int32_t row, const Xyz<T>& q) {
    q_ = q, row_ = row;
    return update(levels_ - 1, 0).row;
  }

 private:
  void add_node(int height, int64_t first, int64_t count) {
    Children node{{}, {}, simd::splat(kTaken<T>), Rows{} + kNoRow};
    for (int i = 0; i < kFan && first + i < count; ++i) {
      const Node<T> box = subtree_box(tree_, height, first + i);
      node.low.x[i] = box.low.x, node.low.y[i] = box.low.y, node.low.z[i] = box.low.z;
      node.high.x[i] = box.high.x, node.high.y[i] = box.high.y, node.high.z[i] = box.high.z;
      node.squared[i] = kInfinity<T>;
    }
    nodes_.push_back(node);
  }

  // Leaves in every lane the best of them by `better`.
  template <class W, class Better>
  PYROBUST_HD static W across(W v, const Better& better) {
    if constexpr (kFan == 8) {
      v = better(v, simd::shuffle<4, 5, 6, 7, 0, 1, 2, 3>(v, v));
      v = better(v, simd::shuffle<2, 3, 0, 1, 6, 7, 4, 5>(v, v));
      return better(v, simd::shuffle<1, 0, 3, 2, 5, 4, 7, 6>(v, v));
    } else {
      v = better(v, simd::shuffle<2, 3, 0, 1>(v, v));
      return better(v, simd::shuffle<1, 0, 3, 2>(v, v));
    }
  }

  template <int kCount>
  PYROBUST_HD static Farthest<T> farthest_of(const V (&squared)[kCount],
                                             const Rows (&rows)[kCount]) {
    V most = squared[0];
    for (const V& each : squared) most = simd::max(most, each);
    most = across(most, [](V a, V b) { return simd::max(a, b); });
    Rows lowest = Rows{} + kNoRow;
    for (int i = 0; i < kCount; ++i)
      lowest = lesser(lowest, rows[i] | ((squared[i] != most) & kNoRow));
    return {most[0], int32_t(across(lowest, [](Rows a, Rows b) { return lesser(a, b); })[0])};
  }

  PYROBUST_HD Farthest<T> update_bucket(int64_t bucket) {
    V squared[kBucketSize / kFan];
    Rows rows[kBucketSize / kFan];
    const Xyz<T> q = q_;
    for (int i = 0; i < kBucketSize / kFan; ++i) {
      // The last bucket may be short, and then repeats its end.
      const int64_t slot = lesser(bucket * kBucketSize + i * kFan, slots_ - kFan);
      const Leaf<T>& leaf = tree_.leaves[uint64_t(slot) / kLeafSize];
      const int at = slot & (kLeafSize - 1);
      const Xyz<V> d{simd::load(leaf.x + at) - q.x, simd::load(leaf.y + at) - q.y,
                     simd::load(leaf.z + at) - q.z};
      rows[i] = __builtin_convertvector((simd::load<int32_t, kFan>(leaf.rows + at)), Rows);
      const V nearest = simd::min(dot(d, d), simd::load(squares_ + slot));
      squared[i] = rows[i] == row_ ? simd::splat(kTaken<T>) : nearest;
      simd::store(squares_ + slot, squared[i]);
    }
    return farthest_of(squared, rows);
  }

  Farthest<T> update(int level, int64_t index) {
    Children& node = nodes_[level_starts_[level] + index];
    V squared = node.squared;
    Rows rows = node.row;
    unsigned stale = simd::bits((squared_gap(node.low, node.high, q_) < squared) | (rows == row_));
    for (; stale; stale &= stale - 1) {
      const int i = __builtin_ctz(stale);
      const int64_t child = index * kFan + i;
      const Farthest<T> found = level == 0 ? update_bucket(child) : update(level - 1, child);
      const Rows lane = simd::iota<simd::Lane<Rows>>() == i;
      squared = lane ? simd::splat(found.squared) : squared;
      rows = lane ? Rows{} + found.row : rows;
    }
    node.squared = squared, node.row = rows;
    return farthest_of({squared}, {rows});
  }

  const Tree<T> tree_;
  T* const squares_;
  const int64_t slots_;
  std::vector<Children> nodes_;
  int64_t level_starts_[16];
  int levels_ = 0;
  Xyz<T> q_;
  int32_t row_;
};

}  // namespace

template <class T>
void run(Call& call, const FarthestJob<T>& job) {
  parallel_tasks(call, job.index.clouds.batch, [&](int64_t b) {
    const int64_t count = lesser(job.k, job.index.clouds.length(b));
    int64_t* output = job.output + b * job.k;
    std::fill(output + count, output + job.k, -1);
    if (count == 0) return;
    const Tree<T> tree = job.index.tree(b);
    Sampler<T> sampler(tree, job.squares + b * job.slots_per_cloud());
    output[0] = job.first_row(tree.length);
    for (int64_t i = 1; i < count; ++i) {
      if (i % 1024 == 0) throw_if_interrupted();
      output[i] = sampler.take(output[i - 1], job.in_tree_scale(tree, b, output[i - 1]));
    }
  });
}

template void run(Call&, const FarthestJob<float>&);
template void run(Call&, const FarthestJob<double>&);

}  // namespace pyrobust::points::PYROBUST_SCHEDULE
