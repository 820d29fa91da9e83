#include "device.h"

#include <cxxabi.h>

#include "fault.h"

namespace simulator {

thread_local uintptr_t current_stream = 0;

Device& device() {
  static Device& only = *new Device;  // in use before and after other statics
  return only;
}

std::string Kernel::name() const {
  const std::unique_ptr<char, void (*)(void*)> readable(
      abi::__cxa_demangle(symbol.c_str(), nullptr, nullptr, nullptr), std::free);
  return readable ? readable.get() : symbol;
}

void Device::launch(Kernel& kernel, unsigned blocks, unsigned threads, size_t shared,
                    void** arguments) {
  const auto naming_the_kernel = [&kernel](const auto& action) {
    try {
      action();
    } catch (const Fault& fault) {
      fail(fault.what(), "\n  of ", kernel.name());
    }
  };
  Launch launch{nullptr, blocks, threads, shared, {}};
  naming_the_kernel([&] {
    const Program& program = *(launch.program = &kernel.program());
    if (blocks == 0 || blocks > INT32_MAX || threads == 0 || threads > program.most_threads) {
      fail("cannot launch ", blocks, " blocks of ", threads, " threads");
    }
    if (shared > kernel.most_dynamic_shared_bytes &&
        program.static_shared_bytes() + shared > 48 << 10) {
      fail("over 48 KB of shared memory");
    }
    for (size_t i = 0; i < program.parameter_count; ++i) {
      launch.arguments.emplace_back(static_cast<char*>(arguments[i]), program.variables[i].bytes);
    }
  });
  queue([=, this, &kernel] {
    naming_the_kernel([&] {
      const size_t all_shared = launch.program->static_shared_bytes() + shared;
      const Counts counts = is_idle ? Counts{} : run(launch, order);
      activity.launches.push_back({kernel.name(), blocks, threads, all_shared, counts});
    });
  });
}

}  // namespace simulator
