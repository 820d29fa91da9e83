#include "core/parallel.h"
#include "points/sample_surface/sample_surface.h"

namespace pyrobust::points::PYROBUST_SCHEDULE {
namespace {

// Writes the running sums of the areas' shares, and gives the largest area.
template <class Sum>
float sum_shares(const float* areas, int count, float whole, Sum* sums) {
  float largest = 0;
  for (int i = 0; i < count; ++i) largest = greater(largest, areas[i]);
  Sum sum = 0;
  for (int i = 0; i < count; ++i) sums[i] = sum += share_of(areas[i], largest, whole);
  return largest;
}

template <class T>
void weigh_group(const Mesh<T>& mesh, const AreaTable& table, int64_t group) {
  const int64_t first = group * kGroupFaces;
  float areas[kGroupFaces] = {};
  for (int i = 0; i < lesser<int64_t>(kGroupFaces, mesh.faces.count - first); ++i) {
    areas[i] = area_of(mesh.triangle(first + i));
  }
  uint32_t* sums = table.face_sums + first;
  const float largest = sum_shares(areas, kGroupFaces, kWholeFace, sums);
  table.group_areas[group] = group_area(sums[kGroupFaces - 1], largest);
}

}  // namespace

template <class T>
void run(Call& call, const SurfaceJob<T>& job) {
  const AreaTable& table = job.table;
  parallel_for(call, table.groups, 16, [&](int64_t group, int64_t end) {
    for (; group < end; ++group) weigh_group(job.mesh, table, group);
  });
  sum_shares(table.group_areas, table.groups, kWholeGroup, table.group_sums);
  parallel_for(call, job.n, 512, [&](int64_t begin, int64_t end) {
    const SurfaceJob<T> own = job;  // which no result can alias
    for (int64_t i = begin; i < end; i += 8) own.template choose_faces<8>(i);
    for (int64_t i = begin; i < end; ++i) {
      __builtin_prefetch(own.mesh.faces.indices +
                         3 * greater<int64_t>(own.faces[lesser(i + 8, end - 1)], 0));
      own.place_point(i);
    }
  });
}

template void run(Call&, const SurfaceJob<float>&);
template void run(Call&, const SurfaceJob<double>&);

}  // namespace pyrobust::points::PYROBUST_SCHEDULE
