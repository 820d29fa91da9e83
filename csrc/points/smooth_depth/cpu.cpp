#include "points/depth/cpu.h"

#include "core/parallel.h"
#include "points/smooth_depth/smooth_depth.h"

namespace pyrobust::points::PYROBUST_SCHEDULE {
namespace {

constexpr int kBandRows = 24;

template <class T>
struct Neighbour {
  int64_t offset;
  T closeness;
};

// `row` has holes around it, and room for whole pairs of vectors.
template <class T>
void smooth_row(const SmoothingJob<T> job, const std::vector<Neighbour<T>>& neighbours,
                const T* row, int64_t width, T* out) {
  constexpr int kLanes = simd::kLanes<T>;
  using Mean = BilateralMean<T, simd::Vec<T>>;
  for (int64_t x = 0; x < width; x += 2 * kLanes) {
    const T* centre = row + x;
    Mean first(job, simd::load(centre)), second(job, simd::load(centre + kLanes));
    for (const auto [offset, closeness] : neighbours) {
      first.add(simd::load(centre + offset), simd::splat(closeness));
      second.add(simd::load(centre + offset + kLanes), simd::splat(closeness));
    }
    T last[2 * kLanes];
    T* target = x + 2 * kLanes <= width ? out + x : last;
    simd::store(target, first.value()), simd::store(target + kLanes, second.value());
    if (target == last) std::memcpy(out + x, last, (width - x) * sizeof(T));
  }
}

}  // namespace

template <class Raw, class T>
void run(Call& call, const Depths<Raw, T>& depths, const SmoothingJob<T>& job) {
  const int64_t radius = job.radius, width = depths.width, height = depths.height;
  const int64_t stride = width + 2 * radius + 2 * simd::kLanes<T>;
  std::vector<Neighbour<T>> neighbours;
  job.for_each_neighbour(
      [&](int dx, int dy, T closeness) { neighbours.push_back({dy * stride + dx, closeness}); });
  parallel_for(call, depths.batch, height, kBandRows, [&](int64_t b, int64_t top, int64_t bottom) {
    std::vector<T> padded((bottom - top + 2 * radius) * stride, job.kHole);
    const auto row = [&](int64_t y) { return &padded[(y - top + radius) * stride + radius]; };
    for (int64_t y = greater<int64_t>(top - radius, 0); y < lesser(bottom + radius, height); ++y) {
      write_metres(depths, (b * height + y) * width, width, job.kHole, row(y));
    }
    for (int64_t y = top; y < bottom; ++y) {
      smooth_row(job, neighbours, row(y), width, job.out + (b * height + y) * width);
    }
  });
}

#define INSTANTIATE(Raw, T) template void run(Call&, const Depths<Raw, T>&, const SmoothingJob<T>&);
PYROBUST_FOR_EACH_DEPTH_TYPE(INSTANTIATE)

}  // namespace pyrobust::points::PYROBUST_SCHEDULE
