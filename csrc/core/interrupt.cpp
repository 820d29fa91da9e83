#include "core/interrupt.h"

#include <time.h>

namespace pyrobust {
namespace {

// A look takes the GIL, which may mean a wait of some milliseconds.
constexpr int64_t kLookEveryMs = 200;

int64_t coarse_milliseconds() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

}  // namespace

InterruptWatch::InterruptWatch(bool (*is_wanted)())
    : is_wanted_(is_wanted),
      outer_(current()),
      next_look_ms_(coarse_milliseconds() + kLookEveryMs) {
  current() = this;
}

InterruptWatch::~InterruptWatch() { current() = outer_; }

bool InterruptWatch::is_set() {
  if (std::this_thread::get_id() == owner_ && coarse_milliseconds() >= next_look_ms_ && !is_set_) {
    is_set_ = is_wanted_();
    next_look_ms_ = coarse_milliseconds() + kLookEveryMs;
  }
  return is_set_.load(std::memory_order_relaxed);
}

InterruptWatch*& InterruptWatch::current() {
  thread_local InterruptWatch* watch = nullptr;
  return watch;
}

void throw_if_interrupted() {
  if (InterruptWatch* watch = InterruptWatch::current(); watch && watch->is_set()) {
    throw Interrupted();
  }
}

}  // namespace pyrobust
