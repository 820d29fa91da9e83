// The simulated GPU, between CUDA's runtime calls and Python.
#pragma once

#include <deque>
#include <functional>
#include <mutex>

#include "launch.h"

namespace simulator {

// What nvcc made of one .cu file.
struct Unit {
  const void* fatbin;
  std::string ptx;  // Python takes it out of the fatbin
  std::optional<Module> parsed;

  const Module& module() { return parsed ? *parsed : parsed.emplace(ptx); }
};

struct Kernel {
  Unit* unit;
  std::string symbol;
  size_t most_dynamic_shared_bytes = 0;  // if it was raised
  std::optional<Program> decoded;

  const Program& program() {
    return decoded ? *decoded : decoded.emplace(decode(unit->module(), symbol));
  }
  std::string name() const;
};

struct LaunchRecord {
  std::string kernel;
  unsigned blocks, threads;
  size_t shared_bytes;
  Counts counts;
};

struct Activity {
  std::vector<LaunchRecord> launches;
  int memsets = 0, copies = 0, syncs = 0;
  std::string fault;  // the first
};

using Work = std::function<void()>;

struct Device {
  std::recursive_mutex mutex;
  std::deque<Unit> units;
  std::map<const void*, Kernel> kernels;  // by the address of the host's stub
  Order order;
  Activity activity;
  std::optional<std::vector<Work>> capture;
  bool is_idle = false;  // kernels are noted but not run, and the host reads zeros

  // Work is done at once, unless a graph is being captured.
  void queue(Work work) { capture ? capture->push_back(std::move(work)) : work(); }
  void launch(Kernel& kernel, unsigned blocks, unsigned threads, size_t shared, void** arguments);
};

Device& device();
// torch's current stream in this thread. Work on any other is a fault.
extern thread_local uintptr_t current_stream;

}  // namespace simulator
