#include "launch.h"

#include <algorithm>
#include <cstring>

#include "fault.h"

namespace simulator {
namespace {

// Lanes that are at the same instruction.
struct Path {
  uint32_t at;
  Mask lanes;
  bool is_waiting;
};

// The path that is furthest behind runs first, so that lanes meet again after a branch.
class WarpRunner {
 public:
  WarpRunner(const Program& program, Warp warp) : code_(program.code), warp_(warp) {}

  void start() {
    const unsigned count = std::min<unsigned>(kLanes, warp_.block->threads - warp_.first_thread);
    alive_ = kAllLanes >> (kLanes - count);
    paths_ = {{0, alive_, false}};
  }

  // Until every lane waits or has exited, or one yields. Says whether any ran.
  bool advance() {
    for (bool ran = false;; ran = true) {
      const auto first = std::ranges::find(paths_, false, &Path::is_waiting);
      if (first == paths_.end()) return ran;
      const Path path = *first;
      const auto ahead = paths_.erase(first);
      if (follow(path.at, path.lanes, ahead == paths_.end() ? UINT32_MAX : ahead->at)) return true;
    }
  }

  void leave_barrier() {
    ++paths_[0].at;
    paths_[0].is_waiting = false;
  }

  const std::vector<Path>& paths() const { return paths_; }
  const Warp& warp() const { return warp_; }

 private:
  // Runs lanes as far as `limit`, where others are. Says whether they yielded.
  bool follow(uint32_t at, Mask lanes, uint32_t limit) try {
    Counts& counts = warp_.block->counts;
    const int width = std::popcount(lanes);
    for (; at < limit; ++at) {
      const Instruction& instruction = code_[at];
      Mask active = lanes;
      if (instruction.runs_if) {
        const Mask guard = warp_.where_true(instruction.guard);
        active &= *instruction.runs_if ? guard : ~guard;
      }
      if (instruction.flow == Flow::collective && !have_met(instruction, active)) {
        add(at + 1, lanes & ~active);
        add(at, active, true);
        return false;
      }
      counts.warp_instructions += instruction.is_counted;
      counts.instructions += instruction.is_counted * width;
      if (!active) continue;
      if (instruction.run) execute(instruction, active);
      switch (instruction.flow) {
        case Flow::next:
          continue;
        case Flow::collective:
          warp_.block->clock.sync_lanes(warp_.first_thread, active);
          continue;
        case Flow::yield:
          add(at + 1, lanes);
          return true;
        case Flow::barrier:
          add(at, active, true);
          break;
        case Flow::branch:
          add(instruction.target, active);
          break;
        case Flow::exit:
          retire(active);
      }
      add(at + 1, lanes & ~active);
      return false;
    }
    add(at, lanes);
    return false;
  } catch (const Fault& fault) {
    fail(fault.what(), "\n  at ", code_[at].statement, "\n  in warp ", warp_.first_thread / kLanes);
  }

  void execute(const Instruction& instruction, Mask active) {
    if (instruction.is_fp64) warp_.block->counts.fp64_operations += std::popcount(active);
    if (instruction.rounding == FE_TONEAREST) return instruction.run(warp_, instruction, active);
    std::fesetround(instruction.rounding);
    instruction.run(warp_, instruction, active);
    std::fesetround(FE_TONEAREST);
  }

  bool have_met(const Instruction& instruction, Mask here) const {
    const Mask* members = warp_.lanes<Mask>(instruction.members);
    Mask wanted = 0;
    for_each_lane(here, [&](int lane) {
      if (!(members[lane] >> lane & 1)) fail("lane ", lane, " is missing from its own mask");
      wanted |= members[lane];
    });
    return !(wanted & alive_ & ~here);
  }

  void add(uint32_t at, Mask lanes, bool is_waiting = false) {
    if (!lanes) return;
    const auto place = std::ranges::lower_bound(paths_, at, {}, &Path::at);
    if (place == paths_.end() || place->at != at) {
      paths_.insert(place, {at, lanes, is_waiting});
    } else {
      *place = {at, place->lanes | lanes, false};
    }
  }

  // A warp function does not wait for lanes that have exited.
  void retire(Mask lanes) {
    alive_ &= ~lanes;
    for (Path& path : paths_) path.is_waiting &= code_[path.at].flow == Flow::barrier;
  }

  const std::vector<Instruction>& code_;
  Warp warp_;
  Mask alive_ = 0;
  std::vector<Path> paths_;  // in the order of the code
};

class GridRunner {
 public:
  GridRunner(const Launch& launch, Order order) : launch_(launch), program_(*launch.program) {
    block_.order = order;
    block_.threads = launch.threads;
    place_variables();
    place_warps();
  }

