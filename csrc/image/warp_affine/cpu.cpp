// A row is made in runs of kLanes vectors. A vector's two ends tell whether all its pixels are well
// inside the image, or all outside. For any other vector, the pixels that it needs are copied
// first.
#include "image/images/bands.h"
#include "image/warp_affine/samplers.h"

namespace pyrobust::image::PYROBUST_SCHEDULE {
namespace {

constexpr int kRun = kLanes * kLanes;
constexpr int kRowsAhead = 8;  // for prefetching, which the processor cannot do along a slant

template <class Sampler>
class Warper {
 public:
  Warper(const WarpJob& job, int64_t b)
      : job_(job), image_(job.images[b]), warp_(Warp::from(job.matrices[b], job.inverse)) {
    repeat_pixel(job.fill.of, bytes(), kLanes, background_);
    const auto ahead = [&](float step) { return int64_t(clamp(kRowsAhead * step, -64.f, 64.f)); };
    ahead_ = ahead(warp_.m[4]) * stride() + ahead(warp_.m[1]) * bytes();
  }

  PYROBUST_HD void write_row(int v, uint8_t* target) const {
    // Copies, which the compiler knows that no store changes.
    const Warp warp = warp_;
    const uint8_t* source = image_.bytes;
    const int width = job_.size.width, step = bytes();
    const int64_t row_step = stride(), ahead = ahead_;
    for (int u = 0; u < width; u += kRun) {
      unsigned inside, outside;
      classify(u, v, inside, outside);
      // All positions first, so that the loads do not wait for them.
      Floats x[kLanes], y[kLanes];
      alignas(32) int32_t offsets[kRun];
      const Floats first = simd::iota<float>() + float(u);
      for (int i = 0; inside && i < kLanes; ++i) {
        using Wrapping = simd::Vec<uint32_t>;  // the vectors that are not inside may overflow
        warp.source_of(first + float(i * kLanes), float(v), x[i], y[i]);
        simd::store(offsets + i * kLanes,
                    Ints(Wrapping(Sampler::pixel_of(y[i])) * uint32_t(row_step) +
                         Wrapping(Sampler::pixel_of(x[i])) * uint32_t(step)));
      }
      const auto sample = [&](int i) __attribute__((always_inline)) {
        __builtin_prefetch(source + (offsets[i * kLanes] + ahead));
        Sampler::sample(source, offsets + i * kLanes, row_step, x[i], y[i], step, target);
      };
      // Grey pixels are so little work that a test for each vector shows.
      if (Sampler::kBytes == 1 && inside == (1 << kLanes) - 1) {
        for (int i = 0; i < kLanes; ++i, target += kLanes) sample(i);
        continue;
      }
      for (int i = 0; i < kLanes && u + i * kLanes < width; ++i, target += kLanes * step) {
        if (inside >> i & 1) {
          sample(i);
        } else if (outside >> i & 1) {
          std::memcpy(target, background_, kLanes * step);
        } else {
          write_from_copies(u + i * kLanes, v, target);
        }
      }
    }
  }

 private:
  static constexpr int kSide = Sampler::kSide;

  PYROBUST_HD int bytes() const {
    return Sampler::kBytes ? Sampler::kBytes : job_.images.pixel_bytes;
  }
  PYROBUST_HD int64_t stride() const { return int64_t{image_.width} * bytes(); }

  // Sets bit i for vector i of the run at u, if the output's row has all of that vector.
  PYROBUST_HD void classify(int u, int v, unsigned& inside, unsigned& outside) const {
    const Floats first = simd::iota<float>() * float{kLanes} + float(u),
                 last = first + float{kLanes - 1};
    Floats x0, y0, x1, y1;
    warp_.source_of(first, float(v), x0, y0), warp_.source_of(last, float(v), x1, y1);
    const Floats left = least(x0, x1), right = most(x0, x1), top = least(y0, y1),
                 bottom = most(y0, y1);
    const float width = image_.width, height = image_.height;
    const unsigned whole = simd::bits(last < float(job_.size.width));
    outside =
        whole & simd::bits((right <= -2) | (left >= width) | (bottom <= -2) | (top >= height));
    inside =
        whole & simd::bits((least(left, top) >= 0) & (right < width - 1) & (bottom < height - 1) &
                           ((bottom < height - 2) | (right < width - 2 - kOverread)));
    if (image_.width < kOverread || stride() * image_.height > kLargest<int32_t>) inside = 0;
  }

  __attribute__((noinline)) void write_from_copies(int u, int v, uint8_t* target) const {
    Floats x, y;
    warp_.bounded_source_of(image_, simd::iota<float>() + float(u), float(v), x, y);
    const Ints columns = Sampler::pixel_of(x), rows = Sampler::pixel_of(y);
    constexpr int kMostBytes = Sampler::kBytes ? Sampler::kBytes : sizeof(PixelBytes);
    constexpr int kStride = (kLanes * kSide + kOverread) * kMostBytes;
    alignas(32) uint8_t copies[kSide * kStride] = {}, result[kLanes * kMostBytes];
    int32_t offsets[kLanes];
    for (int i = 0; i < kLanes; ++i) {
      offsets[i] = i * kSide * bytes();
      for (int dy = 0; dy < kSide; ++dy) {
        for (int dx = 0; dx < kSide; ++dx) {
          std::memcpy(copies + dy * kStride + offsets[i] + dx * bytes(),
                      job_.pixel(image_, columns[i] + dx, rows[i] + dy, background_), bytes());
        }
      }
    }
    const int count = job_.size.width - u;
    Sampler::sample(copies, offsets, kStride, x, y, bytes(), count < kLanes ? result : target);
    if (count < kLanes) std::memcpy(target, result, count * bytes());
  }

  const WarpJob& job_;
  const Image image_;
  const Warp warp_;
  int64_t ahead_;
  uint8_t background_[kLanes * sizeof(PixelBytes)];
};

template <class Sampler>
void warp_rows(const WarpJob& job, int64_t b, int top, int bottom) {
  const Warper<Sampler> warper(job, b);
  for (int v = top; v < bottom; ++v) warper.write_row(v, job.target(b, v, 0));
}

}  // namespace

void run(Call& call, const WarpJob& job) {
  const int bytes = job.images.pixel_bytes;
  auto rows = bytes == 1   ? warp_rows<NearestSampler<1>>
              : bytes == 2 ? warp_rows<NearestSampler<2>>
              : bytes == 3 ? warp_rows<NearestSampler<3>>
              : bytes == 4 ? warp_rows<NearestSampler<4>>
                           : warp_rows<NearestSampler<0>>;
  with_channels(job.images.channels, [&](auto channels) {
    if (job.nearest) return;
    rows = job.images.dtype == DType::uint8 ? warp_rows<ByteSampler<channels()>>
                                            : warp_rows<FloatSampler<channels()>>;
  });
  for_each_band(call, job.count, job.size.height, int64_t{job.size.height} * job.size.width,
                [&](int64_t b, int top, int bottom) { rows(job, b, top, bottom); });
}

}  // namespace pyrobust::image::PYROBUST_SCHEDULE
