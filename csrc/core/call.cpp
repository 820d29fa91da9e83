#include "core/call.h"

#include <cstring>

#include "core/gpu/runtime.h"

namespace pyrobust {

void* Call::workspace_bytes(int64_t count, int64_t item_size) {
  if (count < 0 || count > max_bytes / item_size) {
    throw ValueError("the work needs ", double(count) * item_size, " bytes at once, over the limit",
                     " of ", max_bytes, ". Split it, or raise PYROBUST_MAX_BYTES.");
  }
  const int64_t bytes = greater<int64_t>(count * item_size, 1);
  return on_gpu() ? device_workspace(bytes) : scratch_.take(bytes);
}

const void* Call::resident_bytes(const void* values, int64_t bytes) {
  return on_gpu() ? gpu::upload(*this, values, bytes) : values;
}

void Call::fetch_bytes(void* host, const void* source, int64_t bytes, bool from_gpu) {
  if (bytes == 0) return;
  if (from_gpu) return gpu::download(*this, host, source, bytes);
  std::memcpy(host, source, bytes);
}

}  // namespace pyrobust
