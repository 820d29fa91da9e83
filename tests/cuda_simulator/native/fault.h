#pragma once

#include <sstream>
#include <stdexcept>

namespace simulator {

// Something that is undefined on a GPU, or that the simulator does not know.
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(Parts... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Fault(message.str());
}

}  // namespace simulator
