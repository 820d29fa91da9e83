#include <atomic>

#include "core/parallel.h"
#include "points/mesh/mesh.h"

namespace pyrobust::points::PYROBUST_SCHEDULE {

BadRows find_bad_faces(Call& call, const Faces& faces) {
  std::atomic<bool> found{false};
  parallel_for(call, 3 * int64_t{faces.count}, 1 << 15, [&](int64_t i, int64_t end) {
    const uint64_t last = uint64_t(faces.vertex_count) - 1;
    uint64_t signs = 0;  // negative if an index is, or its distance to the last vertex
    for (; i < end; ++i) signs |= uint64_t(faces.indices[i]) | (last - faces.indices[i]);
    if (signs >> 63) found = true;
  });
  BadRows bad{0, 0};
  for (int64_t face = 0; found && face < faces.count; ++face) {
    if (!faces.is_sound(face) && bad.count++ == 0) bad.first = face;
  }
  return bad;
}

}  // namespace pyrobust::points::PYROBUST_SCHEDULE
