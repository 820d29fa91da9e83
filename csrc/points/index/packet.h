// The CPU's walk: a packet of queries that lie close together, one in each SIMD lane, goes through
// the tree as one. A node is visited if any lane may gain from it.
#pragma once

#include "core/simd.h"
#include "points/index/search.h"

namespace pyrobust::points::PYROBUST_SCHEDULE {

template <class T>
using Rows = simd::Mask<simd::Vec<T>>;

// The points in a vector's worth of slots. Lanes beyond the cloud's length repeat the first.
template <class T>
PYROBUST_HD Xyz<simd::Vec<T>> points_at(const Tree<T>& tree, int64_t slot) {
  const Leaf<T>& leaf = tree.leaves[slot / kLeafSize];
  const auto load = [&](const T* axis) {
    const auto v = simd::load(axis + slot % kLeafSize);
    return v == v ? v : simd::splat(v[0]);
  };
  return scaled(Xyz<simd::Vec<T>>{load(leaf.x), load(leaf.y), load(leaf.z)}, 1 / tree.scale);
}

// Queries in a tree's scale, and the candidate that each must still beat.
template <class T>
struct Packet {
  using V = simd::Vec<T>;
  Xyz<V> q;
  V scale, bound;
  Rows<T> bound_row = Rows<T>{} + kNoRow;

  // `reach` is squared_reach(radius * tree.scale).
  PYROBUST_HD Packet(const Tree<T>& tree, const Xyz<V>& queries, T radius, T reach)
      : q(scaled(queries, tree.scale)), scale(simd::splat(tree.scale)), bound(simd::splat(reach)) {
    constexpr T kLimit = kCoordinateLimit<T>;
    if (!simd::all((simd::abs(q.x) <= kLimit) & (simd::abs(q.y) <= kLimit) &
                   (simd::abs(q.z) <= kLimit))) {
      rescale(tree, queries, radius);
    }
  }

  PYROBUST_HD V to_box(const Node<T>& node) const {
    const auto gap = [](T low, T high, V v) {
      return simd::max(simd::min(v, simd::splat(high)), simd::splat(low)) - v;
    };
    const Xyz<V> d{gap(node.low.x, node.high.x, q.x), gap(node.low.y, node.high.y, q.y),
                   gap(node.low.z, node.high.z, q.z)};
    return dot(d, d);
  }

  PYROBUST_HD V to_point(const Leaf<T>& leaf, int i) const {
    const Xyz<V> d{leaf.x[i] - q.x, leaf.y[i] - q.y, leaf.z[i] - q.z};
    return dot(d, d);
  }

  PYROBUST_HD Rows<T> improved_by(V squared, int32_t row) const {
    return (squared < bound) | ((squared == bound) & (row < bound_row));
  }

 private:
  __attribute__((noinline, cold)) void rescale(const Tree<T>& tree, Xyz<V> queries, T radius) {
    for (int i = 0; i < simd::kLanes<T>; ++i) {
      const Xyz<T> query = bounded(Xyz<T>{queries.x[i], queries.y[i], queries.z[i]});
      scale[i] = query_scale(tree.scale, query);
      q.x[i] = query.x * scale[i], q.y[i] = query.y * scale[i], q.z[i] = query.z * scale[i];
      bound[i] = squared_reach(radius * scale[i]);
    }
  }
};

// Subtrees of one height, to be visited first. With one near each lane, all bounds are tight
// before the walk proper, even if the lanes lie far apart.
template <class T>
struct Homes {
  uint32_t nodes[simd::kLanes<T>];
  int count = 0;

