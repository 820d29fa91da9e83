// A kernel that reverses 64 numbers, with faults that the simulator must catch.
#include <map>

#include "core/gpu/arena.h"
#include "core/gpu/launch.h"
#include "core/gpu/reduce.h"

using namespace pyrobust;

namespace {

constexpr int kCount = 64;

enum class Fault {
  none,
  out_of_bounds,
  shared_overrun,
  local_overrun,
  misaligned_vector,
  no_barrier,
  no_warp_barrier,
  no_atomic,
  split_barrier,
  split_warp,
  absent_lane,
  unwritten_shared,
  zero_divisor,
};

__global__ void reverse(const float* input, float* output, int* blocks_done, Fault fault) {
  PYROBUST_SHARED(float, staged, kCount);
  const int i = threadIdx.x;
  float value = input[i];
  if (fault == Fault::misaligned_vector && i == 0) {
    const float4 four = *reinterpret_cast<const float4*>(input + 1);
    value = four.x + four.y + four.z + four.w;
  }
  if (fault == Fault::local_overrun) {
    float own[kCount];
    for (int j = 0; j < kCount; ++j) own[j] = input[j];
    value = own[i + 1];
  }
  if (fault == Fault::zero_divisor) value = kCount / int(value);
  if (fault == Fault::split_warp && i % 2) value = gpu::warp_reduce(value);
  if (fault == Fault::absent_lane && i < 8) value = __shfl_sync(0xff, value, 9);
  if (fault != Fault::unwritten_shared) staged[i + (fault == Fault::shared_overrun)] = value;
  if (fault == Fault::split_barrier && i == 5) return;
  if (fault != Fault::no_barrier) __syncthreads();
  if (fault == Fault::no_warp_barrier) staged[i] = staged[i ^ 1];
  if (blockIdx.x == 0) output[i + (fault == Fault::out_of_bounds)] = staged[kCount - 1 - i];
  if (i == 0 && fault == Fault::no_atomic) ++*blocks_done;
  if (i == 0 && fault != Fault::no_atomic) atomicAdd(blocks_done, 1);
}

}  // namespace

void faulty_reverse(Call& call, const Array& values, const std::string& name) {
  static const std::map<std::string, Fault> in_the_kernel = {
      {"out_of_bounds", Fault::out_of_bounds},
      {"shared_overrun", Fault::shared_overrun},
      {"local_overrun", Fault::local_overrun},
      {"misaligned_vector", Fault::misaligned_vector},
      {"no_barrier", Fault::no_barrier},
      {"no_warp_barrier", Fault::no_warp_barrier},
      {"no_atomic", Fault::no_atomic},
      {"split_barrier", Fault::split_barrier},
      {"split_warp", Fault::split_warp},
      {"absent_lane", Fault::absent_lane},
      {"unwritten_shared", Fault::unwritten_shared},
      {"zero_divisor", Fault::zero_divisor}};
  call.expect(values, "values", "64");
  const float* input = values.data<float>();
  float* output = call.output<float>("values", {kCount});
  int* blocks_done = call.output<int>("blocks_done", {1});
  const std::vector<float> on_host(kCount);
  if (name == "host_pointer") input = on_host.data();
  if (name == "arena_overrun") {
    gpu::Arena::fill(call, [&](gpu::Arena& arena) { output = arena.take<float>(kCount - 1); });
  }
  if (name == "host_read" && input[0] < 0) return;
  if (name == "unwritten_output") return;
  if (name == "default_stream") call.stream = nullptr;
  gpu::fill_bytes(call, blocks_done, 0, sizeof(int) + (name == "long_memset"));
  const gpu::Grid grid{2, kCount, name == "too_much_shared" ? gpu::kMaxSharedBytes : 0};
  gpu::launch(call, reverse, grid, input, output, blocks_done,
              in_the_kernel.count(name) ? in_the_kernel.at(name) : Fault::none);
}
