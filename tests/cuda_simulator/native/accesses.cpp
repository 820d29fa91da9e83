// Loads, stores and atomics, with their checks of bounds, alignment and races.
#include <algorithm>
#include <cstring>

#include "decoder.h"

namespace simulator {
namespace {

[[gnu::cold, gnu::noinline]] void report_race(const Clock& clock, const Region& region,
                                              size_t offset, unsigned thread, const char* does,
                                              Stamp last, const char* did) {
  const bool same_block = clock.is_in_this_block(last);
  if (!same_block && region.space == Space::shared) return;  // each block has its own
  const std::string other = !same_block             ? "another block"
                            : last.by_several_lanes ? "another thread"
                                                    : "thread " + std::to_string(last.thread);
  fail("a race: thread ", thread, " ", does, " what ", other, " ", did, ", at offset ", offset,
       " of ", region.name, ". A barrier or an atomic is missing");
}

[[gnu::noinline]] Region& region_for(Block& block, const Instruction& instruction, u64 address,
                                     size_t bytes, bool writes) {
  Region& region = find_region(address, bytes, block.variables);
  const Space space = region.space;
  if (instruction.space != Space::generic && instruction.space != space) {
    fail(region.name, " is in another state space");
  }
  if (writes &&
      (space == Space::constant || (space == Space::parameter && !region.thread_stride))) {
    fail("a write to ", region.name, ", which is constant");
  }
  if (!region.written && (space == Space::shared || (space == Space::global && writes))) {
    region.written.make(region.bytes);
    if (space == Space::shared) region.read.make(region.bytes);
  }
  return region;
}

// One instruction's way to memory. Races are looked for at the first byte of each element.
// Most of the simulator's time goes here, so it keeps copies of what every lane needs.
class Access {
 public:
  Access(Warp& warp, const Instruction& instruction, size_t element_bytes, bool writes)
      : warp_(warp),
        instruction_(instruction),
        clock_(warp.block->clock),
        bytes_(element_bytes * instruction.elements),
        writes_(writes) {}

  // Goes to a lane's address.
  char* seek(int lane) {
    const Register base = instruction_.operands[0];
    const u64 address = base.wide ? warp_.lanes<u64>(base)[lane] + instruction_.displacement
                                  : u32(warp_.lanes<u32>(base)[lane] + instruction_.displacement);
    if (address - start_ >= starts_) [[unlikely]]
      enter_region(address);
    if (address & (bytes_ - 1)) {
      fail("misaligned: ", bytes_, " bytes at an address that is ", address % bytes_,
           " past a multiple of that");
    }
    thread_ = warp_.first_thread + lane;
    offset_ = address - start_;
    return region_->data + thread_ * region_->thread_stride + offset_;
  }

  void note_read(size_t element_offset) {
    if (!written_) return;
    const size_t at = offset_ + element_offset;
    if (instruction_.is_read_only && clock_.is_in_this_launch(written_[at])) {
      fail("a read-only load of what this launch has written");
    }
    check(written_[at], "reads", "wrote");
    if (!read_) return;
    // A read in another warp shows as a race when the warps run in the opposite order.
    const Stamp last = read_[at];
    read_[at] = clock_.stamp(thread_, clock_.is_in_this_block(last) && clock_.races(last, thread_));
  }

  // Threads may write the same value to one place.
  void note_write(size_t element_offset, bool changes_value) {
    if (!written_) return;
    const size_t at = offset_ + element_offset;
    if (changes_value) check(written_[at], "writes", "wrote");
    if (changes_value && read_) check(read_[at], "writes", "read");
    written_[at] = clock_.stamp(thread_, false);
  }

  void note_atomic() {
    if (written_) check(written_[offset_], "updates", "wrote");
  }

  void count(Mask lanes) const {
    Counts& counts = warp_.block->counts;
    const size_t bytes = bytes_ * std::popcount(lanes);
    if (region_->space == Space::local) counts.local_bytes += bytes;
    if (region_->space == Space::global)
      (writes_ ? counts.bytes_written : counts.bytes_read) += bytes;
  }

