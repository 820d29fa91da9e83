#include "image/depth_noise/depth_noise.h"

#include "image/images/one_size.h"

namespace pyrobust::image {

void depth_noise(Call& call, const std::vector<Array>& depths, bool is_list, const Array& seeds,
                 double sigma, int64_t power, double threshold, int64_t patch) {
  const Batch batch = Batch::of_images(call, depths, is_list);
  if (batch.images.dtype != DType::float32 || batch.images.channels != 1) {
    throw TypeError("depth must be float32, with one channel");
  }
  call.expect(seeds, "seeds", text(batch.count));
  const Size size = common_size(batch);
  const auto term = [&](int each) { return power == each ? float(sigma) : 0; };
  const DepthNoiseJob job{batch.images,
                          batch.count,
                          size,
                          call.resident<int64_t>(seeds),
                          term(0),
                          term(1),
                          term(2),
                          float(threshold),
                          int(clamp<int64_t>(patch, 1, kLongestSide)),
                          call.output<float>("images", batch.shape(size))};
  PYROBUST_DISPATCH(call, run(call, job));
}

}  // namespace pyrobust::image
