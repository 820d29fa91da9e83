#include "core/gpu/launch.h"
#include "image/decode_rle/decode_rle.h"

namespace pyrobust::image::on_cuda {
namespace {

constexpr int kRunThreads = 128;

// A block for each mask, and a stretch of its runs for each thread.
__global__ void find_run_ends(RleJob job, int64_t* ends, unsigned long long* first_bad) {
  PYROBUST_SHARED(int64_t, sums, kRunThreads);
  const int thread = threadIdx.x;
  const int64_t first = blockIdx.x * job.runs, share = divide_up(job.runs, int64_t{kRunThreads});
  const int64_t begin = first + lesser(thread * share, job.runs);
  const int64_t end = first + lesser((thread + 1) * share, job.runs);
  int64_t position = 0;
  for (int64_t i = begin; i < end; ++i) position = job.end_of(position, job.counts[i]);
  sums[thread] = position;
  __syncthreads();
  position = 0;
  for (int earlier = 0; earlier < thread; ++earlier) position = job.end_of(position, sums[earlier]);
  for (int64_t i = begin; i < end; ++i) ends[i] = position = job.end_of(position, job.counts[i]);
  if (thread == kRunThreads - 1 && position != job.area()) {
    atomicMin(first_bad, static_cast<unsigned long long>(blockIdx.x));
  }
}

}  // namespace

unsigned long long run(Call& call, const RleJob& job) {
  auto* ends = call.workspace<int64_t>(job.batch * job.runs);
  auto* first_bad = call.workspace<unsigned long long>(1);
  gpu::fill_bytes(call, first_bad, 0xff, sizeof *first_bad);
  gpu::launch(call, find_run_ends, {job.batch, kRunThreads}, job, ends, first_bad);
  gpu::for_each(call, job.batch * job.area(), [=] __device__(int64_t item) {
    const int64_t row = item / job.width, b = row / job.height;
    const int64_t position = (item - row * job.width) * job.height + row - b * job.height;
    int64_t low = 0, high = job.runs;  // closes on how many runs end at or before this pixel
    while (low < high) {
      const int64_t middle = (low + high) / 2;
      if (ends[b * job.runs + middle] <= position) {
        low = middle + 1;
      } else {
        high = middle;
      }
    }
    job.masks[item] = low & 1;
  });
  return call.check_finite ? call.fetch(first_bad) : kNoBadMask;
}

}  // namespace pyrobust::image::on_cuda
