#include "core/gpu/launch.h"
#include "points/mesh/mesh.h"

namespace pyrobust::points::on_cuda {

BadRows find_bad_faces(Call& call, const Faces& faces) {
  // The first row is kept as the largest complement, so that zeros are the starting state.
  BadRows* found = call.workspace<BadRows>(1);
  gpu::fill_bytes(call, found, 0, sizeof(BadRows));
  gpu::for_each(call, faces.count, [=] __device__(int64_t face) {
    if (faces.is_sound(face)) return;
    atomicAdd(&found->count, 1ull);
    atomicMax(&found->first, ~static_cast<unsigned long long>(face));
  });
  const BadRows bad = call.fetch(found);
  return {bad.count, ~bad.first};
}

}  // namespace pyrobust::points::on_cuda
