// Adds `_native.simulator`, through which Python drives the simulated GPU.
#include <utility>

#include "bindings/ops/op.h"
#include "core/gpu/arena.h"
#include "device.h"
#include "fault.h"

namespace py = pybind11;

void faulty_reverse(pyrobust::Call& call, const pyrobust::Array& values, const std::string& fault);

namespace simulator {
namespace {

struct Locked {
  std::lock_guard<std::recursive_mutex> lock{device().mutex};
};

struct Graph {
  std::vector<Work> work;
};

py::dict take_activity() {
  using namespace py::literals;
  const Activity activity = std::exchange(device().activity, {});
  py::list launches;
  for (const auto& [kernel, blocks, threads, shared_bytes, counts] : activity.launches) {
    launches.append(
        py::dict("kernel"_a = kernel, "blocks"_a = blocks, "threads"_a = threads,
                 "shared_bytes"_a = shared_bytes, "instructions"_a = counts.instructions,
                 "warp_instructions"_a = counts.warp_instructions,
                 "fp64_operations"_a = counts.fp64_operations, "bytes_read"_a = counts.bytes_read,
                 "bytes_written"_a = counts.bytes_written, "local_bytes"_a = counts.local_bytes));
  }
  return py::dict("launches"_a = launches, "memsets"_a = activity.memsets,
                  "copies"_a = activity.copies, "syncs"_a = activity.syncs,
                  "fault"_a = activity.fault);
}

// Runs the kernel "test" of this PTX, whose arguments are addresses.
void run_ptx(std::string ptx, unsigned blocks, unsigned threads, std::vector<uint64_t> addresses) {
  Unit unit{nullptr, std::move(ptx), {}};
  Kernel kernel{&unit, "test", 0, {}};
  std::vector<void*> arguments;
  for (uint64_t& address : addresses) arguments.push_back(&address);
  device().launch(kernel, blocks, threads, 0, arguments.data());
}

// Gives how many kernels there are.
size_t decode_all() {
  for (auto& [stub, kernel] : device().kernels) {
    try {
      kernel.program();
    } catch (const Fault& fault) {
      fail(fault.what(), "\n  of ", kernel.name());
    }
  }
  return device().kernels.size();
}

const pyrobust::bindings::Family family([](py::module_& native) {
  pyrobust::bindings::def_op(native, "faulty_reverse", &faulty_reverse);
  py::module_ module = native.def_submodule("simulator");
  const auto def = [&](const char* name, auto function) {
    module.def(name, function, py::call_guard<Locked>());
  };
  py::class_<Graph>(module, "Graph", py::module_local());
  def("fatbins", [] {
    std::vector<uintptr_t> addresses;
    for (Unit& unit : device().units) addresses.push_back(reinterpret_cast<uintptr_t>(unit.fatbin));
    return addresses;
  });
  def("set_ptx", [](size_t unit, std::string ptx) { device().units.at(unit).ptx = ptx; });
  def("map", [](uintptr_t data, size_t bytes) {
    return map_allocation(reinterpret_cast<char*>(data), bytes);
  });
  def("unmap", unmap_allocation);
  def("set_stream", [](uintptr_t stream) { current_stream = stream; });
  def("set_reversed", [](bool reversed) { device().order.reversed = reversed; });
  def("set_idle", [](bool is_idle) { device().is_idle = is_idle; });
  def("share_workspaces", [](bool shares) { pyrobust::gpu::shares_workspaces = shares; });
  def("begin_capture", [] { device().capture.emplace(); });
  def("end_capture", [] { return Graph{std::exchange(device().capture, {}).value()}; });
  def("replay", [](const Graph& graph) {
    for (const Work& work : graph.work) work();
  });
  def("take_activity", take_activity);
  def("run_ptx", run_ptx);
  def("decode_all", decode_all);
});

}  // namespace
}  // namespace simulator