  // Sends each of `lanes` down to the nearer child, until a subtree has no more than `size` slots.
  void find(const Tree<T>& tree, const Packet<T>& packet, int64_t size, uint32_t node,
            unsigned lanes = (1u << simd::kLanes<T>)-1) {
    const uint32_t first_home = tree.first_leaf >> lesser(height_for(size), 31);
    while (node < first_home) {
      node *= 2;
      const auto is_right = packet.to_box(tree.nodes[node + 1]) < packet.to_box(tree.nodes[node]);
      const unsigned right = lanes & simd::bits(is_right);
      if (right != 0 && right != lanes) {
        find(tree, packet, size, node + 1, right);
        lanes ^= right;
      }
      node += right == lanes;
    }
    nodes[count++] = node;
  }
};

// Calls scan(leaf) once for each leaf that may improve a bound, which `scan` tightens.
template <class T, class Scan>
PYROBUST_HD void walk(const Tree<T>& tree, const Packet<T>& packet, const Homes<T>& homes,
                      const Scan& scan) {
  using V = simd::Vec<T>;
  constexpr int kMostPending = 64 + simd::kLanes<T>;
  V pending_squares[kMostPending];
  uint32_t pending[kMostPending];
  int count = 0;
  const auto push_if_near = [&](uint32_t node, V squared) {
    pending[count] = node, pending_squares[count] = squared;
    count += simd::bits(squared <= packet.bound) != 0;
  };

  // The rest of the tree is the siblings of the first home's ancestors.
  for (int up = __builtin_clz(tree.root) - __builtin_clz(homes.nodes[0]); up-- > 0;) {
    const uint32_t sibling = homes.nodes[0] >> up ^ 1;
    push_if_near(sibling, packet.to_box(tree.nodes[sibling]));
  }
  int first_home = count;  // nodes from here up are homes, or inside them
  simd::Vec<uint32_t> home_nodes{};
  for (int i = homes.count; i-- > 0;) {
    push_if_near(home_nodes[i] = homes.nodes[i], packet.to_box(tree.nodes[homes.nodes[i]]));
  }

  while (count > 0) {
    const uint32_t node = pending[--count];
    if (count < first_home) first_home = kMostPending;
    const unsigned lanes =
        simd::bits(packet.improved_by(pending_squares[count], tree.nodes[node].first_row));
    if (lanes == 0 || (count < first_home && simd::bits(home_nodes == node))) continue;
    if (node >= tree.first_leaf) {
      scan(tree.leaves[node - tree.first_leaf]);
      continue;
    }
    const V squares[2] = {packet.to_box(tree.nodes[2 * node]),
                          packet.to_box(tree.nodes[2 * node + 1])};
    // Between equals the lower row goes first, or a far query could meet all its ties in turn.
    const bool right_wins_ties =
        tree.nodes[2 * node + 1].first_row < tree.nodes[2 * node].first_row;
    const unsigned right = lanes & (simd::bits(squares[1] < squares[0]) |
                                    (simd::bits(squares[1] == squares[0]) & -right_wins_ties));
    const int near = 2 * __builtin_popcount(right) > __builtin_popcount(lanes);
    push_if_near(2 * node + 1 - near, squares[1 - near]);
    push_if_near(2 * node + near, squares[near]);
  }
}

// Afterwards each lane's bound is its nearest point, unless its row is still kNoRow.
template <class T>
PYROBUST_HD void find_nearest(const Tree<T>& tree, Packet<T>& packet, const Homes<T>& homes) {
  walk(tree, packet, homes, [&](const Leaf<T>& leaf) {
    // Rows ascend within a leaf of the CPU's tree, so the first of equals stays.
    auto best = packet.to_point(leaf, 0);
    Rows<T> row = Rows<T>{} + leaf.rows[0];
    for (int i = 1; i < kLeafSize; ++i) {
      const auto squared = packet.to_point(leaf, i);
      row = squared < best ? Rows<T>{} + leaf.rows[i] : row;
      best = simd::min(squared, best);
    }
    const Rows<T> better =
        (best < packet.bound) | ((best == packet.bound) & (row < packet.bound_row));
    packet.bound_row = better ? row : packet.bound_row;
    packet.bound = simd::min(best, packet.bound);
  });
}

}  // namespace pyrobust::points::PYROBUST_SCHEDULE
