// A kernel, decoded. One instruction works on all the lanes of a warp.
#pragma once

#include <array>
#include <bit>
#include <cfenv>

#include "ptx.h"

namespace simulator {

constexpr int kLanes = 32;
using Mask = uint32_t;
constexpr Mask kAllLanes = ~Mask{0};

// A place in a warp's register file: 32 lanes of 8 bytes if it is wide, or else of 4. Literals
// and special registers have places too.
struct Register {
  uint32_t offset = 0;
  bool wide = false;
};

struct Warp;
struct Instruction;
using Handler = void (*)(Warp&, const Instruction&, Mask);

enum class Flow : uint8_t {
  next,
  yield,       // lets other warps run afterwards
  collective,  // waits for the lanes in `members`
  barrier,     // waits for the block
  branch,
  exit,
};

struct Instruction {
  Handler run = nullptr;
  Flow flow = Flow::next;
  // One statement may become several instructions, of which the first is counted.
  bool is_counted = false;
  bool is_fp64 = false;
  std::optional<bool> runs_if;  // the value that `guard` must have
  Register guard, members;
  std::array<Register, 5> operands;
  int rounding = FE_TONEAREST;
  uint32_t target = 0;

  // Of an access to memory. Operand 0 is the address.
  Space space = Space::generic;
  uint8_t elements = 1;
  bool is_uniform = false;    // every lane reads the same constant
  bool is_volatile = false;   // or has a memory order, so that it cannot race
  bool is_read_only = false;  // ld.global.nc
  int64_t displacement = 0;

  Text statement;
};

enum class Special { thread, block, block_size, grid_size, lane, warp, eq, lt, le, gt, ge };

struct Program {
  std::vector<Instruction> code;
  uint32_t register_bytes = 0;
  std::vector<std::pair<Register, uint64_t>> literals;
  std::vector<std::pair<Register, Special>> specials;
  std::vector<Declaration> variables;  // the kernel's parameters come first
  size_t parameter_count = 0;
  unsigned most_threads = 0;
  bool may_wait_for_blocks = false;

  size_t static_shared_bytes() const;
};

// Calls are inlined.
Program decode(const Module& module, Text kernel);

template <class Body>
void for_each_lane(Mask lanes, const Body& body) {
  for (; lanes; lanes &= lanes - 1) body(std::countr_zero(lanes));
}

}  // namespace simulator
