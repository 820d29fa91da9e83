// Device-wide scans and sorts. CUB is slow to compile, so only primitives.cu includes it.
#pragma once

#include "core/call.h"

namespace pyrobust::gpu {

// `input` and `output` may be the same.
void exclusive_sum(Call& call, const int32_t* input, int32_t* output, int64_t count);

// What a sort works in. One that is left empty takes a workspace of its own.
struct SortStorage {
  uint8_t* memory = nullptr;
  int64_t bytes = 0;
};

// Enough for any sort of up to `count` pairs.
int64_t sort_storage_bytes(int64_t count);

// A stable sort by the low `key_bits` bits of the keys. The outputs must not overlap the inputs.
// There is one type of key, because each costs as much to compile as several ops.
void sort_pairs(Call& call, const uint32_t* keys, uint32_t* sorted_keys, const int32_t* values,
                int32_t* sorted_values, int64_t count, int key_bits = 32, SortStorage storage = {});

}  // namespace pyrobust::gpu
