#include "points/estimate_normals/estimate_normals.h"
#include "points/index/lanes.h"
#include "points/index/search_cpu.h"

namespace pyrobust::points::PYROBUST_SCHEDULE {
namespace {

// NormalsJob::finish, for a query in each lane.
template <class T>
void finish_lanes(const NormalsJob<T>& job, int64_t b, const Found<T>* found, int lanes) {
  const T* cloud = job.search.points.clouds.cloud(b);
  Found<T> lane[kWide];
  Wide counts{};
  Xyz<Wide> views{};
  int fewest = found->count, most = 0;
  for (int i = 0; i < kWide; ++i) {
    lane[i] = found[lesser(i, lanes - 1)];
    counts[i] = lane[i].count;
    fewest = lesser(fewest, lane[i].count), most = greater(most, lane[i].count);
    const Xyz<double> view = job.view(b, job.point(b, lane[i].row));
    views.x[i] = view.x, views.y[i] = view.y, views.z[i] = view.z;
  }
  // Past its last neighbour a lane takes its own point, which adds nothing.
  const auto neighbours = [&](int rank) {
    int32_t rows[kWide];
    for (int i = 0; i < kWide; ++i)
      rows[i] = rank < lane[i].count ? lane[i].neighbour(rank) : lane[i].row;
    return widen(gather_rows<kWide>(cloud, rows));
  };
  const Xyz<Wide> centres = neighbours(most);
  const T scale = job.search.points.scales[b];
  Moments<Wide> moments;
  int j = 0;
  for (; j < fewest && lanes == kWide; ++j) {
    const auto all = widen(gather_rows<kWide>(cloud, found->rows + j * found->stride));
    moments.add(job.offset(all, centres, scale));
  }
  for (; j < most; ++j) moments.add(job.offset(neighbours(j), centres, scale));
  const Xyz<Wide> n = plane_normal(moments, counts, views, [](Wide v) { return simd::sqrt(v); });
  for (int i = 0; i < lanes; ++i) job.write(b, lane[i], {n.x[i], n.y[i], n.z[i]});
}

}  // namespace

template <class T>
void run(Call& call, const NormalsJob<T>& job) {
  search_all<T>(call, job.search, [&](int64_t b, int64_t, const Found<T>* found, int count) {
    if (found->count == 0 && count == 1) return job.write(b, *found, {});
    for (int i = 0; i < count; i += kWide)
      finish_lanes(job, b, found + i, lesser(kWide, count - i));
  });
}

template void run(Call&, const NormalsJob<float>&);
template void run(Call&, const NormalsJob<double>&);

}  // namespace pyrobust::points::PYROBUST_SCHEDULE
