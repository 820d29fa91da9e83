#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "core/gpu/primitives.h"
#include "core/gpu/status.h"

namespace pyrobust::gpu {
namespace {

int checked_count(const char* action, int64_t count) {
  if (count > kLargest<int32_t>) throw ValueError("cannot ", action, " ", count, " items at once");
  return static_cast<int>(count);
}

}  // namespace

// CUB is called twice: with no storage to learn how much it needs, then to do the work.
void exclusive_sum(Call& call, const int32_t* input, int32_t* output, int64_t count) {
  if (count == 0) return;
  size_t bytes = 0;
  const auto scan = [&](void* storage) {
    check(cub::DeviceScan::ExclusiveSum(storage, bytes, input, output, checked_count("scan", count),
                                        stream_of(call)),
          "scan");
  };
  scan(nullptr);
  scan(call.workspace<uint8_t>(bytes));
}

int64_t sort_storage_bytes(int64_t count) {
  size_t bytes = 0;
  check(cub::DeviceRadixSort::SortPairs<uint32_t, int32_t>(
            nullptr, bytes, nullptr, nullptr, nullptr, nullptr, checked_count("sort", count)),
        "sort");
  return static_cast<int64_t>(bytes);
}

void sort_pairs(Call& call, const uint32_t* keys, uint32_t* sorted_keys, const int32_t* values,
                int32_t* sorted_values, int64_t count, int key_bits, SortStorage storage) {
  if (count == 0) return;
  size_t bytes = storage.memory ? storage.bytes : sort_storage_bytes(count);
  void* memory = storage.memory ? storage.memory : call.workspace<uint8_t>(bytes);
  check(cub::DeviceRadixSort::SortPairs(memory, bytes, keys, sorted_keys, values, sorted_values,
                                        checked_count("sort", count), 0, greater(key_bits, 1),
                                        stream_of(call)),
        "sort");
}

}  // namespace pyrobust::gpu
