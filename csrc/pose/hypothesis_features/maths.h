// The features of one model point under one pose. L is Single<float> or simd::Wide<float>.
#pragma once

#include "core/lanes.h"
#include "image/rgb_to_hsv/maths.h"
#include "pose/hypothesis_features/hypothesis_features.h"

namespace pyrobust::pose {

// How far in front of the measured surface a point may lie, in metres.
constexpr float kDepthTolerance = 0.02f;

template <class I>
PYROBUST_HD I packed_hsv(I r, I g, I b) {
  const image::Hsv<I> colour = image::hsv_of_lanes(r, g, b);
  return colour.h | colour.s << 8 | colour.v << 16;
}

PYROBUST_HD PackedSurface surface_at(const float* normals, const uint8_t* colors, int64_t i) {
  const uint8_t* rgb = colors + 3 * i;
  const float* n = normals + 3 * i;
  return {{n[0], n[1], n[2]}, packed_hsv<int32_t>(rgb[0], rgb[1], rgb[2])};
}

// The pixel that a point in the camera's frame projects to: (0, 0) unless it is `inside`.
// Masks are 0 or -1.
template <class L>
struct Projection {
  typename L::Int u, v, pixel, inside;
  typename L::V z;
};

template <class L, bool kZephyr, class V>
PYROBUST_HD Projection<L> project(const FeatureJob& job, const Camera<float>& camera,
                                  const Xyz<V>& q) {
  V u, v;
  camera.project(q, u, v);
  // Adding and removing this rounds to the nearest whole number, a half to the even one.
  constexpr float kRounder = 0x1.8p23f;
  if (!kZephyr) u = (u + kRounder) - kRounder, v = (v + kRounder) - kRounder;
  auto inside = (u > -1) & (u < float(job.width)) & (v > -1) & (v < float(job.height));
  if (!kZephyr) inside = inside & (q.z > 0);
  const auto column = L::truncate(L::only(inside, u)), row = L::truncate(L::only(inside, v));
  return {column, row, row * job.width + column, L::mask(inside), q.z};
}

// A projection, set against the measured depth.
template <class L>
struct Landing {
  typename L::Int u, v, pixel, valid;
  typename L::V depth_difference;

  PYROBUST_HD typename L::Int inconsistent() const {
    return valid & L::mask(depth_difference < -kDepthTolerance);
  }
};

template <bool kZephyr, class L>
PYROBUST_HD Landing<L> land(const FeatureJob& job, const Projection<L>& at) {
  const auto depth = L::gather(job.depth, at.pixel);
  const auto measured = (depth > 0) & (depth <= kLargest<float>);
  return {at.u, at.v, at.pixel, kZephyr ? typename L::Int{} - 1 : at.inside & L::mask(measured),
          at.z - L::only(measured, depth)};
}

PYROBUST_HD bool passes(const FeatureJob& job, const PoseTotals& totals) {
  if (job.keep_all) return true;
  return totals.valid > 0 && double(totals.inconsistent) / totals.valid < job.max_inconsistent;
}

// ZePHyR always keeps the last pose, and the first too if no other passes.
PYROBUST_HD bool is_kept(const FeatureJob& job, int64_t pose, bool passed, bool any_other_passed) {
  const int64_t last = job.pose_count - 1;
  return passed || (job.zephyr && (pose == last || (pose == 0 && !any_other_passed)));
}

// Takes a pose's pixels on one axis to a mean of 0 and a standard deviation of 1.
struct Standardiser {
  float whole_mean, rest_of_mean, gain;

  PYROBUST_HD static Standardiser of(double count, double sum, double squares, bool zephyr) {
    const double mean = sum / count, variance = (squares - sum * mean) / (count - 1);
    const float whole = float(::floor(mean)), undefined = zephyr ? kNaN<float> : 0;
    return {whole, float(mean - whole), variance > 0 ? float(1 / ::sqrt(variance)) : undefined};
  }

  template <class V>
  PYROBUST_HD V operator()(V pixel) const {
    return (pixel - whole_mean - rest_of_mean) * gain;
  }
};

// What all the points of one pose share.
struct Hypothesis {
  Pose<float> pose;
  Camera<float> camera;
  Standardiser u, v;

  PYROBUST_HD static Hypothesis of(const FeatureJob& job, int64_t pose, const PoseTotals& totals) {
    return {Pose<float>::from(job.poses[pose]), Camera<float>::from(job.K),
            Standardiser::of(totals.valid, totals.u, totals.u_squared, job.zephyr),
            Standardiser::of(totals.valid, totals.v, totals.v_squared, job.zephyr)};
  }
};

template <class L>
struct Surface {
  Xyz<typename L::V> normal;
  typename L::Int hsv;
};

template <class L, bool kZephyr, class V>
PYROBUST_HD void compare(const Hypothesis& hypothesis, const Landing<L>& landing,
                         const Surface<L>& model, const Surface<L>& scene, V (&out)[kFeatures]) {
  const auto difference = [&](int shift) {
    return L::to_float((model.hsv >> shift & 255) - (scene.hsv >> shift & 255));
  };
  constexpr float kHuePeriod = kZephyr ? 255 : 180;
  const V hue = L::abs(difference(0));
  const Xyz<V> n = hypothesis.pose.rotate(model.normal), s = scene.normal;
  const V cosine = (n.x * s.x + n.y * s.y + n.z * s.z) / L::sqrt(n.x * n.x + n.y * n.y + n.z * n.z);
  out[0] = hypothesis.u(L::to_float(landing.u));
  out[1] = hypothesis.v(L::to_float(landing.v));
  out[2] = lesser(hue, kHuePeriod - hue) * (1 / kHuePeriod);
  out[3] = difference(8) * (1 / 255.f);
  out[4] = difference(16) * (1 / 255.f);
  out[5] = landing.depth_difference;
  out[6] = L::only(L::abs(cosine) <= kLargest<float>, cosine);
  if constexpr (!kZephyr) {
    for (V& feature : out) feature = L::only(landing.valid != 0, feature);
  }
}

}  // namespace pyrobust::pose
