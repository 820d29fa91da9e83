// Addresses and races.
//
// Every allocation and every variable has a range of addresses to itself, far from any other and
// from the host's. So an overrun lands nowhere, a host pointer means nothing to a kernel, and host
// code that follows a device pointer crashes.
#pragma once

#include <cstdlib>
#include <memory>

#include "program.h"

namespace simulator {

// When a byte was last touched, and by which thread of its block.
struct Stamp {
  uint64_t time : 52;
  uint64_t thread : 11;
  uint64_t by_several_lanes : 1;
};

// A stamp for each byte of a region. Its pages cost nothing until they are used.
class Stamps {
 public:
  explicit operator bool() const { return bool(stamps_); }
  void make(size_t count) { stamps_.reset(static_cast<Stamp*>(std::calloc(count, sizeof(Stamp)))); }
  Stamp* get() const { return stamps_.get(); }

 private:
  struct Free {
    void operator()(Stamp* stamps) const { std::free(stamps); }
  };
  std::unique_ptr<Stamp, Free> stamps_;
};

struct Region {
  uint64_t address = 0;
  size_t bytes = 0;
  char* data = nullptr;
  size_t thread_stride = 0;  // not 0 where each thread has its own copy
  Space space = Space::global;
  Text name = "an allocation";
  Stamps written, read;

  bool holds(uint64_t first, size_t count) const {
    return first - address < bytes && count <= bytes - (first - address);
  }
};

// Variables lie below 4 GB, because shared addresses have 32 bits. Each is aligned as it was
// declared, and no better.
constexpr int kVariableShift = 20;
inline uint64_t variable_address(size_t index, const Declaration& variable) {
  return ((index + 1) << kVariableShift) + variable.alignment;
}

// Makes host memory a device allocation, and gives its address there.
uint64_t map_allocation(char* data, size_t bytes);
void unmap_allocation(uint64_t address);

// The region that holds all these bytes. It fails if there is none.
Region& find_region(uint64_t address, size_t bytes, std::vector<Region>& variables);
char* device_bytes(const void* address, size_t bytes);

// Tells whether an earlier access is ordered before a thread's next one. Blocks run one at a time.
class Clock {
 public:
  void start_launch() { launch_ = fence_ = ++now_; }
  void start_block() { block_ = barrier_ = ++now_; }
  void pass_barrier() { barrier_ = ++now_; }
  void pass_fence() { fence_ = ++now_; }
  void sync_lanes(unsigned first_thread, Mask lanes) {
    ++now_;
    for_each_lane(lanes, [&](int lane) { warp_sync_[first_thread + lane] = now_; });
  }

  Stamp stamp(unsigned thread, bool by_several_lanes) const {
    return {now_, thread, by_several_lanes};
  }
  bool is_in_this_launch(Stamp stamp) const { return stamp.time >= launch_; }
  bool is_in_this_block(Stamp stamp) const { return stamp.time >= block_; }

  bool races(Stamp earlier, unsigned thread) const {
    if (earlier.time < fence_) return false;
    if (earlier.time < barrier_) return earlier.time < block_;
    if (earlier.thread == thread && !earlier.by_several_lanes) return false;
    return earlier.thread / kLanes != thread / kLanes || earlier.time >= warp_sync_[thread];
  }

 private:
  inline static uint64_t now_ = 0;  // stamps outlive launches
  uint64_t launch_ = 0, fence_ = 0, block_ = 0, barrier_ = 0;
  std::array<uint64_t, 1024> warp_sync_{};
};

}  // namespace simulator
