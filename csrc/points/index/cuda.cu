// The upper levels of large trees. The rows are sorted once along each axis. A node's box is then
// at the ends of its three lists and its splitting point in the middle of one, so a level is one
// stable partition. Blocks build the subtrees below.
#include <cstring>
#include <utility>

#include "core/gpu/arena.h"
#include "core/gpu/primitives.h"
#include "points/index/order_cuda.h"
#include "points/index/subtree_cuda.h"

namespace pyrobust::points::on_cuda {
namespace {

template <class T>
using SortKey = std::conditional_t<sizeof(T) == 4, uint32_t, uint64_t>;

template <class T>
__device__ SortKey<T> sort_key(T value) {
  constexpr SortKey<T> kSign = SortKey<T>{1} << (8 * sizeof(T) - 1);
  SortKey<T> bits;
  memcpy(&bits, &value, sizeof bits);
  return value < 0 ? ~bits : bits | kSign;  // the two zeros are equal
}

// Three lists of rows for each cloud, (B, 3, N). An entry is one place in them.
template <class T>
struct Lists {
  Clouds<T> clouds;
  const int32_t* rows;

  struct Entry {
    int b, axis, slot;
  };

  __device__ Entry entry(int64_t i) const {
    const int list = int(i) / int(clouds.capacity);
    return {list / 3, list % 3, int(i) % int(clouds.capacity)};
  }

  __device__ int32_t row(int b, int axis, int64_t slot) const {
    return rows[(3 * b + axis) * clouds.capacity + slot];
  }

  __device__ T coordinate(int b, int axis, int32_t row) const {
    return clamp(clouds.cloud(b)[3 * int64_t{row} + axis], -kCoordinateLimit<T>,
                 +kCoordinateLimit<T>);
  }

  __device__ Xyz<T> corner(int b, int64_t slot) const {
    return {coordinate(b, 0, row(b, 0, slot)), coordinate(b, 1, row(b, 1, slot)),
            coordinate(b, 2, row(b, 2, slot))};
  }

  __device__ Node<T> box(int b, int64_t begin, int64_t end, T scale) const {
    return {scaled(corner(b, begin), scale), scaled(corner(b, end - 1), scale), kNoRow};
  }
};

// The entries are sorted by each word of their coordinate, from the lowest, and then by their list.
template <class T>
constexpr int kCoordinateWords = sizeof(T) / 4;

template <class T>
__global__ void key_entries(Lists<T> lists, int64_t count, int word, uint32_t* keys,
                            int32_t* entries) {
  const int64_t i = gpu::thread_index();
  if (i >= count) return;
  if (word == 0) entries[i] = int32_t(i);
  const auto [b, axis, row] = lists.entry(entries[i]);
  if (word == kCoordinateWords<T>) {
    keys[i] = 3 * b + axis, entries[i] = row;
  } else {
    const T value = row < lists.clouds.length(b) ? lists.coordinate(b, axis, row) : +kInfinity<T>;
    keys[i] = uint32_t(sort_key(value) >> 32 * word);
  }
}

// Down to the subtrees' roots.
template <class T>
__global__ void start_trees(Index<T> index, Lists<T> lists) {
  const int levels = index.height - kSubtreeHeight + 1;
  const int64_t b = gpu::thread_index() >> levels, node = gpu::thread_index() - (b << levels);
  if (b >= index.clouds.batch) return;
  index.nodes[b * index.nodes_per_cloud() + node] = Node<T>::empty();
  if (node > 0) return;
  const int64_t length = index.clouds.length(b);
  index.scales[b] = length ? lists.box(int(b), 0, length, 1).cloud_scale() : T(1);
}

// For a partition, a block takes one subtree's slots of one list, and a warp some words of them.
constexpr int kPieceWords = kSubtreeSlots / gpu::kWarp, kPieceWarps = 8;
constexpr int kWordsPerWarp = kPieceWords / kPieceWarps;

// Which entries of a piece go to a right child.
struct Marks {
  uint32_t words[kPieceWords];
  int32_t count;
};

struct Piece {
  int list, number;  // among the batch's lists, and in that list
  int first_word;    // of this warp

  __device__ static Piece of(unsigned per_list) {
    return {int(blockIdx.x / per_list), int(blockIdx.x % per_list),
            int(threadIdx.x / gpu::kWarp) * kWordsPerWarp};
  }

