// Takes the native stack of another thread, which then runs on.
#pragma once

#include <optional>
#include <string>

namespace pyrobust::runtime {

struct ThreadFrames {
  unsigned long ident;  // as Python's threading module numbers it
  bool holds_gil;
  std::string text;
};

int this_thread_id();
// Call before any hang: it loads the unwinder.
void prepare_thread_frames(bool (*holds_gil)());
// Nothing, if the thread is gone or does not take signals.
std::optional<ThreadFrames> frames_of(int thread_id);

}  // namespace pyrobust::runtime
