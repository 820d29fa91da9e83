// Runs a kernel: one block at a time, and the lanes of a warp in step until they diverge.
#pragma once

#include <algorithm>

#include "memory.h"

namespace simulator {

struct Counts {
  uint64_t instructions = 0;       // PTX statements, for each thread that reaches them
  uint64_t warp_instructions = 0;  // the same, once for all the lanes that are in step
  uint64_t fp64_operations = 0;
  uint64_t bytes_read = 0, bytes_written = 0;  // of global memory
  uint64_t local_bytes = 0;
};

struct Launch {
  const Program* program;
  unsigned blocks, threads;
  size_t dynamic_shared_bytes;
  std::vector<std::string> arguments;
};

// Two runs that differ in these must give the same result.
struct Order {
  bool reversed = false;  // of blocks, warps and atomics

  char garbage() const { return reversed ? '\xff' : '\x5a'; }
};

// What a division by zero gives. nvcc divides ahead of a check, so only its use is a fault.
inline char unspecified = 0;

Counts run(const Launch& launch, Order order);

// What the warps of the running block have in common.
struct Block {
  Order order;
  std::vector<Region> variables;
  Clock clock;
  Counts counts;
  unsigned threads = 0;
  unsigned votes = 0;  // at the last barrier
};

// How a register holds a T.
template <class T>
using Lane = std::conditional_t<sizeof(T) >= 4, T, uint32_t>;

struct Warp {
  Block* block;
  char* registers;
  unsigned first_thread;

  template <class T>
  Lane<T>* lanes(Register place) const {
    return reinterpret_cast<Lane<T>*>(registers + place.offset);
  }

  void fill(Register place, uint64_t bits) const {
    if (place.wide) {
      std::fill_n(lanes<uint64_t>(place), kLanes, bits);
    } else {
      std::fill_n(lanes<uint32_t>(place), kLanes, bits);
    }
  }

  Mask where_true(Register predicate) const {
    static constexpr auto kBits = [] {
      std::array<Mask, kLanes> bits;
      for (int lane = 0; lane < kLanes; ++lane) bits[lane] = Mask{1} << lane;
      return bits;
    }();
    const uint32_t* values = lanes<bool>(predicate);
    Mask mask = 0;
    for (int lane = 0; lane < kLanes; ++lane) mask |= -Mask(values[lane] != 0) & kBits[lane];
    return mask;
  }
};

}  // namespace simulator
