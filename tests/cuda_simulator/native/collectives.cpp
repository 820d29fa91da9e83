// Barriers, fences, and the functions of a warp.
#include <algorithm>

#include "decoder.h"

namespace simulator {
namespace {

using Values = std::array<u32, kLanes>;

// Sets operand 0 to result(lane, its group), after all the lanes have read their operands.
template <class Result>
void for_each_member(Warp& warp, const Instruction& instruction, Mask active, Result result) {
  const Mask* members = warp.lanes<Mask>(instruction.members);
  Values results;
  for_each_lane(active, [&](int lane) { results[lane] = result(lane, members[lane] & active); });
  u32* target = warp.lanes<u32>(instruction.operands[0]);
  for_each_lane(active, [&](int lane) { target[lane] = results[lane]; });
}

enum class Shuffle { up, down, butterfly, index };

// The operands are the result, whether it came from another lane, the value, the lane, and limits.
template <Shuffle kMode>
void shuffle(Warp& warp, const Instruction& instruction, Mask active) {
  const auto operand = [&](int i) { return warp.lanes<u32>(instruction.operands[i]); };
  for_each_member(warp, instruction, active, [&](int lane, Mask group) {
    const int b = operand(3)[lane] & 31, limits = operand(4)[lane], segment = limits >> 8 & 31;
    const int first = lane & segment, bound = first | (limits & 31 & ~segment);
    const int from = kMode == Shuffle::up          ? lane - b
                     : kMode == Shuffle::down      ? lane + b
                     : kMode == Shuffle::butterfly ? lane ^ b
                                                   : first | (b & ~segment);
    const bool in_range = kMode == Shuffle::up ? from >= bound : from <= bound;
    if (in_range && !(group >> from & 1)) fail("a shuffle reads lane ", from, ", which is absent");
    operand(1)[lane] = in_range;
    return operand(2)[in_range ? from : lane];
  });
}

template <class Count>
void vote(Warp& warp, const Instruction& instruction, Mask active) {
  const Mask ayes = warp.where_true(instruction.operands[1]);
  for_each_member(warp, instruction, active,
                  [&](int, Mask group) -> u32 { return Count{}(ayes & group, group); });
}

template <class T, bool kAll>
void match(Warp& warp, const Instruction& instruction, Mask active) {
  const T* values = warp.lanes<T>(instruction.operands[2]);
  for_each_member(warp, instruction, active, [&](int lane, Mask group) {
    Mask same = 0;
    for_each_lane(group, [&](int other) { same |= Mask(values[other] == values[lane]) << other; });
    warp.lanes<bool>(instruction.operands[1])[lane] = same == group;
    return !kAll || same == group ? same : 0;
  });
}

template <class T, class Combine>
void reduce(Warp& warp, const Instruction& instruction, Mask active) {
  const T* values = warp.lanes<T>(instruction.operands[1]);
  for_each_member(warp, instruction, active, [&](int lane, Mask group) {
    T total = values[lane];
    for_each_lane(group & ~(Mask{1} << lane), [&](int i) { total = Combine{}(total, values[i]); });
    return total;
  });
}

Handler shuffle_handler(Opcode& opcode) {
  if (opcode.take("up")) return shuffle<Shuffle::up>;
  if (opcode.take("down")) return shuffle<Shuffle::down>;
  if (opcode.take("bfly")) return shuffle<Shuffle::butterfly>;
  if (opcode.take("idx")) return shuffle<Shuffle::index>;
  unknown();
}

Handler vote_handler(Opcode& opcode) {
  const auto ballot = [](Mask ayes, Mask) { return ayes; };
  const auto any = [](Mask ayes, Mask) { return ayes != 0; };
  const auto all = [](Mask ayes, Mask group) { return ayes == group; };
  const auto uniform = [](Mask ayes, Mask group) { return ayes == 0 || ayes == group; };
  if (opcode.take("ballot")) return vote<decltype(ballot)>;
  if (opcode.take("any")) return vote<decltype(any)>;
  if (opcode.take("all")) return vote<decltype(all)>;
  if (opcode.take("uni")) return vote<decltype(uniform)>;
  unknown();
}

template <class T>
Handler reduce_handler(Opcode& opcode) {
  const auto least = [](T a, T b) { return std::min(a, b); };
  const auto most = [](T a, T b) { return std::max(a, b); };
  if (opcode.take("add")) return reduce<T, std::plus<T>>;
  if (opcode.take("min")) return reduce<T, decltype(least)>;
  if (opcode.take("max")) return reduce<T, decltype(most)>;
  if (opcode.take("and")) return reduce<T, std::bit_and<T>>;
  if (opcode.take("or")) return reduce<T, std::bit_or<T>>;
  if (opcode.take("xor")) return reduce<T, std::bit_xor<T>>;
  unknown();
}

void decode_warp_function(Decoder& d) {
  const Text name = d.opcode.name;
  if (!d.opcode.take("sync")) unknown();
  Handler handler = nullptr;
  std::vector<Register> registers;
  if (name != "bar") {
    const Type type = d.opcode.take_type();
    const Operands results = split(d.operands.at(0), "|");
    registers = {d.target(results[0])};
    if (name == "shfl" || name == "match") {
      registers.push_back(d.target(results.size() > 1 ? results[1] : "_"));
    }
    for (size_t i = 1; i + 1 < d.operands.size(); ++i) {
      registers.push_back(d.source(d.operands[i], type));
    }
    if (name == "shfl") handler = shuffle_handler(d.opcode);
    if (name == "vote") handler = vote_handler(d.opcode);
    if (name == "redux") {
      with_type<u32, int32_t>(type, [&]<class T>() { handler = reduce_handler<T>(d.opcode); });
    }
    if (name == "match") {
      const bool all = d.opcode.take_one_of({"any", "all"}) == "all";
      with_width(type, [&]<class T>() { handler = all ? match<T, true> : match<T, false>; });
    }
  }
  const Register members = d.source(d.operands.back());
  d.add(handler, registers, Flow::collective).members = members;
}

template <class Count>
void count_votes(Warp& warp, const Instruction& instruction, Mask active) {
  const u32 result = Count{}(warp.block->votes, warp.block->threads);
  for_each_lane(active, [&](int lane) { warp.lanes<u32>(instruction.operands[0])[lane] = result; });
}

// Only barriers of the whole block.
void decode_barrier(Decoder& d) {
  d.opcode.take("cta"), d.opcode.take("aligned");
  if (d.opcode.take("sync") && d.operands.size() == 1) {
    return void(d.add(nullptr, {d.source("0")}, Flow::barrier));
  }
  if (!d.opcode.take("red") || d.operands.size() != 3) unknown();
  d.opcode.take_type();
  const auto count = [](u32 ayes, u32) { return ayes; };
  const auto any = [](u32 ayes, u32) { return ayes != 0; };
  const Text kind = d.opcode.take_one_of({"popc", "and", "or"});
  d.add(nullptr, {d.source(d.operands[2])}, Flow::barrier);
  d.add(kind == "popc" ? count_votes<decltype(count)>
        : kind == "or" ? count_votes<decltype(any)>
                       : count_votes<std::equal_to<u32>>,
        {d.target(d.operands[0])});
}

void active_mask(Warp& warp, const Instruction& instruction, Mask active) {
  for_each_lane(active, [&](int lane) { warp.lanes<u32>(instruction.operands[0])[lane] = active; });
}

void fence(Warp& warp, const Instruction&, Mask) { warp.block->clock.pass_fence(); }

}  // namespace

bool decode_collective(Decoder& d) {
  const Text name = d.opcode.name;
  if (name == "shfl" || name == "vote" || name == "match" || name == "redux" ||
      (name == "bar" && d.opcode.take("warp"))) {
    decode_warp_function(d);
  } else if (name == "bar" || name == "barrier") {
    decode_barrier(d);
  } else if (name == "activemask" && d.opcode.take("b32")) {
    d.add(active_mask, {d.target(d.operands.at(0))});
  } else if (name == "membar" || name == "fence") {
    d.opcode.take_one_of({"sc", "acq_rel"});
    // One within the block orders nothing without a barrier or a volatile access.
    d.add(d.opcode.take_one_of({"cta", "gl", "gpu", "sys"}) == "cta" ? nullptr : fence, {});
  } else if (name == "nanosleep" && d.opcode.take("u32")) {
    d.add(nullptr, {}, Flow::yield);
  } else if (name == "griddepcontrol") {
    d.opcode.take_one_of({"wait", "launch_dependents"});
    d.add(nullptr, {});
  } else {
    return false;
  }
  return true;
}

}  // namespace simulator
