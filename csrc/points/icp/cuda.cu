// Two launches an iteration, for all starts together. A start that has finished costs an early
// return, so the host never has to ask.
#include "core/gpu/arena.h"
#include "points/icp/float_pair_cuda.h"
#include "points/icp/icp.h"

namespace pyrobust::points::on_cuda {
namespace {

constexpr int kThreads = 128, kWarps = kThreads / gpu::kWarp;
// Enough to fill a GPU. Beyond that a thread takes several points, which spares reductions.
constexpr int64_t kBlocksWanted = 2048;

// Float32 points are placed and paired in FloatPair, until that proves too coarse for a start. Its
// round is then done again, in doubles like all that follow.
struct Start {
  Alignment state;
  bool in_doubles;
};

template <class T>
__global__ void begin_all(IcpJob<T> job, Start* starts) {
  const int64_t h = gpu::thread_index();
  if (h < job.starts) starts[h] = {job.begin(h), sizeof(T) == 8};
}

template <class V, class From>
__device__ Xyz<V> converted(const Xyz<From>& p) {
  return {V(p.x), V(p.y), V(p.z)};
}

// For add_pair, where each term starts at zero.
template <class V>
struct FirstTerms {
  V* first;

  __device__ FirstTerms operator[](int i) const { return {first + i}; }
  __device__ void operator+=(V value) const { *first = value; }
};

// Lane i gets the sum over the warp of terms[i]. Each step halves the terms that a lane holds, so
// this takes 31 additions where a reduction of each term would take 160.
template <int kCount, class V>
__device__ __forceinline__ V transposed_sum(V* terms) {
  constexpr int kHalf = kCount / 2;
  const bool is_upper = threadIdx.x & kHalf;
#pragma unroll
  for (int i = 0; i < kHalf; ++i) {
    const V lower = terms[i], upper = terms[kHalf + i];
    terms[i] =
        (is_upper ? V(upper) : V(lower)) + from_lane_xor(is_upper ? V(lower) : V(upper), kHalf);
  }
  if constexpr (kHalf > 1) transposed_sum<kHalf>(terms);
  return terms[0];
}

// Lane i gets term i + 1 of the warp's pairs.
template <class V>
__device__ double add_up_warp(const Xyz<V>& a, const Xyz<V>& b, const Xyz<V>& normal,
                              bool has_normal) {
  static_assert(term::kPairs == 0 && term::kCount == gpu::kWarp + 1);
  V all[term::kCount] = {};
  if (has_normal) {
    add_pair(FirstTerms<V>{all}, V{}, a, b, &normal);
  } else {
    add_pair(FirstTerms<V>{all}, V{}, a, b, static_cast<const Xyz<V>*>(nullptr));
  }
  return double(transposed_sum<gpu::kWarp>(all + 1));
}

// Lane i gets term i + 1 of this warp's share of start h, and every lane adds its `pairs`.
template <class V, class T>
__device__ double add_up_share(const IcpJob<T>& job, int64_t h, const Alignment& state,
                               int blocks_per_start, int& pairs) {
  PYROBUST_SHARED(Pose<V>, pose, 1);
  PYROBUST_SHARED(Xyz<V>, pivot, 1);
  if (threadIdx.x < 12) pose->m[threadIdx.x] = V(state.pose.m[threadIdx.x]);
  if (threadIdx.x == gpu::kWarp) *pivot = converted<V>(state.pivot);
  __syncthreads();

  const int64_t source = job.source_of(h), b = job.target_of(h);
  const int64_t length = job.search.queries.clouds.length(source);
  const Tree<T> tree = job.search.points.tree(b);
  const int lane = threadIdx.x % gpu::kWarp;
  const auto from_pivot = [&](const Xyz<V>& p) {
    const Xyz<V> d = difference(p, *pivot);
    return Xyz<V>{rebalanced(d.x), rebalanced(d.y), rebalanced(d.z)};
  };
  double sum = 0;
  for (int64_t slot = blockIdx.x % blocks_per_start * kThreads + threadIdx.x; slot - lane < length;
       slot += blocks_per_start * kThreads) {
    Xyz<V> from{}, to{};
    Xyz<T> normal{};
    Candidate<T> nearest{0, kNoRow};
    if (slot < length) {
      const int32_t row = visited_row(job.search.queries, source, slot);
      const Xyz<V> placed =
          pose->apply(converted<V>(bounded(job.search.queries.clouds.at(source, row))));
      const Xyz<T> query = bounded(converted<T>(placed));
      const T scale = query_scale(tree.scale, query);
      nearest.squared = squared_reach(job.search.radius * scale);
      walk(tree, scaled(query, scale), nearest,
           [&](const Candidate<T>& better) { nearest = better; });
      if (nearest.row != kNoRow) {
        from = from_pivot(placed);
        to = from_pivot(converted<V>(job.search.points.clouds.at(b, nearest.row)));
        if (job.normals) normal = job.target_normals().at(b, nearest.row);
      }
    }
    const unsigned paired = __ballot_sync(gpu::kFullWarp, nearest.row != kNoRow);
    if (!paired) continue;
    pairs += __popc(paired);
    sum += add_up_warp(from, to, converted<V>(normal), job.normals);
  }
  return sum;
}

// Each block adds up its share of one start's pairs.
template <class T>
__global__ void __launch_bounds__(kThreads, 4)
    pair_up(IcpJob<T> job, const Start* starts, int blocks_per_start, double* pieces) {
  PYROBUST_SHARED(double, by_warp, term::kCount* kWarps);
  const int64_t h = blockIdx.x / blocks_per_start;
  const Alignment& state = starts[h].state;
  if (state.finished) return;
  int pairs = 0;
  double sum = sizeof(T) == 8 || starts[h].in_doubles
                   ? add_up_share<double>(job, h, state, blocks_per_start, pairs)
                   : add_up_share<FloatPair>(job, h, state, blocks_per_start, pairs);
  const int lane = threadIdx.x % gpu::kWarp, warp = threadIdx.x / gpu::kWarp;
  if (lane == 0) by_warp[warp * term::kCount] = pairs;
  by_warp[warp * term::kCount + lane + 1] = sum;
  __syncthreads();
  if (threadIdx.x >= term::kCount) return;
  sum = by_warp[threadIdx.x];
  for (int other = 1; other < kWarps; ++other) sum += by_warp[other * term::kCount + threadIdx.x];
  pieces[int64_t{blockIdx.x} * term::kCount + threadIdx.x] = sum;
}

// Whether sums of FloatPair overflowed or underflowed, or their rounding would decide the turn:
// point-to-point pairs that lie on a line leave it open.
__device__ bool needs_doubles(const double* sums, bool has_normals, bool is_first_round) {
  const double pairs = sums[term::kPairs], size = sums[term::kSquaredA];
  if (pairs == 0) return false;
  double total = 0;
  for (int i = 0; i < term::kCount; ++i) total += sums[i];
  if (!(std::fabs(total) <= kLargest<double>) || size < 0x1p-50 * pairs) return true;
  if (is_first_round && pivot_is_far(sums)) return false;  // these sums only move the pivot
  if (has_normals) {
    const double* h = sums + term::kHessian;
    return h[9] + h[14] + h[20] < 0x1p-20 * pairs;  // the normals' squared lengths
  }
  const Xyz<double> mean = mean_of(sums, term::kB);
  const double unit = 1 / (size + sums[term::kSquaredDistance]);
  Xyz<double> rows[3];
  for (int i = 0; i < 3; ++i) {
    const double* row = sums + term::kAB + 3 * i;
    rows[i] = scaled(difference({row[0], row[1], row[2]}, scaled(mean, sums[term::kA + i])), unit);
  }
  // Their ratio is about the second singular value of the pairs' covariance.
  double entry = 0, minor = 0;
  for (int i = 0; i < 3; ++i) {
    entry = greater(entry, largest_coordinate(rows[i]));
    minor = greater(minor, largest_coordinate(cross(rows[i], rows[(i + 1) % 3])));
  }
  return minor <= 1e-6 * entry;
}

// A block for each start. kGroups threads share the pieces of each sum.
constexpr int kGroups = 7;

template <class T>
__global__ void advance_all(IcpJob<T> job, Start* starts, int blocks_per_start,
                            const double* pieces) {
  const int64_t h = blockIdx.x, count = blocks_per_start * term::kCount;
  Start& start = starts[h];
  if (start.state.finished) return;
  PYROBUST_SHARED(double, sums, kGroups* term::kCount);
  double sum = 0;
  for (int64_t i = threadIdx.x; i < count; i += kGroups * term::kCount)
    sum += pieces[h * count + i];
  sums[threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.x < term::kCount) {
    for (int group = 1; group < kGroups; ++group) sum += sums[group * term::kCount + threadIdx.x];
    sums[threadIdx.x] = sum;
  }
  __syncthreads();
  if (threadIdx.x > 0) return;
  if (!start.in_doubles && needs_doubles(sums, job.normals, start.state.rounds == 0)) {
    start.in_doubles = true;
  } else {
    job.advance(h, start.state, sums);
  }
}

}  // namespace

template <class T>
void run(Call& call, const IcpJob<T>& job) {
  if (job.starts == 0) return;
  const int blocks_per_start =
      int(clamp<int64_t>(divide_up(job.search.queries.clouds.capacity, kThreads), 1,
                         divide_up(kBlocksWanted, job.starts)));
  const int64_t blocks = job.starts * blocks_per_start;
  Start* starts;
  double* pieces;
  gpu::Arena::fill(call, [&](gpu::Arena& arena) {
    starts = arena.take<Start>(job.starts), pieces = arena.take<double>(blocks * term::kCount);
  });
  gpu::launch(call, begin_all<T>, gpu::cover(job.starts), job, starts);
  for (int64_t round = 0; round < job.most_rounds() + (sizeof(T) == 4); ++round) {
    gpu::launch(call, pair_up<T>, {blocks, kThreads}, job, starts, blocks_per_start, pieces);
    gpu::launch(call, advance_all<T>, {job.starts, kGroups * term::kCount}, job, starts,
                blocks_per_start, pieces);
  }
}

template void run(Call&, const IcpJob<float>&);
template void run(Call&, const IcpJob<double>&);

}  // namespace pyrobust::points::on_cuda