  Counts run() {
    // A kernel such as CUB's scan waits for the blocks before it, which a GPU starts first.
    const bool reversed = block_.order.reversed && !program_.may_wait_for_blocks;
    block_.clock.start_launch();
    for (unsigned i = 0; i < launch_.blocks; ++i) {
      const unsigned index = reversed ? launch_.blocks - 1 - i : i;
      try {
        run_block(index);
      } catch (const Fault& fault) {
        fail(fault.what(), "\n  in block ", index);
      }
    }
    return block_.counts;
  }

 private:
  void place_variables() {
    storage_.reserve(program_.variables.size());
    for (const Declaration& variable : program_.variables) {
      const size_t index = storage_.size();
      Region& region = block_.variables.emplace_back();
      region.address = variable_address(index, variable);
      region.bytes = variable.bytes ? variable.bytes : launch_.dynamic_shared_bytes;
      region.space = variable.space;
      region.name = variable.bytes ? variable.name : "dynamic shared memory";
      std::string& bytes = storage_.emplace_back(region.bytes, 0);
      if (index < program_.parameter_count) {
        bytes = launch_.arguments.at(index);
        if (bytes.size() != region.bytes) fail("the wrong size of argument for ", region.name);
      } else if (variable.space == Space::local || variable.space == Space::parameter) {
        region.thread_stride = region.bytes;
        bytes.resize(region.bytes * launch_.threads);
      }
      size_t filled = 0;
      for (Text literal : split(variable.initializer, ",")) {
        const uint64_t bits = literal_bits(literal, variable.type);
        std::memcpy(&bytes.at(filled), &bits, variable.type.bytes());
        filled += variable.type.bytes();
      }
      region.data = bytes.data();
    }
  }

  void place_warps() {
    static std::vector<char> registers;  // kept, because fresh pages are slow
    const size_t count = (launch_.threads + kLanes - 1) / kLanes;
    registers.assign(count * program_.register_bytes, block_.order.garbage());
    for (unsigned i = 0; i < count; ++i) {
      const unsigned index = block_.order.reversed ? count - 1 - i : i;
      const Warp warp{&block_, registers.data() + size_t{index} * program_.register_bytes,
                      index * kLanes};
      for (const auto& [place, bits] : program_.literals) warp.fill(place, bits);
      warps_.emplace_back(program_, warp);
    }
  }

  uint32_t value_of(Special special, unsigned block, unsigned thread) const {
    const Mask own = Mask{1} << thread % kLanes, below = own - 1;
    switch (special) {  // clang-format off
      case Special::thread: return thread;
      case Special::block: return block;
      case Special::block_size: return launch_.threads;
      case Special::grid_size: return launch_.blocks;
      case Special::lane: return thread % kLanes;
      case Special::warp: return thread / kLanes;
      case Special::eq: return own;
      case Special::lt: return below;
      case Special::le: return below | own;
      case Special::gt: return ~(below | own);
      default: return ~below;
    }  // clang-format on
  }

  void run_block(unsigned index) {
    block_.clock.start_block();
    for (size_t i = 0; i < storage_.size(); ++i) {
      const Region& region = block_.variables[i];
      if (region.space == Space::shared || region.thread_stride) {
        std::ranges::fill(storage_[i], block_.order.garbage());
      }
    }
    for (WarpRunner& runner : warps_) {
      const Warp& warp = runner.warp();
      for (const auto& [place, special] : program_.specials) {
        for (int lane = 0; lane < kLanes; ++lane) {
          warp.lanes<uint32_t>(place)[lane] = value_of(special, index, warp.first_thread + lane);
        }
      }
      runner.start();
    }
    for (bool ran = true; ran || pass_barrier();) {
      ran = false;
      for (WarpRunner& runner : warps_) ran |= runner.advance();
    }
  }

  // For when no thread can run. False if all have exited.
  bool pass_barrier() {
    const Instruction* barrier = nullptr;
    unsigned arrived = 0;
    block_.votes = 0;
    for (const WarpRunner& runner : warps_) {
      for (const Path& path : runner.paths()) {
        const Instruction& instruction = program_.code[path.at];
        if (instruction.flow != Flow::barrier) {
          fail("a warp function waits for a lane that never calls it\n  at ",
               instruction.statement);
        }
        if (!barrier) barrier = &instruction;
        if (barrier != &instruction) continue;
        arrived += std::popcount(path.lanes);
        block_.votes += std::popcount(path.lanes & runner.warp().where_true(barrier->operands[0]));
      }
    }
    if (!barrier) return false;
    if (arrived != launch_.threads) {
      fail("only ", arrived, " of ", launch_.threads, " threads reach a barrier");
    }
    block_.clock.pass_barrier();
    for (WarpRunner& runner : warps_) runner.leave_barrier();
    return true;
  }

  const Launch& launch_;
  const Program& program_;
  Block block_;
  std::vector<std::string> storage_;  // of each variable
  std::vector<WarpRunner> warps_;
};

}  // namespace

Counts run(const Launch& launch, Order order) {
  unspecified = order.garbage();
  return GridRunner(launch, order).run();
}

}  // namespace simulator
