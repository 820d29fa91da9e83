// The runtime of a build without CUDA.
#include "core/gpu/runtime.h"

namespace pyrobust::gpu {
namespace {

[[noreturn]] void refuse() {
  throw RuntimeError(
      "got a CUDA tensor, but pyrobust was built without CUDA. Move it to the CPU, or reinstall "
      "with nvcc on PATH and PYROBUST_CUDA=ON.");
}

}  // namespace

Scope::Scope(const Call& call) : call_(call) {
  if (call_.on_gpu()) refuse();
}

Scope::~Scope() = default;

void* upload(Call&, const void*, int64_t) { refuse(); }
void download(Call&, void*, const void*, int64_t) { refuse(); }

std::string build_description() { return ""; }

}  // namespace pyrobust::gpu
