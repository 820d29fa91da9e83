// Writes down what a process was doing when it died.
//
// The signal handler first writes what needs no heap: the signal, the native frames and the Python
// stack. It then lets go of the interpreter and wakes the scribe, a spare thread with a sound stack
// and a malloc arena of its own, which looks at the Python frames under a deadline.
#pragma once

namespace pyrobust::runtime {

struct Settings {
  int record_fd;
  // A worker always reports and then dies. The trainer reports only while it is armed, and then
  // passes the signal to the handler that it had before.
  bool in_worker;
  // Called in the signal handler: lets other threads use the interpreter.
  void (*release_interpreter)();
  // Called on the scribe, with the thread that died.
  void (*describe)(unsigned long thread);
};

// Asks a worker where it is stuck, and ends it.
int hang_signal();
// Raised by the handler in a worker, for Python's faulthandler to write the stack.
int python_stack_signal();

// Once in each process. Throws std::system_error.
void install(const Settings& settings);
// Says whether the calling thread is loading samples.
void arm(bool loading);

}  // namespace pyrobust::runtime
