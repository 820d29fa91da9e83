// Reports a hang from a thread that needs neither the GIL nor CUDA.
//
// When the beats stop, that thread first asks a Python thread for the report, because Python knows
// more. If no answer comes, the GIL is held, and it writes the report alone.
#pragma once

#include <memory>
#include <string>
#include <vector>

namespace pyrobust::runtime {

// What the watchdog may ask of the interpreter without the GIL.
struct Interpreter {
  bool (*holds_gil)();  // of the calling thread, in a signal handler
  std::vector<int> (*thread_ids)();
};

// Raised for Python's faulthandler to write every thread's stack.
int watchdog_stack_signal();

class Watchdog {
 public:
  // A byte written to `alarm_fd`, which the watchdog closes when it ends, asks Python for a
  // report. With an `exit_status`, the process ends after the report.
  Watchdog(double seconds, int exit_status, int alarm_fd, Interpreter interpreter);
  ~Watchdog() { stop(); }

  // The calling thread becomes the one that is watched.
  void beat();
  // How a report starts if Python cannot write one.
  void set_summary(const std::string& summary);
  // Python has heard the alarm, and will `deliver`.
  void answer();
  void deliver(const std::string& report);
  int reports() const;
  void stop();

  struct State;

 private:
  template <typename Change>
  void update(Change change);

  std::shared_ptr<State> state_;
};

}  // namespace pyrobust::runtime
