// SurfaceMethod for float32 and the default window. A tile is narrow enough for a window's rows to
// stay in the first cache, and for every offset to be a constant. It gives the same bits as
// maths.h.
#pragma once

#include "core/simd.h"
#include "points/depth_normals/maths.h"

namespace pyrobust::points::PYROBUST_SCHEDULE::tiled {

using L = simd::Wide<float>;
using V = L::V;
using Int = L::Int;

#if defined(__AVX2__)
constexpr bool kPays = true;
#else
constexpr bool kPays = false;  // the compiler takes its comparisons apart, lane by lane
#endif

constexpr int kReach = NormalsMethod{}.window / 2, kLanes = L::kCount;
constexpr int kWidth = 128, kHeight = 120;
// The slopes along v are needed one vector beyond the tile, and the inverse depths for them two.
constexpr int kSide = 2 * kLanes, kColumns = kWidth + 2 * kSide;
static_assert(kReach <= kLanes);

// A pixel's lengths are the bytes of a word, so one addition counts several things.
constexpr int32_t kRun = 1, kLeft = 1 << 8, kPixel = 1 << 16;

struct alignas(64) Line {
  float inverses[kColumns];
  float steps_down[kColumns];  // the size of the step from the line above
  float rises[kColumns];
  int32_t lengths[kColumns];
};
constexpr int kLine = sizeof(Line) / sizeof(float);

// What the passes over one line hand on.
struct alignas(64) Scratch {
  float steps_right[kColumns], slopes_u[kColumns], slopes_v[kColumns], rises_v[kColumns];
  int32_t runs_v[kColumns];
};

template <class Vector>
PYROBUST_HD void add_where(Int wanted, Vector& sum, Vector term) {
#if defined(__AVX512VL__)
  sum = wanted ? sum + term : sum;  // one instruction
#else
  sum += Vector(wanted & Int(term));
#endif
}

// Returns the inverse depth at the arm's end, and calls visit(offset, linked) on its way.
template <int kStride, class Visit>
PYROBUST_HD V arm(const float* at, const float* steps, V largest_step, const Visit& visit) {
  V end = L::load(at);
  Int worst{};  // as an integer, NaN is the largest step of all. A hole's own arms never count
#pragma GCC unroll 8
  for (int k = 1; k <= kReach; ++k) {
    const Int step = Int(L::load(steps + (kStride > 0 ? k : k - 1) * kStride));
    worst = k == 1 ? step : simd::max(worst, step);
    const Int linked = worst <= Int(largest_step);
    end = linked ? L::load(at + k * kStride) : end;
    visit(k * kStride, linked);
  }
  return end;
}

// `width` is the tile's, which is less than kWidth at the image's edge.
inline void across(Line& line, Scratch& scratch, int width, float jump) {
  float* steps = scratch.steps_right;
  for (int u = 1; u < width + 2 * kSide; u += kLanes) {
    const float* at = line.inverses + lesser(u, kColumns - kLanes);
    L::store(steps + (at - line.inverses), L::abs(L::load(at) - L::load(at - 1)));
  }
  for (int u = kSide - kLanes; u < kSide + width + kLanes; u += kLanes) {
    const float* at = line.inverses + u;
    const V centre = L::load(at), largest_step = centre * jump;
    Int lengths = Int{} + kPixel;
    const auto count = [&](int32_t each) {
      return [&lengths, each](int, Int linked) { add_where(linked, lengths, Int{} + each); };
    };
    const V left = arm<-1>(at, steps + u, largest_step, count(kRun + kLeft));
    const V right = arm<1>(at, steps + u, largest_step, count(kRun));
    L::store(line.steps_down + u, L::abs(centre - L::load(at - kLine)));
    L::store(line.rises + u, right - left);
    simd::store(line.lengths + u, lengths);
  }
}

// It also fetches the line's `normals`, a little at a time. A prefetch beyond them does no harm.
inline void down(const Line& line, Scratch& scratch, int width, float jump, const float* normals) {
  for (int u = kSide - kLanes; u < kSide + width + kLanes; u += kLanes) {
    const uintptr_t wanted = uintptr_t(normals) + (u - kLanes) * sizeof(Xyz<float>);
    for (int part : {0, 48}) __builtin_prefetch((const char*)(wanted + part), 1);
    const float *at = line.inverses + u, *rises = line.rises + u;
    const int32_t* lengths = line.lengths + u;
    const V centre = L::load(at), largest_step = centre * jump;
    V rise = L::load(rises);
    Int sum = simd::load(lengths);
    const auto add = [&](int offset, Int linked) {
      add_where(linked, rise, L::load(rises + offset));
      add_where(linked, sum, simd::load(lengths + offset));
    };
    const V above = arm<-kLine>(at, line.steps_down + u, largest_step, add);
    const V below = arm<kLine>(at, line.steps_down + u, largest_step, add);
    L::store(scratch.slopes_u + u, rise / (L::to_float(sum & 255) * centre));
    L::store(scratch.rises_v + u, below - above);
    simd::store(scratch.runs_v + u, (sum >> 16) - 1);
  }
}

inline void across_again(const Line& line, Scratch& scratch, int width) {
  for (int u = kSide; u < kSide + width; u += kLanes) {
    const Int lengths = simd::load(line.lengths + u), left = lengths >> 8 & 255;
    V rise = L::load(scratch.rises_v + u);
    Int run = simd::load(scratch.runs_v + u);
    const auto walk = [&](int sign, Int length) {
#pragma GCC unroll 8
      for (int k = 1; k <= kReach; ++k) {
        const Int linked = length > k - 1;
        add_where(linked, rise, L::load(scratch.rises_v + u + sign * k));
        add_where(linked, run, simd::load(scratch.runs_v + u + sign * k));
      }
    };
    walk(-1, left);
    walk(1, (lengths & 255) - left);
    L::store(scratch.slopes_v + u, rise / (L::to_float(run) * L::load(line.inverses + u)));
  }
}

}  // namespace pyrobust::points::PYROBUST_SCHEDULE::tiled
