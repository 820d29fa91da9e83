#include "runtime/watchdog/watchdog.h"

#include <pthread.h>
#include <pybind11/pybind11.h>

namespace py = pybind11;
using namespace pyrobust::runtime;

namespace {

bool holds_gil() { return PyGILState_GetThisThreadState() && PyGILState_Check(); }

int native_id(const PyThreadState& thread) {
#if PY_VERSION_HEX >= 0x030B0000
  return static_cast<int>(thread.native_thread_id);
#else
  // Linux names a thread's clock by the complement of its id, above three bits of flags.
  clockid_t clock;
  return pthread_getcpuclockid(thread.thread_id, &clock) == 0 ? ~(clock >> 3) : 0;
#endif
}

// Called only while a stuck thread keeps the GIL, when no Python thread can end.
std::vector<int> thread_ids() {
  std::vector<int> ids;
  for (PyThreadState* thread = PyInterpreterState_ThreadHead(PyInterpreterState_Main()); thread;
       thread = PyThreadState_Next(thread)) {
    ids.push_back(native_id(*thread));
  }
  return ids;
}

}  // namespace

void bind_watchdog(py::module_& module) {
  module.attr("WATCHDOG_STACK_SIGNAL") = watchdog_stack_signal();
  py::class_<Watchdog>(module, "Watchdog", py::module_local())
      .def(py::init([](double seconds, int exit_status, int alarm_fd) {
        return new Watchdog(seconds, exit_status, alarm_fd, {holds_gil, thread_ids});
      }))
      .def("beat", &Watchdog::beat)
      .def("set_summary", &Watchdog::set_summary)
      .def("answer", &Watchdog::answer)
      .def("deliver", &Watchdog::deliver)
      .def("reports", &Watchdog::reports)
      .def("stop", &Watchdog::stop);
}
