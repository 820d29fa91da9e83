// The spatial index: a balanced k-d tree of each cloud, with a tight box round every node.
//
// Node 1 is the root, and node n has children 2n and 2n + 1. A node's points fill consecutive
// slots, and its left child is full before its right one gets any. So the shape depends on the
// count alone, and no distribution of points makes the tree deep.
#pragma once

#include "points/clouds/clouds.h"
#include "points/index/vectors.h"

namespace pyrobust::points {

constexpr int kLeafSize = 8;
constexpr int32_t kNoRow = kLargest<int32_t>;

// Squared distances between coordinates up to this size are finite.
template <class T>
constexpr T kCoordinateLimit = T(sizeof(T) == 4 ? 1e18 : 1e150);

// Unchecked NaN and infinity become far outliers, so that no search meets them.
template <class T>
PYROBUST_HD Xyz<T> bounded(const Xyz<T>& p, T limit = kCoordinateLimit<T>) {
  return {clamp(p.x, -limit, limit), clamp(p.y, -limit, limit), clamp(p.z, -limit, limit)};
}

// The power of two, at least 1, that brings `size` to `spare_bits` below the coordinate limit.
// Multiplying by it is exact, and keeps the squares of tiny distances from becoming zero.
template <class T>
PYROBUST_HD T magnification(T size, int spare_bits) {
  constexpr int kLimitExponent = sizeof(T) == 4 ? 59 : 498;
  int exponent = 0;
  std::frexp(size, &exponent);
  const int shift = size > 0 ? kLimitExponent - spare_bits - exponent : kLargest<int>;
  return std::ldexp(T(1), clamp(shift, 0, 2 * kLimitExponent));
}

// For a cloud whose largest coordinate is `size`. A query that the spare bits do not cover is so
// far away that all of the cloud is at one distance from it, to within rounding.
template <class T>
PYROBUST_HD T scale_of_cloud(T size) {
  return magnification(size, std::numeric_limits<T>::digits + 2);
}

template <class T>
struct alignas(16) Node {
  Xyz<T> low, high;
  int32_t first_row;  // the lowest inside, which lets a search skip ties that it would lose

  PYROBUST_HD static Node empty() {
    constexpr T far = kInfinity<T>;
    return {{far, far, far}, {-far, -far, -far}, kNoRow};
  }

  PYROBUST_HD int widest_axis() const {
    const Xyz<T> size = difference(high, low);
    return size.x >= size.y && size.x >= size.z ? 0 : size.y >= size.z ? 1 : 2;
  }

  // The scale of a cloud with this box.
  PYROBUST_HD T cloud_scale() const {
    return scale_of_cloud(greater(largest_coordinate(low), largest_coordinate(high)));
  }
};

// Slots beyond the cloud's length hold NaN.
template <class T>
struct alignas(16) Leaf {
  T x[kLeafSize], y[kLeafSize], z[kLeafSize];
  int32_t rows[kLeafSize];
};

PYROBUST_HD int height_for(int64_t count) {
  return count > kLeafSize ? bit_width((count - 1) / kLeafSize) : 0;
}

// One cloud's tree. Its coordinates are the cloud's times `scale`.
template <class T>
struct Tree {
  Node<T>* nodes;
  Leaf<T>* leaves;
  uint32_t root;        // a short cloud of a batch uses only the leftmost subtree
  uint32_t first_leaf;  // the node of leaves[0]
  int32_t length;
  T scale;

  PYROBUST_HD int32_t row_at(int64_t slot) const {
    return leaves[slot / kLeafSize].rows[slot % kLeafSize];
  }
};

// The trees of a batch, laid out in one block of memory. On CUDA, small clouds and queries have
// none.
template <class T>
struct Index {
  Clouds<T> clouds;
  Node<T>* nodes = nullptr;
  Leaf<T>* leaves = nullptr;
  T* scales = nullptr;
  int height = height_for(clouds.capacity);
  int32_t* order = nullptr;  // without trees: (B, N) rows in spatial order, if that pays

  PYROBUST_HD int64_t nodes_per_cloud() const { return int64_t{2} << height; }
  PYROBUST_HD int64_t leaves_per_cloud() const { return divide_up(clouds.capacity, kLeafSize); }

  int64_t bytes() const {
    return clouds.batch *
           (leaves_per_cloud() * sizeof(Leaf<T>) + nodes_per_cloud() * sizeof(Node<T>) + sizeof(T));
  }

  void place_at(void* memory) {
    if (!memory) return;
    leaves = static_cast<Leaf<T>*>(memory);
    nodes = reinterpret_cast<Node<T>*>(leaves + clouds.batch * leaves_per_cloud());
    scales = reinterpret_cast<T*>(nodes + clouds.batch * nodes_per_cloud());
  }

  PYROBUST_HD Tree<T> tree(int64_t b) const {
    const int32_t length = int32_t(clouds.length(b));
    return {nodes + b * nodes_per_cloud(),
            leaves + b * leaves_per_cloud(),
            1u << (clouds.lengths ? height - height_for(length) : 0),
            1u << height,
            length,
            scales[b]};
  }
};

}  // namespace pyrobust::points
