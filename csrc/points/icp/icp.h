#pragma once

#include "points/icp/step.h"
#include "points/index/search.h"

#if defined(__CUDA_ARCH__)
#include "points/icp/solve.h"
#endif

namespace pyrobust::points {

void icp(Call& call, const CloudArgument& source, const CloudArgument& target, double max_distance,
         const Array& init, const OptionalArray& target_normals, int64_t max_iterations,
         double tolerance);

// One start, on its way.
struct Alignment {
  Pose<double> pose;
  Xyz<double> pivot;  // near the pairs, in the target's frame
  double fitness, rmse;
  int64_t rounds, iterations;  // of pairing up, and those that ended in a step
  bool converged, finished;
};

template <class T>
struct IcpJob {
  Search<T> search;  // of the source's points among the target's
  const T* normals;  // null for point to point
  Matrices init;
  int64_t starts, max_iterations;
  double tolerance;
  T *transforms, *fitness, *rmse;
  int64_t* iterations;
  bool* converged;

  PYROBUST_HD int64_t source_of(int64_t h) const {
    return search.queries.clouds.batch == 1 ? 0 : h;
  }
  PYROBUST_HD int64_t target_of(int64_t h) const { return search.points.clouds.batch == 1 ? 0 : h; }

  PYROBUST_HD Clouds<T> target_normals() const {
    return {normals, nullptr, search.points.clouds.batch, search.points.clouds.capacity};
  }

  // One to score each pose, and one more if the first pivot is a bad guess.
  int64_t most_rounds() const { return max_iterations + 2; }

  // That guess is a median of three points, which one far outlier cannot drag away.
  PYROBUST_HD Alignment begin(int64_t h) const {
    Alignment state{Pose<double>::from(init[h]), {0, 0, 0}, 0, 0, 0, 0, false, false};
    const int64_t length = search.queries.clouds.length(source_of(h));
    if (length == 0) return state;
    const auto sample = [&](int i) {
      return bounded(search.queries.clouds.at(source_of(h), length * i / 6));
    };
    const auto median = [](T a, T b, T c) { return clamp(c, lesser(a, b), greater(a, b)); };
    const Xyz<T> a = sample(1), b = sample(3), c = sample(5);
    state.pivot = state.pose.apply(
        Xyz<double>{median(a.x, b.x, c.x), median(a.y, b.y, c.y), median(a.z, b.z, c.z)});
    return state;
  }

  // Scores the pose that gave `sums`, and then either moves on from it or writes it out.
  PYROBUST_HD void advance(int64_t h, Alignment& state, const double* sums) const {
    const double pairs = sums[term::kPairs];
    if (state.rounds++ == 0 && pairs > 0 && pivot_is_far(sums)) {
      state.pivot = centroid(state, sums);
      return;
    }
    const double new_fitness =
        pairs > 0 ? pairs / double(search.queries.clouds.length(source_of(h))) : 0;
    const double new_rmse = pairs > 0 ? std::sqrt(sums[term::kSquaredDistance] / pairs) : 0;
    state.converged = state.iterations > 0 && pairs > 0 &&
                      std::fabs(new_fitness - state.fitness) < tolerance &&
                      std::fabs(new_rmse - state.rmse) < tolerance;
    state.fitness = new_fitness, state.rmse = new_rmse;
    if (!state.converged && pairs > 0 && state.iterations < max_iterations && step(state, sums))
      return;
    state.finished = true;
    for (int i = 0; i < 16; ++i) transforms[16 * h + i] = i < 12 ? T(state.pose.m[i]) : T(i == 15);
    fitness[h] = T(state.fitness), rmse[h] = T(state.rmse);
    iterations[h] = state.iterations, converged[h] = state.converged;
  }

  PYROBUST_HD static Xyz<double> centroid(const Alignment& state, const double* sums) {
    return sum_of(state.pivot, mean_of(sums, term::kA));
  }

  // Fails if the normals give no step: they are all zero, or unchecked and not finite.
  PYROBUST_HD bool step(Alignment& state, const double* sums) const {
    const Xyz<double> centre = centroid(state, sums);
#if defined(__CUDA_ARCH__)
    const Motion motion = solve::motion(sums, normals != nullptr);
#else
    const Motion motion = motion_on_host(sums, normals != nullptr);
#endif
    const Pose<double> next = moved(state.pose, motion, centre);
    for (const double value : next.m) {
      if (!(std::fabs(value) <= kLargest<double>)) return false;
    }
    state.pose = next, state.pivot = sum_of(centre, motion.shift);
    ++state.iterations;
    return true;
  }
};

PYROBUST_DECLARE_SCHEDULES(template <class T> void run(Call&, const IcpJob<T>&))

}  // namespace pyrobust::points
