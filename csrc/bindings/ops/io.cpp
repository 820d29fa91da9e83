#include "bindings/ops/op.h"
#include "io/jpeg_scans/jpeg_scans.h"
#include "io/number_rows/number_rows.h"
#include "io/png_rows/png_rows.h"

namespace pyrobust::bindings {
namespace {

const Family family([](pybind11::module_& module) {
  const pybind11::call_guard<pybind11::gil_scoped_release> without_gil;
  module.def("count_rows", &io::count_rows, without_gil);
  module.def("parse_rows", &io::parse_rows, without_gil);
  module.def("unread_jpeg_bytes", &io::unread_jpeg_bytes, without_gil);
  module.def("unfilter_png", &io::unfilter_png, without_gil);
});

}  // namespace
}  // namespace pyrobust::bindings