  __device__ int slot(int word) const {
    return number * kSubtreeSlots + word * gpu::kWarp + threadIdx.x % gpu::kWarp;
  }
};

// Writes the boxes of the nodes at `height`, and marks their entries. Padding stays last.
template <class T>
__global__ void mark_right(Index<T> index, Lists<T> lists, unsigned per_list, int height,
                           Marks* marks) {
  const Piece piece = Piece::of(per_list);
  const int b = piece.list / 3, first = piece.number * kSubtreeSlots;
  const Tree<T> tree = index.tree(b);
  const int span = kLeafSize << height, begin = first & -span, middle = begin + span / 2;
  Marks& own = marks[blockIdx.x];
  int axis = 0;
  if (begin < tree.length) {
    const Node<T> box = lists.box(b, begin, lesser(begin + span, tree.length), tree.scale);
    if (piece.list % 3 == 0 && first == begin && threadIdx.x == 0)
      tree.nodes[(tree.first_leaf + begin / kLeafSize) >> height] = box;
    axis = box.widest_axis();
  }
  const bool has_right = middle < tree.length;
  const int32_t cut_row = has_right ? lists.row(b, axis, middle) : 0;
  const Candidate<T> cut{lists.coordinate(b, axis, cut_row), cut_row};
  int count = 0;
#pragma unroll 4
  for (int i = 0; i < kWordsPerWarp; ++i) {
    const int word = piece.first_word + i;
    bool is_right = has_right;
    if (has_right && piece.slot(word) < tree.length) {
      const int32_t row = lists.row(b, piece.list % 3, piece.slot(word));
      is_right = !(Candidate<T>{lists.coordinate(b, axis, row), row} < cut);
    }
    const uint32_t bits = __ballot_sync(gpu::kFullWarp, is_right);
    if (threadIdx.x % gpu::kWarp == 0) own.words[word] = bits;
    count += is_right;
  }
  count = gpu::block_reduce(count);
  if (threadIdx.x == 0) own.count = count;
}

__global__ void partition(int capacity, unsigned per_list, int span, const Marks* marks,
                          const int32_t* rows, int32_t* moved) {
  const Piece piece = Piece::of(per_list);
  const int begin = piece.number * kSubtreeSlots & -span, lane = threadIdx.x % gpu::kWarp;
  const Marks* own = marks + blockIdx.x;
  int in_node = 0, in_piece = 0;
  for (int i = threadIdx.x; i < piece.number - begin / kSubtreeSlots; i += blockDim.x)
    in_node += own[-1 - i].count;
  for (int i = lane; i < piece.first_word; i += gpu::kWarp) in_piece += __popc(own->words[i]);
  int rights = gpu::block_reduce(in_node) + gpu::warp_reduce(in_piece);
  rows += piece.list * capacity, moved += piece.list * capacity;
#pragma unroll
  for (int i = 0; i < kWordsPerWarp; ++i) {
    const uint32_t bits = own->words[piece.first_word + i];
    const int slot = piece.slot(piece.first_word + i);
    const int before = rights + __popc(bits & ((1u << lane) - 1));
    if (slot < capacity)
      moved[bits >> lane & 1 ? begin + span / 2 + before : slot - before] = rows[slot];
    rights += __popc(bits);
  }
}

// For sorts of up to some number of entries.
struct SortSpace {
  uint32_t *keys, *sorted_keys;
  int32_t *values, *sorted_values;
  gpu::SortStorage storage;
};

template <class T>
void build_large(Call& call, const Index<T>& index, const SortSpace& space) {
  const int64_t batch = index.clouds.batch, count = 3 * batch * index.clouds.capacity;
  int32_t *rows = space.values, *spare = space.sorted_values;
  const auto lists = [&] { return Lists<T>{index.clouds, rows}; };
  for (int word = 0; word <= kCoordinateWords<T>; ++word, std::swap(rows, spare)) {
    gpu::launch(call, key_entries<T>, gpu::cover(count), lists(), count, word, space.keys, rows);
    gpu::sort_pairs(call, space.keys, space.sorted_keys, rows, spare, count,
                    word < kCoordinateWords<T> ? 32 : bit_width(3 * batch), space.storage);
  }
  gpu::launch(call, start_trees<T>, gpu::cover(batch << (index.height - kSubtreeHeight + 1)), index,
              lists());
  const int64_t per_list = divide_up(index.clouds.capacity, kSubtreeSlots);
  const gpu::Grid pieces{3 * batch * per_list, kPieceWarps * gpu::kWarp};
  Marks* marks = reinterpret_cast<Marks*>(space.keys);
  for (int height = index.height; height > kSubtreeHeight; --height, std::swap(rows, spare)) {
    gpu::launch(call, mark_right<T>, pieces, index, lists(), per_list, height, marks);
    gpu::launch(call, partition, pieces, index.clouds.capacity, per_list, kLeafSize << height,
                marks, rows, spare);
  }
  build_subtrees(call, index, rows);
}

template <class T>
void order_queries(Call& call, const Index<T>& queries, const SortSpace& space) {
  const int64_t batch = queries.clouds.batch, capacity = queries.clouds.capacity;
  const int bits = bits_per_axis(batch, capacity);
  gpu::launch(call, key_by_cell<T>, gpu::tiles(batch, capacity), queries.clouds, bits, space.keys,
              space.values);
  gpu::sort_pairs(call, space.keys, space.sorted_keys, space.values, queries.order,
                  batch * capacity, bit_width(batch - 1) + 3 * bits, space.storage);
}

}  // namespace

template <class T>
void prepare(Call& call, Index<T>* points, Index<T>* queries) {
  const auto rows = [](const Index<T>* index) {
    return index ? index->clouds.batch * index->clouds.capacity : 0;
  };
  if (3 * rows(points) >= kLargest<int32_t>) {
    throw ValueError("a CUDA index holds fewer than 2^31 / 3 points, got ", rows(points));
  }
  const bool is_large = rows(points) > 0 && points->height > kSubtreeHeight;
  const bool needs_place = points && !points->leaves;
  const int64_t entries = greater(is_large ? 3 * rows(points) : 0, rows(queries));
  const int64_t storage = entries ? gpu::sort_storage_bytes(entries) : 0;
  SortSpace space;
  gpu::Arena::fill(call, [&](gpu::Arena& arena) {
    if (needs_place) points->place_at(arena.take<uint8_t>(points->bytes()));
    if (queries) queries->order = arena.take<int32_t>(rows(queries));
    space = {arena.take<uint32_t>(entries),
             arena.take<uint32_t>(entries),
             arena.take<int32_t>(entries),
             arena.take<int32_t>(entries),
             {arena.take<uint8_t>(storage), storage}};
  });
  if (rows(queries) > 0) order_queries(call, *queries, space);
  if (is_large) return build_large(call, *points, space);
  if (points) build_subtrees(call, *points, nullptr);
}

template void prepare(Call&, Index<float>*, Index<float>*);
template void prepare(Call&, Index<double>*, Index<double>*);

}  // namespace pyrobust::points::on_cuda
