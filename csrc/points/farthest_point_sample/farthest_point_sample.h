// Exact farthest-point sampling. A new sample can change only the points of a subtree whose box is
// nearer to it than the subtree's farthest point is to the earlier samples; the rest are skipped.
#pragma once

#include "points/index/index.h"

namespace pyrobust::points {

void farthest_point_sample(Call& call, const CloudArgument& cloud, int64_t k, int64_t start);

// On CUDA a block keeps a cloud of up to so many points in its registers, and needs no tree.
template <class T>
constexpr int kMostInRegisters = 32768 / sizeof(T);

// The squared distance of a point that has been chosen, or of a slot with no point.
template <class T>
constexpr T kTaken = -1;

template <class T>
struct Farthest {
  T squared;
  int32_t row;

  PYROBUST_HD bool beats(const Farthest& other) const {
    return squared > other.squared || (squared == other.squared && row < other.row);
  }
};

template <class T>
struct FarthestJob {
  Index<T> index;
  int64_t k, start;
  T* squares;  // for each slot of each cloud
  int64_t* output;

  PYROBUST_HD int64_t slots_per_cloud() const { return index.leaves_per_cloud() * kLeafSize; }

  // `start` is checked, unless the lengths are on the device and checks are off.
  PYROBUST_HD int32_t first_row(int32_t length) const {
    return int32_t(lesser<int64_t>(start, length - 1));
  }

  PYROBUST_HD Xyz<T> in_tree_scale(const Tree<T>& tree, int64_t b, int32_t row) const {
    return scaled(bounded(index.clouds.at(b, row)), tree.scale);
  }
};

// The box of subtree `i` of those with 2^height leaves, or all of space if that is the only one.
template <class T>
PYROBUST_HD Node<T> subtree_box(const Tree<T>& tree, int height, int64_t i) {
  if (height < height_for(tree.length)) return tree.nodes[(tree.first_leaf >> height) + i];
  const Node<T> empty = Node<T>::empty();
  return {empty.high, empty.low, 0};
}

// V is T, or a vector of it. Rounding is monotonic, so no point in the box is nearer than this.
template <class V, class T>
PYROBUST_HD V squared_gap(const Xyz<V>& low, const Xyz<V>& high, const Xyz<T>& q) {
  const auto gap = [](V from, V to, T at) { return greater(lesser(at - V{}, to), from) - at; };
  const Xyz<V> d{gap(low.x, high.x, q.x), gap(low.y, high.y, q.y), gap(low.z, high.z, q.z)};
  return dot(d, d);
}

PYROBUST_DECLARE_SCHEDULES(template <class T> void run(Call&, const FarthestJob<T>&))

}  // namespace pyrobust::points
