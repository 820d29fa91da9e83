// Normal noise that depends only on a seed and a position, and has the same bits on every device.
#pragma once

#include <cmath>

#include "image/images/formats.h"

namespace pyrobust::image {

struct NoiseSeed {
  uint32_t first, second;
};

// None of these has a branch, so loops over them are vectorised.

// From -1 to 1, with 23 bits and neither end.
PYROBUST_HD float uniform_at(NoiseSeed seed, uint32_t position) {
  uint32_t hash = (position + seed.first) * 0x9e3779b1u;
  hash = ((hash ^ hash >> 16) + seed.second) * 0x85ebca6bu;
  hash = (hash ^ hash >> 13) * 0xc2b2ae35u;
  return static_cast<float>(static_cast<int32_t>(hash) >> 8 | 1) * 0x1p-23f;
}

// sqrt(-log(1 - x^2)), with the logarithm from the exponent and a polynomial in the mantissa.
PYROBUST_HD float tail_of(float x) {
  const auto bits = static_cast<int32_t>(bits_of((1 - x) * (1 + x)));
  const float t = static_cast<float>(bits & 0x7fffff) * 0x1p-23f;
  const float log_mantissa =
      t *
      (0.9993965f + t * (-0.49121052f + t * (0.2879132f + t * (-0.1347164f + t * 0.031783827f))));
  return sqrtf(fabsf(static_cast<float>((bits >> 23) - 127) * 0.69314718f + log_mantissa));
}

// The normal distribution's quantile at (x + 1) / 2, to within 0.002, where s is tail_of(x). It is
// a least-squares fit of quantile / x, and reaches 5.3.
PYROBUST_HD float quantile_of(float x, float s) {
  const float near = 1.2406758f + s * (0.085009704f + s * (0.14628199f + s * 0.15095342f));
  const float far = -0.011316929f + s * (-0.02460413f + s * (0.0074222642f + s * -0.00063862183f));
  return x * (near + (s * s) * (s * s) * far);
}

PYROBUST_HD float normal_at(NoiseSeed seed, uint32_t position) {
  const float x = uniform_at(seed, position);
  return quantile_of(x, tail_of(x));
}

}  // namespace pyrobust::image
