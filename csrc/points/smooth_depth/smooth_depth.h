// A bilateral filter. A neighbour's Gaussian weight exp(-x) is taken as (1 - x / 64)^64, which is
// within 0.005 of it and rounds alike everywhere. From x = 32 on it is exactly 0.
#pragma once

#include "points/depth/depth.h"

namespace pyrobust::points {

// Without `sigma_depth`, it is a share of each pixel's depth.
void smooth_depth(Call& call, const Array& depth, double scale, int64_t window, double sigma_space,
                  std::optional<double> sigma_depth);

constexpr int kLargestSmoothingRadius = 15;

template <class T>
struct SmoothingJob {
  // Stands for a hole: too far from any depth to have a weight, yet finite.
  static constexpr T kHole = T(-1e30);

  int radius;
  T per_squared_pixel;
  T fixed_step, relative_step;  // which add up to the step at which x is 64
  T* out;

  // Calls body(dx, dy, closeness) for the other pixels of the round window.
  template <class Body>
  PYROBUST_HD void for_each_neighbour(const Body& body) const {
    for (int dy = -radius; dy <= radius; ++dy) {
      for (int dx = -radius; dx <= radius; ++dx) {
        const int squared = dx * dx + dy * dy;
        if (squared > 0 && squared <= radius * radius)
          body(dx, dy, 1 - T(squared) * per_squared_pixel);
      }
    }
  }
};

// The weighted mean around one pixel. V is T, or a SIMD vector of T.
template <class T, class V>
class BilateralMean {
 public:
  PYROBUST_HD BilateralMean(const SmoothingJob<T>& job, V centre)
      : centre_(centre), per_step_(T(1) / (job.fixed_step + job.relative_step * centre)) {}

  PYROBUST_HD void add(V neighbour, V closeness) {
    const V step = neighbour - centre_, share = step * per_step_, root = closeness - share * share;
    V weight = root > T(0.5) ? root : V{};
    for (int i = 0; i < 6; ++i) weight *= weight;
    weights_ += weight;
    steps_ += weight * step;
  }

  PYROBUST_HD V value() const { return centre_ > 0 ? centre_ + steps_ / weights_ : V{}; }

 private:
  V centre_, per_step_, weights_ = T(1) - V{}, steps_{};
};

PYROBUST_DECLARE_SCHEDULES(template <class Raw, class T>
                           void run(Call&, const Depths<Raw, T>&, const SmoothingJob<T>&))

}  // namespace pyrobust::points
