// For the files that call the CUDA runtime or CUB themselves.
#pragma once

#include <cuda_runtime.h>

#include "core/call.h"

namespace pyrobust::gpu {

inline void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next call would report this error again
  throw RuntimeError("CUDA failed to ", action, ": ", cudaGetErrorString(status), " (",
                     cudaGetErrorName(status), ")");
}

// The call's stream, with every upload so far queued on it.
cudaStream_t stream_of(Call& call);

}  // namespace pyrobust::gpu
