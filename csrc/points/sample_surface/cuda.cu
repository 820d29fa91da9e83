#include "core/gpu/reduce.h"
#include "points/sample_surface/sample_surface.h"

namespace pyrobust::points::on_cuda {
namespace {

using gpu::kWarp;

struct Greater {
  __device__ float operator()(float a, float b) const { return greater(a, b); }
};

// The sum of the values of this thread and all before it, and the whole block's.
template <class Sum>
__device__ Sum running_sum(Sum value, Sum& total) {
  PYROBUST_SHARED(Sum, warp_sums, kGroupFaces / kWarp);
  const int lane = threadIdx.x % kWarp, warp = threadIdx.x / kWarp;
  for (int step = 1; step < kWarp; step *= 2) {
    const Sum before = __shfl_up_sync(gpu::kFullWarp, value, step);
    if (lane >= step) value += before;
  }
  if (lane == kWarp - 1) warp_sums[warp] = value;
  __syncthreads();
  total = 0;
  for (int each = 0; each < kGroupFaces / kWarp; ++each) {
    if (each == warp) value += total;
    total += warp_sums[each];
  }
  __syncthreads();
  return value;
}

// A block for each group.
template <class T>
__global__ void weigh_faces(Mesh<T> mesh, AreaTable table) {
  const int64_t face = gpu::thread_index();
  const float area = face < mesh.faces.count ? area_of(mesh.triangle(face)) : 0;
  const float largest = gpu::block_reduce(area, Greater{});
  uint32_t total;
  table.face_sums[face] = running_sum(share_of(area, largest, kWholeFace), total);
  if (threadIdx.x == 0) table.group_areas[blockIdx.x] = group_area(total, largest);
}

// One block.
__global__ void weigh_groups(AreaTable table) {
  float largest = 0;
  for (int group = threadIdx.x; group < table.groups; group += kGroupFaces) {
    largest = greater(largest, table.group_areas[group]);
  }
  largest = gpu::block_reduce(largest, Greater{});
  unsigned long long before = 0, total;
  for (int first = 0; first < table.groups; first += kGroupFaces, before += total) {
    const int group = first + threadIdx.x;
    const float area = group < table.groups ? table.group_areas[group] : 0;
    const auto sum = running_sum<unsigned long long>(share_of(area, largest, kWholeGroup), total);
    if (group < table.groups) table.group_sums[group] = before + sum;
  }
}

}  // namespace

template <class T>
void run(Call& call, const SurfaceJob<T>& job) {
  gpu::launch(call, weigh_faces<T>, {job.table.groups, kGroupFaces}, job.mesh, job.table);
  gpu::launch(call, weigh_groups, {1, kGroupFaces}, job.table);
  gpu::for_each(call, job.n, [=] __device__(int64_t i) {
    job.template choose_faces<1>(i);
    job.place_point(i);
  });
}

template void run(Call&, const SurfaceJob<float>&);
template void run(Call&, const SurfaceJob<double>&);

}  // namespace pyrobust::points::on_cuda
