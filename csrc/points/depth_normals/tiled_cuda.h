// SurfaceMethod for float32 and the default window, with all of its passes in one kernel. A thread
// takes several pixels in a line, which share their loads. It gives the same bits as maths.h.
#pragma once

#include "core/gpu/tiles.h"
#include "points/depth_normals/maths.h"

namespace pyrobust::points::on_cuda::tiled {

constexpr int kReach = NormalsMethod{}.window / 2;
constexpr int kWidth = 64, kHeight = 32;
constexpr int kSide = kReach + 1;  // so that four pixels and their arms are four aligned loads
constexpr int kColumns = kWidth + 2 * kSide, kRows = kHeight + 2 * kReach;
constexpr int kAcross = 4, kDown = 8;  // the pixels of a thread, in the passes along each axis
constexpr int kThreads = 320;
constexpr int kStagers = kThreads / kColumns,
              kStagedEach = (kRows + kStagers - 1) / kStagers;  // in a column
static_assert(kColumns * kHeight / kDown <= kThreads && kReach == 5);

// A pixel's lengths are the bytes of a word, so one addition counts several things.
constexpr uint32_t kRun = 1, kLeft = 1 << 8, kRight = 1 << 16, kPixel = 1 << 24;

// Inverse depth's rise over a run of pixels, or sums of both.
struct Slope {
  float rise;
  uint32_t lengths;

  __device__ float share_of(float centre) const { return rise / (float(lengths & 0xff) * centre); }
};

struct Planes {
  alignas(16) float inverses[kStagers * kStagedEach][kColumns];
  // Along u, for the tile's columns, from column 0. Then along v, placed as the inverses are.
  alignas(16) float rises[kRows][kColumns];
  alignas(16) uint32_t lengths[kRows][kColumns];
  alignas(16) float slopes_u[kHeight][kColumns];  // from column 0; those beyond the tile are idle
};

// Adjacent values, which are loaded and stored four at a time.
template <class V, int kCount>
struct Values {
  using Vector = std::conditional_t<std::is_same_v<V, float>, float4, uint4>;

  V of[kCount];

  __device__ static Values at(const V* first) {
    Values values;
#pragma unroll
    for (int i = 0; i < kCount; i += 4) {
      const Vector four = *reinterpret_cast<const Vector*>(first + i);
      values.of[i] = four.x, values.of[i + 1] = four.y;
      values.of[i + 2] = four.z, values.of[i + 3] = four.w;
    }
    return values;
  }

  __device__ void store(V* first) const {
#pragma unroll
    for (int i = 0; i < kCount; i += 4)
      *reinterpret_cast<Vector*>(first + i) = {of[i], of[i + 1], of[i + 2], of[i + 3]};
  }
};

// Inverse depths, and the size of the step to each from the one before.
template <int kCount>
struct Line {
  float values[kCount], steps[kCount];

