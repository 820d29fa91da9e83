#include "points/icp/solve.h"

namespace pyrobust::points {

Motion motion_on_host(const double* sums, bool to_plane) { return solve::motion(sums, to_plane); }

}  // namespace pyrobust::points
