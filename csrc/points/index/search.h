// The search for one query's neighbours. It is exact: candidates are ordered by squared distance
// and then by row, so the result does not depend on the tree or on the order of the visit.
#pragma once

#include "points/index/index.h"

namespace pyrobust::points {

template <class T>
struct Search {
  Index<T> queries, points;
  int64_t k;  // from 1 to the number of points, if there are any
  T radius;   // may be infinite

  PYROBUST_HD bool is_self() const { return queries.leaves == points.leaves; }
};

template <class T>
Search<T> make_search(const Index<T>& queries, const Index<T>& points, int64_t k,
                      std::optional<double> radius = {}) {
  if (k < 1) throw ValueError("k must be at least 1, got ", k);
  if (radius) require_positive("radius", *radius);
  return {queries, points, clamp<int64_t>(points.clouds.capacity, 1, k),
          radius ? T(lesser<double>(*radius, kLargest<T>)) : kInfinity<T>};
}

// For the ops that reduce each point's neighbours. No result grows with k and bounds their work,
// which is quadratic once k nears N. So a large k is allowed only as far as knn would allow it.
template <class T>
Search<T> make_self_search(const Call& call, const Index<T>& index, int64_t k,
                           std::optional<double> radius = {}) {
  constexpr int64_t kAlwaysAllowed = 1024;
  const Search<T> search = make_search(index, index, k, radius);
  const int64_t count = greater<int64_t>(index.clouds.batch * index.clouds.capacity, 1);
  const int64_t most = greater<int64_t>(kAlwaysAllowed, call.max_bytes / sizeof(int64_t) / count);
  if (search.k > most) {
    throw ValueError("k must be at most ", most, " for ", count, " points, got ", k,
                     ". Lower it, or raise PYROBUST_MAX_BYTES.");
  }
  return search;
}

// The neighbours of the query at `row`, nearest first. A row beyond the length has none.
template <class T>
struct Found {
  int32_t row, count;
  const T* distances;
  const int32_t* rows;
  int64_t stride;
  T cloud_scale = 1;  // set by Nearest

  PYROBUST_HD T distance(int64_t j) const { return distances[j * stride]; }
  PYROBUST_HD int32_t neighbour(int64_t j) const { return rows[j * stride]; }
};

// The largest squared distance whose root is at most `radius`.
template <class T>
PYROBUST_HD T squared_reach(T radius) {
  T reach = radius * radius;
  if (!(reach < kLargest<T>)) return kLargest<T>;
  for (int step = 0; step < 2; ++step) {
    const T next = std::nextafter(reach, +kLargest<T>);
    if (std::sqrt(next) <= radius) reach = next;
  }
  return reach;
}

// What to multiply a bounded query by: the cloud's scale, unless that would overflow.
template <class T>
PYROBUST_HD T query_scale(T cloud_scale, const Xyz<T>& query) {
  const T size = largest_coordinate(query);
  return size * cloud_scale <= kCoordinateLimit<T> ? cloud_scale : magnification(size, 0);
}

template <class T>
struct Candidate {
  T squared;
  int32_t row;

  PYROBUST_HD bool operator<(const Candidate& other) const {
    return squared < other.squared || (squared == other.squared && row < other.row);
  }
};

// Field by field, or nvcc would put both in memory and choose an address.
template <class T>
PYROBUST_HD Candidate<T> either(bool first, Candidate<T> a, Candidate<T> b) {
  return {first ? a.squared : b.squared, first ? a.row : b.row};
}

// No point in the node comes before this.
template <class T>
PYROBUST_HD Candidate<T> best_possible(const Node<T>& stored, const Xyz<T>& q) {
  const Node<T> node = stored;
  const Xyz<T> below = difference(node.low, q), above = difference(q, node.high);
  const Xyz<T> gap{greater(greater(below.x, above.x), T(0)),
                   greater(greater(below.y, above.y), T(0)),
                   greater(greater(below.z, above.z), T(0))};
  return {dot(gap, gap), node.first_row};
}

// Calls take(candidate) for each that comes before `bound`, which `take` tightens.
// Bit i of `pending` says that the sibling of the node i levels up is still to be visited.
template <class T, class Take>
PYROBUST_HD void walk(const Tree<T>& tree, const Xyz<T>& q, const Candidate<T>& bound,
                      const Take& take) {
  if (tree.length == 0) return;
  for (uint32_t node = tree.root, pending = 0;;) {
    bool wanted = best_possible(tree.nodes[node], q) < bound;
    while (wanted && node < tree.first_leaf) {
      const Candidate<T> left = best_possible(tree.nodes[2 * node], q);
      const Candidate<T> right = best_possible(tree.nodes[2 * node + 1], q);
      const bool go_right = right < left;
      wanted = either(go_right, right, left) < bound;
      pending = 2 * pending + (either(go_right, left, right) < bound);
      node = 2 * node + go_right;
    }
    if (wanted) {
      const Leaf<T>& leaf = tree.leaves[node - tree.first_leaf];
      const auto candidate = [&](int i) {
        const Xyz<T> gap = difference({leaf.x[i], leaf.y[i], leaf.z[i]}, q);
        return Candidate<T>{dot(gap, gap), leaf.rows[i]};
      };
      // Measured first, so that the lanes of a warp take their candidates together.
      uint32_t passed = 0;
      for (int i = 0; i < kLeafSize; ++i)
        passed |= uint32_t{candidate(i).squared <= bound.squared} << i;
      while (passed) {
        const int i = bit_width(passed) - 1;
        passed ^= 1u << i;
        if (const Candidate<T> next = candidate(i); next < bound) take(next);
      }
    }
    if (!pending) return;
    for (; pending % 2 == 0; pending /= 2) node /= 2;
    node ^= 1, pending ^= 1;
  }
}

// Room for k candidates, kept with the worst on top.
template <class T>
struct Heap {
  T* squares;
  int32_t* rows;
  uint32_t stride;

