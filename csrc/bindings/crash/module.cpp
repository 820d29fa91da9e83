#include <malloc.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <system_error>

#include "runtime/crash/handler.h"
#include "runtime/crash/lifeline.h"
#include "runtime/crash/record.h"
#include "runtime/shared_memory/memory.h"

namespace py = pybind11;
using namespace pyrobust::runtime;

namespace {

PyObject* describer;  // never released: a crash can come during shutdown

#if PY_VERSION_HEX < 0x030A0000
PyObject* disable_gc;

void PyGC_Disable() { PyObject_CallNoArgs(disable_gc); }
#endif

void release_interpreter() {
  if (PyGILState_GetThisThreadState() && PyGILState_Check()) PyEval_SaveThread();
}

// Keeps the GIL, so that no Python code runs on in a process that is about to die.
void describe(unsigned long thread) {
  PyGILState_Ensure();
  PyGC_Disable();
  // After heap corruption the dying thread holds its arena's lock, which a free would wait for.
  PyMemAllocatorEx leaking;
  PyMem_GetAllocator(PYMEM_DOMAIN_RAW, &leaking);
  leaking.free = [](void*, void*) {};
  if (!leaking.ctx) {  // so it is plain malloc, whose realloc would wait for that lock too
    leaking.realloc = [](void*, void* old, size_t size) {
      void* fresh = std::malloc(size + 1);
      if (fresh && old) std::memcpy(fresh, old, std::min(size, malloc_usable_size(old)));
      return fresh;
    };
  }
  PyMem_SetAllocator(PYMEM_DOMAIN_RAW, &leaking);
  if (!PyObject_CallFunction(describer, "k", thread)) PyErr_Clear();
}

void raise_os_error(std::exception_ptr thrown) {
  try {
    if (thrown) std::rethrow_exception(thrown);
  } catch (const std::system_error& error) {
    PyErr_SetObject(PyExc_OSError, py::make_tuple(error.code().value(), error.what()).ptr());
  }
}

}  // namespace

void bind_watchdog(py::module_& module);

PYBIND11_MODULE(_crash, module) {
  py::register_local_exception_translator(raise_os_error);
#if PY_VERSION_HEX < 0x030A0000
  disable_gc = py::object(py::module_::import("gc").attr("disable")).release().ptr();
#endif

  module.attr("HANG_SIGNAL") = hang_signal();
  module.attr("PYTHON_STACK_SIGNAL") = python_stack_signal();
  module.def("install", [](int record_fd, bool in_worker, py::function callback) {
    describer = callback.release().ptr();
    install({record_fd, in_worker, release_interpreter, describe});
  });
  module.def("arm", arm);
  module.def("die_with", die_with);
  module.def("demangle", demangle);
  bind_watchdog(module);

  module.def("memory_file", memory_file);
  module.def("concatenate", concatenate);
  module.def("keep_freed_memory", keep_freed_memory);
  py::class_<Mapping>(module, "Mapping", py::buffer_protocol(), py::module_local())
      .def(py::init<int, std::size_t, std::size_t>(), py::arg("fd"), py::arg("size"),
           py::arg("resident") = 0)
      .def_buffer([](const Mapping& mapping) {
        return py::buffer_info(mapping.data(), static_cast<py::ssize_t>(mapping.size()));
      });
}
