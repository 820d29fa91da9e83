// Reading depth a vector at a time.
#pragma once

#include "core/simd.h"
#include "points/depth/depth.h"

namespace pyrobust::points::PYROBUST_SCHEDULE {

template <class Raw, class T>
PYROBUST_HD simd::Vec<T> load_metres(const Depths<Raw, T>& depths, int64_t pixel) {
  const simd::Vec<T> z = depths.metres(simd::load_as<T>(depths.values + pixel));
  if (!depths.mask) return z;
  return simd::load_as<T>(depths.mask + pixel) > 0 ? z : simd::splat(kNaN<T>);
}

// Writes `count` pixels from `first` on, with `hole` for each that is one.
template <class Raw, class T>
void write_metres(const Depths<Raw, T> depths, int64_t first, int64_t count, T hole, T* out) {
  int64_t i = 0;
  for (; i + simd::kLanes<T> <= count; i += simd::kLanes<T>) {
    const simd::Vec<T> z = load_metres(depths, first + i);
    simd::store(out + i, z > 0 ? z : simd::splat(hole));
  }
  for (; i < count; ++i) out[i] = depths.at(first + i) > 0 ? depths.at(first + i) : hole;
}

// How many rows make a task that is worth handing to a thread.
inline int64_t rows_per_task(int64_t width) { return 1 + (1 << 14) / (width + 1); }

}  // namespace pyrobust::points::PYROBUST_SCHEDULE
