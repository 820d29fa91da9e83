// The pass of augment.DepthNoise.
#pragma once

#include "image/images/images.h"
#include "image/to_tensor/normal.h"

namespace pyrobust::image {

// The depths are float32, of one size and one channel, and `seeds` has an int64 for each. A square
// of `patch` pixels becomes a hole if its own normal number is below `threshold`.
void depth_noise(Call& call, const std::vector<Array>& depths, bool is_list, const Array& seeds,
                 double sigma, int64_t power, double threshold, int64_t patch);

struct DepthNoiseJob {
  Images depths;
  int64_t count;
  Size size;
  const int64_t* seeds;
  float constant, linear, quadratic;  // the deviation, as a polynomial in the depth
  float threshold;
  int patch;
  float* out;

  PYROBUST_HD const float* depth(int64_t b) const {
    return reinterpret_cast<const float*>(depths[b].bytes);
  }

  // `use` is 0 for the noise, and 1 for the holes.
  PYROBUST_HD NoiseSeed seed(int64_t b, int use) const {
    const uint64_t bits = mix_bits(2 * uint64_t(seeds[b]) + use);
    return {uint32_t(bits), uint32_t(bits >> 32)};
  }

  // Every kind of hole becomes 0, and so does a depth that the noise takes below it.
  PYROBUST_HD float noisy(float z, NoiseSeed seed, uint32_t pixel) const {
    const float moved = z + (constant + z * (linear + z * quadratic)) * normal_at(seed, pixel);
    const bool measured = (z > 0) & (moved > 0) & (moved <= kLargest<float>);
    const uint32_t bits = bits_of(moved) & -uint32_t{measured};  // a branch would not vectorise
    float kept;
    std::memcpy(&kept, &bits, sizeof kept);
    return kept;
  }

  PYROBUST_HD bool drops(NoiseSeed seed, uint32_t patch_row, uint32_t patch_column) const {
    return normal_at(seed, patch_row << 16 | patch_column) < threshold;
  }
};

PYROBUST_DECLARE_SCHEDULES(void run(Call&, const DepthNoiseJob&))

}  // namespace pyrobust::image