 private:
  void enter_region(u64 address) {
    region_ = &region_for(*warp_.block, instruction_, address, bytes_, writes_);
    start_ = region_->address;
    starts_ = region_->bytes - bytes_ + 1;
    written_ = instruction_.is_volatile ? nullptr : region_->written.get();
    read_ = region_->read.get();
  }

  void check(Stamp last, const char* does, const char* did) const {
    if (clock_.races(last, thread_)) [[unlikely]] {
      report_race(clock_, *region_, offset_, thread_, does, last, did);
    }
  }

  const Warp warp_;
  const Instruction& instruction_;
  const Clock& clock_;
  const size_t bytes_;
  const bool writes_;
  Region* region_ = nullptr;
  u64 start_ = 0, starts_ = 0;  // the region's address, and how many an access may start at
  Stamp *written_ = nullptr, *read_ = nullptr;
  unsigned thread_ = 0;
  size_t offset_ = 0;
};

template <class T>
T value_at(const char* data) {
  T value;
  std::memcpy(&value, data, sizeof value);
  return value;
}

// A register may be wider than what is loaded into it.
template <class T>
void set_lane(const Warp& warp, Register place, int lane, T value) {
  if (place.wide) {
    warp.lanes<u64>(place)[lane] = value;
  } else {
    warp.lanes<u32>(place)[lane] = value;
  }
}

template <class T>
[[gnu::flatten]] void load(Warp& warp, const Instruction& instruction, Mask active) {
  Access access(warp, instruction, sizeof(T), false);
  const int elements = instruction.elements;
  if (instruction.is_uniform && active == kAllLanes) {
    const char* data = access.seek(0);
    for (int i = 0; i < elements; ++i)
      warp.fill(instruction.operands[i + 1], value_at<T>(data + i * sizeof(T)));
    return;
  }
  for_each_lane(active, [&](int lane) {
    const char* data = access.seek(lane);
    for (int i = 0; i < elements; ++i) {
      access.note_read(i * sizeof(T));
      set_lane(warp, instruction.operands[i + 1], lane, value_at<T>(data + i * sizeof(T)));
    }
  });
  access.count(active);
}

template <class T>
[[gnu::flatten]] void store(Warp& warp, const Instruction& instruction, Mask active) {
  Access access(warp, instruction, sizeof(T), true);
  for_each_lane(active, [&](int lane) {
    char* data = access.seek(lane);
    for (int i = 0; i < instruction.elements; ++i, data += sizeof(T)) {
      const T value = warp.lanes<T>(instruction.operands[i + 1])[lane];
      access.note_write(i * sizeof(T), value != value_at<T>(data));
      std::memcpy(data, &value, sizeof value);
    }
  });
  access.count(active);
}

// The operands are the address, the result, and two arguments.
template <class T, class Update>
void atomic(Warp& warp, const Instruction& instruction, Mask active) {
  Access access(warp, instruction, sizeof(T), true);
  const auto operand = [&](int i) { return warp.lanes<T>(instruction.operands[i]); };
  for (int i = 0; i < kLanes; ++i) {
    const int lane = warp.block->order.reversed ? kLanes - 1 - i : i;
    if (!(active >> lane & 1)) continue;
    char* data = access.seek(lane);
    access.note_atomic();
    const T old = value_at<T>(data);
    const T updated = Update{}(old, operand(2)[lane], operand(3)[lane]);
    std::memcpy(data, &updated, sizeof(T));
    operand(1)[lane] = old;
  }
  access.count(active);
}

template <class T>
Handler atomic_handler(Opcode& opcode) {
  const auto of = []<class Update>(Update) -> Handler { return atomic<T, Update>; };
  if (opcode.take("add")) return of([](T old, T b, T) { return old + b; });
  if constexpr (std::is_integral_v<T>) {
    if (opcode.take("min")) return of([](T old, T b, T) { return std::min(old, b); });
    if (opcode.take("max")) return of([](T old, T b, T) { return std::max(old, b); });
  }
  if constexpr (std::is_unsigned_v<T>) {
    if (opcode.take("and")) return of([](T old, T b, T) { return old & b; });
    if (opcode.take("or")) return of([](T old, T b, T) { return old | b; });
    if (opcode.take("xor")) return of([](T old, T b, T) { return old ^ b; });
    if (opcode.take("exch")) return of([](T, T b, T) { return b; });
    if (opcode.take("cas")) return of([](T old, T b, T c) { return old == b ? c : old; });
    if (opcode.take("inc")) return of([](T old, T b, T) { return old >= b ? 0 : old + 1; });
    if (opcode.take("dec")) return of([](T old, T b, T) { return !old || old > b ? b : old - 1; });
  }
  unknown();
}

// Adds an access to an address such as [%rd1+8].
Instruction& add_access(Decoder& d, Handler handler, Text address, std::vector<Register> values) {
  const Operands terms = split(trim(address, "[]"), "+");
  const auto base = d.find_register(terms.at(0));
  values.insert(values.begin(), base ? *base : d.source(terms[0], kTypeOf<u64>));
  Instruction& instruction = d.add(handler, values);
  instruction.space = d.opcode.take_space();
  instruction.displacement = terms.size() > 1 ? literal_bits(terms[1], kTypeOf<u64>) : 0;
  instruction.is_uniform = d.is_kernel_parameter(terms[0]);
  return instruction;
}

void decode_load_or_store(Decoder& d, bool loads) {
  const Type type = d.opcode.take_type();
  Handler handler = nullptr;
  const Type bits{loads && type.kind == Type::signed_int ? type.kind : Type::bits, type.width};
  with_type<uint8_t, u16, u32, u64, int8_t, int16_t, int32_t, int64_t>(
      bits, [&]<class T>() { handler = loads ? load<T> : store<std::make_unsigned_t<T>>; });
  std::vector<Register> values;
  for (Text name : split(trim(d.operands.at(!loads), "{}"), ",")) {
    values.push_back(loads ? d.target(name) : d.source(name, type));
  }
  Instruction& instruction = add_access(d, handler, d.operands.at(loads), values);
  d.opcode.take_one_of({"v2", "v4"});
  instruction.elements = values.size();
  instruction.is_read_only = d.opcode.take("nc");
  instruction.is_volatile =
      !d.opcode.take_one_of({"volatile", "relaxed", "acquire", "release", "cv"}).empty();
  if (instruction.is_volatile && loads) {
    instruction.flow = Flow::yield;
    d.program.may_wait_for_blocks |= instruction.space != Space::shared;
  }
  // Hints to the caches.
  d.opcode.take_one_of({"weak", "ca", "cg", "cs", "lu", "wb", "wt"});
  d.opcode.take_one_of({"L1::evict_first", "L1::evict_last", "L1::no_allocate"});
  d.opcode.take_one_of({"L2::64B", "L2::128B", "L2::256B"});
}

void decode_atomic(Decoder& d) {
  if (d.opcode.name == "red") d.operands.insert(d.operands.begin(), "_");
  d.opcode.take_one_of({"relaxed", "acquire", "release", "acq_rel"});
  const Type type = d.opcode.take_type();
  Handler handler = nullptr;
  with_type<u16, u32, u64, int32_t, int64_t, float, double>(
      type, [&]<class T>() { handler = atomic_handler<T>(d.opcode); });
  const std::vector<Register> values{d.target(d.operands.at(0)), d.source(d.operands.at(2), type),
                                     d.source(d.operands.back(), type)};
  add_access(d, handler, d.operands[1], values).flow = Flow::yield;
}

}  // namespace

bool decode_access(Decoder& d) {
  const Text name = d.opcode.name;
  if (name == "ld" || name == "ldu" || name == "st") {
    decode_load_or_store(d, name != "st");
  } else if (name == "atom" || name == "red") {
    decode_atomic(d);
  } else if (name == "prefetch") {
    d.opcode.take_space(), d.opcode.take_one_of({"L1", "L2"});
    d.add(nullptr, {});
  } else {
    return false;
  }
  d.opcode.take_one_of({"cta", "gpu", "sys"});
  return true;
}

}  // namespace simulator
