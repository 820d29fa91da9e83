#include "points/smooth_depth/smooth_depth.h"

#include <cmath>

namespace pyrobust::points {
namespace {

constexpr double kDefaultShare = 0.01;

double checked_sigma(const char* name, double sigma) {
  require_positive(name, sigma);
  return clamp(sigma, 1e-15, 1e15);
}

}  // namespace

void smooth_depth(Call& call, const Array& depth, double scale, int64_t window, double sigma_space,
                  std::optional<double> sigma_depth) {
  if (window < 1 || window % 2 == 0 || window / 2 > kLargestSmoothingRadius) {
    throw ValueError("window must be odd, from 1 to ", 2 * kLargestSmoothingRadius + 1, ", got ",
                     window);
  }
  const double sigmas = std::sqrt(128.0);  // at which x is 64
  const double space = sigmas * checked_sigma("sigma_space", sigma_space);
  const bool relative = !sigma_depth;
  const double fixed = relative ? 0 : sigmas * checked_sigma("sigma_depth", *sigma_depth);
  with_depths(call, {depth, std::nullopt, scale, std::nullopt}, [&](const auto& depths) {
    using T = decltype(depths.scale);
    const SmoothingJob<T> job{int(window / 2), T(1 / (space * space)), T(fixed),
                              T(relative ? sigmas * kDefaultShare : 0),
                              call.output<T>("depth", depth.shape)};
    if (depth.count() > 0) PYROBUST_DISPATCH(call, run(call, depths, job));
  });
}

}  // namespace pyrobust::points
