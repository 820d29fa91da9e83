#pragma once

#include "core/dispatch.h"
#include "core/geometry.h"

namespace pyrobust::pose {

// With `room_for_all`, the features have a row for every pose, of which the kept come first.
void hypothesis_features(Call& call, const Array& rgb, const Array& depth, const Array& K,
                         const Array& poses, const Array& points, const Array& normals,
                         const Array& colors, double max_inconsistent, bool keep_all, bool zephyr,
                         bool room_for_all);

constexpr int kFeatures = 7;

// The normal and colour of a pixel or a model point, in one 16-byte load.
struct alignas(16) PackedSurface {
  Xyz<float> normal;
  int32_t hsv;  // a byte each, hue lowest
};

// Sums of whole numbers, so that their order does not matter.
struct PoseTotals {
  long long valid, inconsistent, u, v, u_squared, v_squared;
};

struct FeatureJob {
  const uint8_t* rgb;
  const float* depth;
  const float* scene_normals;
  int height, width;
  const double* K;
  Matrices poses;
  int64_t pose_count;
  const float* points;
  const float* normals;
  const uint8_t* colors;
  int64_t point_count;
  double max_inconsistent;
  bool keep_all;
  bool zephyr;
};

struct Features {
  float* features;
  int32_t* pixels;
  bool* valid;
  int64_t* kept;

  static Features allocate(Call& call, const FeatureJob& job, int64_t kept, bool room_for_all);
};

PYROBUST_DECLARE_SCHEDULES(void run(Call&, const FeatureJob&, bool room_for_all))

}  // namespace pyrobust::pose
