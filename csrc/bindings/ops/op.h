// Binds an op, `void op(Call&, arguments...)`. Python passes a pyrobust._ops.call.Call first.
#pragma once

#include <pybind11/stl.h>

#include <functional>

#include "bindings/ops/arrays.h"
#include "core/call.h"

namespace pyrobust::bindings {

// Runs `body` without the GIL, and turns its errors into Python's. Only a direct call
// (pyrobust._ops.direct) gives anything: a list of its results.
pybind11::object run_op(pybind11::handle python_call, const std::function<void(Call&)>& body);

template <class... Arguments>
void def_op(pybind11::module_& module, const char* name, void (*op)(Call&, Arguments...)) {
  module.def(name, [op](pybind11::handle python_call, Arguments... arguments) {
    return run_op(python_call, [&](Call& call) { op(call, arguments...); });
  });
}

// A file of bindings defines one of these, and the module calls `bind` when it is imported.
struct Family {
  explicit Family(void (*bind)(pybind11::module_&));
};

}  // namespace pyrobust::bindings
