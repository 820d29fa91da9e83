// Several arrays in one workspace. Each workspace costs a call into Python, under the GIL.
#pragma once

#include <cstdlib>

#include "core/call.h"

namespace pyrobust::gpu {

// An overrun inside a shared workspace is hidden from compute-sanitizer, as one inside a block of
// torch's allocator is. So torch's switch turns both off.
inline bool shares_workspaces = !std::getenv("PYTORCH_NO_CUDA_MEMORY_CACHING");

class Arena {
 public:
  // Calls lay_out(arena) twice: first only to measure what it takes.
  template <class LayOut>
  static void fill(Call& call, const LayOut& lay_out) {
    Arena arena;
    lay_out(arena);
    if (arena.used_ > call.max_bytes || !shares_workspaces) {
      arena.apart_ = &call;  // the limit is for one array
    } else if (arena.used_ > 0) {
      arena.memory_ = call.workspace<uint8_t>(arena.used_);
    }
    arena.used_ = 0;
    lay_out(arena);
  }

  template <class T>
  T* take(int64_t count) {
    if (apart_) return apart_->workspace<T>(count);
    T* taken = memory_ ? reinterpret_cast<T*>(memory_ + used_) : nullptr;
    used_ += divide_up(count * sizeof(T), kAlignment) * kAlignment;
    return taken;
  }

 private:
  static constexpr int64_t kAlignment = 256;

  uint8_t* memory_ = nullptr;
  Call* apart_ = nullptr;
  int64_t used_ = 0;
};

}  // namespace pyrobust::gpu