  __device__ explicit Line(const float (&given)[kCount]) {
#pragma unroll
    for (int i = 0; i < kCount; ++i)
      values[i] = given[i], steps[i] = i ? fabsf(given[i] - given[i - 1]) : 0;
  }
};

// Goes from `at` while the steps are at most `limit`, and gives the last value reached. The
// slopes on the way are added to `sum`: only their lengths, unless kRises. The instructions are
// spelt out because from C++ nvcc makes nearly twice as many, with selections for the predicates.
template <int kSign, bool kRises, int kCount, class SlopeAt>
__device__ __forceinline__ float walk_arm(const Line<kCount>& line, int at, float limit,
                                          const SlopeAt& slope_at, Slope& sum) {
  float end = line.values[at], steps[kReach], next[kReach];
  Slope slopes[kReach];
#pragma unroll
  for (int k = 0; k < kReach; ++k) {
    const int to = at + kSign * (k + 1);
    steps[k] = line.steps[kSign > 0 ? to : to + 1];
    next[k] = line.values[to], slopes[k] = slope_at(to);
  }
#define PYROBUST_STEP(step, next, lengths)                                      \
  "setp.le.and.f32 linked, %" #step ", %3, linked; @linked mov.f32 %0, %" #next \
  ";"                                                                           \
  "@linked add.u32 %1, %1, %" #lengths ";"
#define PYROBUST_RISE(rise) "@linked add.rn.f32 %2, %2, %" #rise ";"
#define PYROBUST_OPERANDS(k) \
  "f"(steps[k]), "f"(next[k]), "r"(slopes[k].lengths), "f"(slopes[k].rise)
#define PYROBUST_ARM(RISE)                                                            \
  asm("{ .reg .pred linked; setp.le.f32 linked, %4, %3; @linked mov.f32 %0, %5;"      \
      "@linked add.u32 %1, %1, %6;" RISE(7) PYROBUST_STEP(8, 9, 10) RISE(11)          \
          PYROBUST_STEP(12, 13, 14) RISE(15) PYROBUST_STEP(16, 17, 18) RISE(19)       \
              PYROBUST_STEP(20, 21, 22) RISE(23) "}"                                  \
      : "+f"(end), "+r"(sum.lengths), "+f"(sum.rise)                                  \
      : "f"(limit), PYROBUST_OPERANDS(0), PYROBUST_OPERANDS(1), PYROBUST_OPERANDS(2), \
        PYROBUST_OPERANDS(3), PYROBUST_OPERANDS(4))
#define PYROBUST_NO_RISE(rise) ""
  if constexpr (kRises) {
    PYROBUST_ARM(PYROBUST_RISE);
  } else {
    PYROBUST_ARM(PYROBUST_NO_RISE);
  }
#undef PYROBUST_NO_RISE
#undef PYROBUST_ARM
#undef PYROBUST_OPERANDS
#undef PYROBUST_RISE
#undef PYROBUST_STEP
  return end;
}

__device__ __forceinline__ void add_if_reached(uint32_t length, uint32_t distance, Slope slope,
                                               Slope& sum) {
  asm("{ .reg .pred reached; setp.ge.u32 reached, %2, %3;"
      "@reached add.rn.f32 %0, %0, %4; @reached add.u32 %1, %1, %5; }"
      : "+f"(sum.rise), "+r"(sum.lengths)
      : "r"(length), "r"(distance), "f"(slope.rise), "r"(slope.lengths));
}

// A thread has a column. All of its loads are in flight before the first division.
template <class Raw>
__device__ void stage(const Depths<Raw, float>& depths, int b, int top, int left, Planes& planes) {
  const int column = threadIdx.x % kColumns, first = threadIdx.x / kColumns * kStagedEach;
  if (first >= kRows) return;
  const int u = left + column - kSide, v = top + first - kReach, width = int(depths.width);
  const unsigned height = unsigned(u) < unsigned(width) ? unsigned(depths.height) : 0;
  const Raw* source = depths.values + (b * depths.height + v) * width + u;
  float raw[kStagedEach];
  if (v >= 0 && unsigned(v + kStagedEach) <= height) {
#pragma unroll
    for (int j = 0; j < kStagedEach; ++j, source += width) raw[j] = __ldg(source);
  } else {
#pragma unroll
    for (int j = 0; j < kStagedEach; ++j, source += width)
      raw[j] = v + j < height ? __ldg(source) : 0;
  }
#pragma unroll
  for (int j = 0; j < kStagedEach; ++j)
    planes.inverses[first + j][column] = __frcp_rn(depths.metres(raw[j]));
}

__device__ inline void first_pass(float jump, Planes& planes) {
#pragma unroll 1
  for (unsigned i = threadIdx.x; i < kRows * kWidth / kAcross; i += kThreads) {
    const int row = i / (kWidth / kAcross), column = i % (kWidth / kAcross) * kAcross;
    const Line line(Values<float, kAcross + 2 * kSide>::at(&planes.inverses[row][column]).of);
    Values<float, kAcross> rises;
    Values<uint32_t, kAcross> lengths;
#pragma unroll
    for (int j = 0; j < kAcross; ++j) {
      const float limit = line.values[kSide + j] * jump;
      Slope sum{0, kPixel};
      const auto to_left = [](int) { return Slope{0, kRun + kLeft}; };
      const auto to_right = [](int) { return Slope{0, kRun + kRight}; };
      const float before = walk_arm<-1, false>(line, kSide + j, limit, to_left, sum);
      rises.of[j] = walk_arm<1, false>(line, kSide + j, limit, to_right, sum) - before;
      lengths.of[j] = sum.lengths;
    }
    rises.store(&planes.rises[row][column]);
    lengths.store(&planes.lengths[row][column]);
  }
}

// Beside the tile only the slopes along v count, so any column's slopes along u will do there.
__device__ inline void second_pass(float jump, Planes& planes) {
  constexpr int kUsed = kWidth + 2 * kReach, kLine = kDown + 2 * kReach;
  const int column = threadIdx.x % kUsed + kSide - kReach, top = threadIdx.x / kUsed * kDown;
  const int own = clamp(column - kSide, 0, kWidth - 1);
  float inverses[kLine];
  Slope along_u[kLine];
  if (top < kHeight) {
#pragma unroll
    for (int j = 0; j < kLine; ++j) {
      inverses[j] = planes.inverses[top + j][column];
      along_u[j] = {planes.rises[top + j][own], planes.lengths[top + j][own]};
    }
  }
  __syncthreads();
  if (top >= kHeight) return;
  const Line line(inverses);
  const auto slope_at = [&](int j) { return along_u[j]; };
#pragma unroll
  for (int j = 0; j < kDown; ++j) {
    const float centre = inverses[kReach + j], limit = centre * jump;
    Slope sum = along_u[kReach + j];
    const float before = walk_arm<-1, true>(line, kReach + j, limit, slope_at, sum);
    planes.rises[top + j][column] =
        walk_arm<1, true>(line, kReach + j, limit, slope_at, sum) - before;
    // The run along v is the pixels that were added, and the arms along u stay.
    planes.lengths[top + j][column] =
        __byte_perm(along_u[kReach + j].lengths, sum.lengths - kPixel, 0x3217);
    planes.slopes_u[top + j][(column + kColumns - kSide) % kColumns] = sum.share_of(centre);
  }
}

// The normals of the four pixels from `column` on, the first of which is (u, v).
__device__ inline Values<float, 3 * kAcross> last_pass(const SurfaceMethod<float>& method,
                                                       Planes& planes, int row, int column, int u,
                                                       int v) {
  const auto rises = Values<float, kAcross + 2 * kSide>::at(&planes.rises[row][column]);
  const auto lengths = Values<uint32_t, kAcross + 2 * kSide>::at(&planes.lengths[row][column]);
  const auto slopes_u = Values<float, kAcross>::at(&planes.slopes_u[row][column]);
  const auto centres = Values<float, 2 * kAcross>::at(&planes.inverses[row + kReach][column + 4]);
  Values<float, 3 * kAcross> normals;
#pragma unroll
  for (int j = 0; j < kAcross; ++j) {
    const int at = kSide + j;
    Slope sum{rises.of[at], lengths.of[at]};
#pragma unroll
    for (int sign = -1; sign <= 1; sign += 2) {
      const uint32_t unit = sign < 0 ? kLeft : kRight, length = lengths.of[at] & 0xff * unit;
#pragma unroll
      for (int k = 1; k <= kReach; ++k)
        add_if_reached(length, k * unit, {rises.of[at + sign * k], lengths.of[at + sign * k]}, sum);
    }
    const Xyz<float> n = method.normal_of_slopes<Single<float>>(
        slopes_u.of[j], sum.share_of(centres.of[at - 4]), float(u + j), float(v));
    normals.of[3 * j] = n.x, normals.of[3 * j + 1] = n.y, normals.of[3 * j + 2] = n.z;
  }
  return normals;
}

// One of `words` and `floats` has no values. They share a kernel, which halves its compile time.
__global__ void __launch_bounds__(kThreads, 2)
    make_normals(Depths<uint16_t, float> words, Depths<float, float> floats, float max_jump,
                 unsigned across, unsigned down, float* output) {
  PYROBUST_SHARED(Planes, planes, 1);
  const int b = blockIdx.x / across / down, top = blockIdx.x / across % down * kHeight;
  const int left = blockIdx.x % across * kWidth;
  words.values ? stage(words, b, top, left, *planes) : stage(floats, b, top, left, *planes);
  Layout<float> layout{};
  layout.camera = gpu::once_per_block<Camera<float>>(floats.intrinsics[b]);
  const auto method = SurfaceMethod<float>::of(layout, max_jump);
  first_pass(method.jump_u, *planes);
  __syncthreads();
  second_pass(method.jump_v, *planes);
  __syncthreads();

  const int width = int(floats.width);
  const bool is_aligned = width % kAcross == 0 && reinterpret_cast<uintptr_t>(output) % 16 == 0;
#pragma unroll 1
  for (unsigned i = threadIdx.x; i < kHeight * kWidth / kAcross; i += kThreads) {
    const int row = i / (kWidth / kAcross), column = i % (kWidth / kAcross) * kAcross;
    const int u = left + column, v = top + row;
    if (u >= width || v >= floats.height) continue;
    const auto normals = last_pass(method, *planes, row, column, u, v);
    float* target = output + 3 * ((b * floats.height + v) * width + u);
    if (is_aligned) {
      normals.store(target);
      continue;
    }
#pragma unroll
    for (int j = 0; j < 3 * kAcross; ++j) {
      if (u + j / 3 < width) target[j] = normals.of[j];
    }
  }
}

template <class Raw>
void run(Call& call, const Depths<Raw, float>& depths, float max_jump, float* output) {
  const auto as = [&](auto raw) {
    Depths<decltype(raw), float> same{nullptr,          nullptr,          depths.batch,
                                      depths.height,    depths.width,     depths.scale,
                                      depths.raw_limit, depths.intrinsics};
    if constexpr (std::is_same_v<decltype(raw), Raw>) same.values = depths.values;
    return same;
  };
  const int64_t across = divide_up(depths.width, kWidth), down = divide_up(depths.height, kHeight);
  gpu::launch(call, make_normals, {depths.batch * across * down, kThreads}, as(uint16_t{}),
              as(float{}), max_jump, across, down, output);
}

}  // namespace pyrobust::points::on_cuda::tiled
