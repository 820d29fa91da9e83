// The depth argument of an op, (H, W) or (B, H, W), and a map of its valid pixels.
#pragma once

#include "core/dispatch.h"
#include "core/geometry.h"

namespace pyrobust::points {

// Raw is what is stored, and T what is computed with.
template <class Raw, class T>
struct Depths {
  const Raw* values;
  const uint8_t* mask;  // may be null
  int64_t batch, height, width;
  T scale;
  T raw_limit;  // max_depth in stored units, so that a pixel exactly at it is kept
  Matrices intrinsics;

  // NaN for a hole.
  template <class V>
  PYROBUST_HD V metres(V raw) const {
    const V z = raw * scale;
    return (z > 0) & (raw <= raw_limit) & (z <= kLargest<T>) ? z : kNaN<T> - V{};
  }

  PYROBUST_HD T at(int64_t pixel) const {
    return !mask || mask[pixel] ? metres(T(values[pixel])) : kNaN<T>;
  }
};

#define PYROBUST_FOR_EACH_DEPTH_TYPE(apply) \
  apply(uint16_t, float) apply(float, float) apply(double, double)

struct DepthArguments {
  const Array& depth;
  OptionalArray K;  // absent for an op that needs no camera
  double scale;
  const OptionalArray& mask;
  double max_depth = kInfinity<double>;
};

void check_depth_arguments(Call& call, const DepthArguments& arguments);

// Checks the arguments, and calls body(depths).
template <class Body>
void with_depths(Call& call, const DepthArguments& arguments, const Body& body) {
  check_depth_arguments(call, arguments);
  const Array& depth = arguments.depth;
  const auto typed = [&](auto raw, auto real) {
    using Raw = decltype(raw);
    using T = decltype(real);
    const double limit = lesser<double>(arguments.max_depth / arguments.scale, kLargest<T>);
    body(Depths<Raw, T>{depth.data<Raw>(),
                        arguments.mask ? static_cast<uint8_t*>(arguments.mask->address) : nullptr,
                        depth.ndim() == 3 ? depth.dim(0) : 1, depth.dim(-2), depth.dim(-1),
                        T(arguments.scale), T(limit),
                        arguments.K ? checked_intrinsics(call, *arguments.K) : Matrices{}});
  };
  if (depth.dtype == DType::uint16) return typed(uint16_t{}, float{});
  with_float_type(depth.dtype, [&](auto real) { typed(real, real); });
}

// A bit for each pixel, in words of 32 that start afresh on each row of the batch.
struct ValidPixels {
  uint32_t* words;
  int32_t* before;  // how many valid pixels precede each word; one more entry holds the total
  int64_t words_per_row;
  int64_t count;  // of words

  template <class Raw, class T>
  static ValidPixels allocate(Call& call, const Depths<Raw, T>& depths) {
    const int64_t per_row = divide_up(depths.width, 32);
    const int64_t count = depths.batch * depths.height * per_row;
    return {call.workspace<uint32_t>(count), call.workspace<int32_t>(count + 1), per_row, count};
  }
};

PYROBUST_DECLARE_SCHEDULES(template <class Raw, class T>
                           ValidPixels find_valid(Call&, const Depths<Raw, T>&))

}  // namespace pyrobust::points
