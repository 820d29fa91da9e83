#include "image/gaussian_blur/gaussian_blur.h"

#include <cmath>

#include "image/images/canvases.h"

namespace pyrobust::image {
namespace {

// What OpenCV uses for small kernels without a sigma.
constexpr int kTabulatedRadii = 5;
constexpr uint16_t kTabulated[kTabulatedRadii][kTabulatedRadii] = {
    {256}, {128, 64}, {96, 64, 16}, {72, 56, 28, 8}, {60, 51, 30, 13, 4}};

// A sigma of 0 stands for OpenCV's default.
void append_weights(std::vector<uint16_t>& all, int radius, double sigma) {
  if (sigma == 0 && radius < kTabulatedRadii) {
    all.insert(all.end(), kTabulated[radius], kTabulated[radius] + radius + 1);
    return;
  }
  if (sigma == 0) sigma = 0.3 * radius + 0.5;
  double heights[kLargestRadius + 1], total = 1;
  for (int i = 1; i <= radius; ++i)
    total += 2 * (heights[i] = std::exp(-0.5 * (i / sigma) * (i / sigma)));
  all.resize(all.size() + radius + 1);
  uint16_t* weights = &all[all.size() - radius - 1];
  // From the outside in, each weight makes up for the rounding of those before it.
  double owed = 0;
  weights[0] = 256;
  for (int i = radius; i > 0; --i) {
    owed += 256 * heights[i] / total;
    weights[i] = static_cast<uint16_t>(greater(std::nearbyint(owed), 0.0));
    owed -= weights[i];
    weights[0] -= 2 * weights[i];
  }
}

std::vector<double> checked_sigmas(Call& call, const OptionalArray& sigma, const Batch& batch) {
  if (!sigma) return {0};
  if (sigma->ndim() > 0)
    call.expect(*sigma, "sigma", text(batch.count), "It is one number, or one for each image.");
  const std::vector<double> sigmas = call.fetch<double>(*sigma);
  for (const double each : sigmas) {
    if (each != 0) require_positive("sigma", each);
  }
  return sigmas;
}

}  // namespace

void gaussian_blur(Call& call, const std::vector<Array>& images, bool is_list, int64_t height,
                   int64_t width, const OptionalArray& sigma) {
  const Batch batch = Batch::of_images(call, images, is_list);
  batch.require_uint8();
  for (const int64_t side : {height, width}) {
    if (side > 0 && side % 2 == 1 && side / 2 <= kLargestRadius) continue;
    throw ValueError("kernel_size must be odd, from 1 to ", 2 * kLargestRadius + 1, ", got ", side);
  }
  const int radius_x = static_cast<int>(width / 2), radius_y = static_cast<int>(height / 2);
  const std::vector<double> sigmas = checked_sigmas(call, sigma, batch);
  std::vector<uint16_t> weights;
  for (const double each : sigmas) {
    append_weights(weights, radius_x, each);
    append_weights(weights, radius_y, each);
  }
  const BlurJob job{batch.images,
                    batch.count,
                    radius_x,
                    radius_y,
                    call.resident(weights.data(), weights.size()),
                    sigmas.size() == 1 ? 0 : radius_x + radius_y + 2,
                    nullptr};
  std::vector<uint8_t*> targets;
  const Canvases canvases = canvases_like(call, batch, &targets);
  // The schedules take images of one size, so others go one by one.
  for (size_t b = 0; b < targets.size(); ++b) {
    BlurJob part = job;
    part.output = targets[b];
    if (canvases.list) {
      const Size size = batch.size(b);
      part.images.first = {static_cast<uint8_t*>(images[b].address), size.height, size.width};
      part.images.list = nullptr, part.count = 1, part.weights = job.weights_x(b);
    }
    PYROBUST_DISPATCH(call, run(call, part));
  }
}

}  // namespace pyrobust::image
