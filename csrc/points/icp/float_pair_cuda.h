// A number as the sum of two floats, which holds about 46 bits (Dekker, 1971). An operation takes 5
// to 8 float instructions, where one on doubles takes the time of 32 or 64 on a GeForce card.
#pragma once

#include "core/gpu/launch.h"

namespace pyrobust::points::on_cuda {

struct FloatPair {
  float high, low;

  FloatPair() = default;
  __device__ FloatPair(float high, float low) : high(high), low(low) {}
  __device__ explicit FloatPair(float value) : high(value), low(0) {}
  __device__ explicit FloatPair(double value) : high(float(value)), low(float(value - high)) {}

  __device__ explicit operator float() const { return high + low; }
  __device__ explicit operator double() const { return double(high) + double(low); }
};

__device__ inline FloatPair exact_sum(float a, float b) {
  const float sum = a + b, of_b = sum - a;
  return {sum, (a - (sum - of_b)) + (b - of_b)};
}

__device__ inline FloatPair operator+(FloatPair a, FloatPair b) {
  const FloatPair sum = exact_sum(a.high, b.high);
  return {sum.high, sum.low + (a.low + b.low)};
}

__device__ inline FloatPair operator-(FloatPair a, FloatPair b) {
  return a + FloatPair(-b.high, -b.low);
}

__device__ inline FloatPair operator*(FloatPair a, FloatPair b) {
  const float product = a.high * b.high, error = fmaf(a.high, b.high, -product);
  return {product, fmaf(a.low, b.low, fmaf(a.high, b.low, fmaf(a.low, b.high, error)))};
}

// After much has cancelled, `low` is no longer small beside `high`, and products would lose bits.
__device__ inline FloatPair rebalanced(FloatPair value) { return exact_sum(value.high, value.low); }
__device__ inline double rebalanced(double value) { return value; }

__device__ inline FloatPair from_lane_xor(FloatPair value, int flip) {
  return {__shfl_xor_sync(gpu::kFullWarp, value.high, flip),
          __shfl_xor_sync(gpu::kFullWarp, value.low, flip)};
}

__device__ inline double from_lane_xor(double value, int flip) {
  return __shfl_xor_sync(gpu::kFullWarp, value, flip);
}

}  // namespace pyrobust::points::on_cuda
