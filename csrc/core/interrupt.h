// Lets Ctrl-C end a long op between two of its tasks.
#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <thread>

namespace pyrobust {

struct Interrupted : std::exception {};

// While it lives, the thread that made it calls `is_wanted` a few times a second.
class InterruptWatch {
 public:
  explicit InterruptWatch(bool (*is_wanted)());
  ~InterruptWatch();

  // Whether the op is to end. Any of its threads may ask.
  bool is_set();
  bool was_set() const { return is_set_; }

  // The watch over this thread's work, if it has one.
  static InterruptWatch*& current();

 private:
  bool (*is_wanted_)();
  InterruptWatch* outer_;
  std::thread::id owner_ = std::this_thread::get_id();
  int64_t next_look_ms_;
  std::atomic<bool> is_set_{false};
};

// For a task that can be long by itself. The thread pool does this between tasks.
void throw_if_interrupted();

}  // namespace pyrobust