  PYROBUST_HD Candidate<T> at(uint32_t i) const { return {squares[i * stride], rows[i * stride]}; }

  PYROBUST_HD void put(uint32_t i, const Candidate<T>& candidate) const {
    squares[i * stride] = candidate.squared, rows[i * stride] = candidate.row;
  }

  PYROBUST_HD void push(uint32_t count, const Candidate<T>& candidate) const {
    uint32_t i = count;
    for (; i > 0 && at((i - 1) / 2) < candidate; i = (i - 1) / 2) put(i, at((i - 1) / 2));
    put(i, candidate);
  }

  PYROBUST_HD void replace_top(uint32_t count, const Candidate<T>& candidate) const {
    uint32_t i = 0;
    for (uint32_t child = 1; child < count; i = child, child = 2 * i + 1) {
      const Candidate<T> left = at(child), right = at(lesser(child + 1, count - 1));
      const bool go_right = left < right;
      const Candidate<T> worse = either(go_right, right, left);
      if (!(candidate < worse)) break;
      put(i, worse);
      child += go_right;
    }
    put(i, candidate);
  }
};

// The search of the query at `slot` of cloud `b`: its k best candidates so far, in `heap`.
template <class T>
struct Nearest {
  Heap<T> heap;
  int32_t row, k, count = 0;
  T cloud_scale, scale = 1;
  Xyz<T> query{};             // times `scale`
  Candidate<T> bound{-1, 0};  // which nothing comes before, if there is no query

  PYROBUST_HD Nearest(const Search<T>& search, int64_t b, int64_t slot, const Heap<T>& heap,
                      T cloud_scale)
      : heap(heap),
        row(visited_row(search.queries, b, slot)),
        k(int32_t(search.k)),
        cloud_scale(cloud_scale) {
    if (slot >= search.queries.clouds.length(b)) return;
    const Xyz<T> unscaled = bounded(search.queries.clouds.at(b, row));
    scale = query_scale(cloud_scale, unscaled), query = scaled(unscaled, scale);
    bound = {squared_reach(search.radius * scale), kNoRow};
  }

  // `candidate` comes before `bound`.
  PYROBUST_HD void take(const Candidate<T>& candidate) {
    if (count < k) {
      heap.push(count++, candidate);
    } else {
      heap.replace_top(count, candidate);
    }
    if (count == k) bound = heap.at(0);
  }

  PYROBUST_HD void search(const Tree<T>& tree) {
    walk(tree, query, bound, [&](const Candidate<T>& candidate) { take(candidate); });
  }

  // Ends the search. The result lives in the heap.
  PYROBUST_HD Found<T> sorted() const {
    const T unscale = 1 / scale;
    for (int32_t i = count; i-- > 0;) {
      const Candidate<T> worst = heap.at(0);
      heap.replace_top(i, heap.at(i));
      heap.put(i, {std::sqrt(worst.squared) * unscale, worst.row});
    }
    return {row, count, heap.squares, heap.rows, heap.stride, cloud_scale};
  }
};

template <class T>
PYROBUST_HD Found<T> find_neighbours(const Search<T>& search, int64_t b, int64_t slot,
                                     const Heap<T>& heap) {
  const Tree<T> tree = search.points.tree(b);
  Nearest<T> nearest(search, b, slot, heap, tree.scale);
  nearest.search(tree);
  return nearest.sorted();
}

}  // namespace pyrobust::points
