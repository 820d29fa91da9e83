// A row at a time, so that its patches find it in the first cache.
#include "image/images/vectors.h"
#include "image/reframe/window_rows.h"
#include "image/to_tensor/to_tensor.h"

namespace pyrobust::image::PYROBUST_SCHEDULE {
namespace {

// The channels of a row of results are `step` values apart.
struct PlanarRow {
  float* values;
  int64_t step;
  int width;

  float* operator[](int channel) const { return values + channel * step; }
};

void scale_rgb(const TensorJob& job, const uint8_t* source, bool mirrored, const PlanarRow row) {
  const Color offset = job.offset, divisor = job.divisor;
  for (int next = 0; next < row.width; next += kLanes) {
    const int x = lesser(next, row.width - kLanes);
    const Xyz<Floats> p = floats_of(load_rgb(source + 3 * (mirrored ? row.width - kLanes - x : x)));
    const auto write = [&](int c, Floats v) __attribute__((always_inline)) {
      if (mirrored) v = simd::shuffle<7, 6, 5, 4, 3, 2, 1, 0>(v, v);
      prefetch_for_writing(row[c] + x, 1);
      simd::store(row[c] + x, (v - offset.of[c]) / divisor.of[c]);
    };
    write(0, p.x), write(1, p.y), write(2, p.z);
  }
}

// The source has kChannels values of type T for each pixel, or any number for 0.
template <class T, int kChannels>
void scale_line(const uint8_t* pixels, int channels, int channel, float offset, float divisor,
                int width, float* __restrict target) {
  const T* source = reinterpret_cast<const T*>(pixels) + channel;
  for (int64_t x = 0; x < width; ++x)
    target[x] = (source[x * (kChannels ? kChannels : channels)] - offset) / divisor;
}

void scale_row(const TensorJob& job, const uint8_t* source, bool mirrored, const PlanarRow row) {
  if (job.images.pixel_bytes == 3 && row.width >= kLanes)
    return scale_rgb(job, source, mirrored, row);
  const int channels = job.images.channels;
  const auto scale = job.images.dtype == DType::uint8
                         ? channels == 1 ? scale_line<uint8_t, 1> : scale_line<uint8_t, 0>
                     : channels == 3 ? scale_line<float, 3>
                                     : scale_line<float, 0>;
  for (int c = 0; c < channels; ++c) {
    scale(source, channels, c, job.offset.of[c], job.divisor.of[c], row.width, row[c]);
    for (int x = 0; mirrored && x < row.width / 2; ++x)
      std::swap(row[c][x], row[c][row.width - 1 - x]);
  }
}

// In three loops, since one long chain of instructions would leave the processor idle.
void draw_noise(const Patch patch, int channel, uint32_t position, int count,
                float* __restrict additions, float* __restrict tails) {
  count &= -kLanes;
  for (int i = 0; i < count; ++i) additions[i] = uniform_at(patch.seed, position + i);
  for (int i = 0; i < count; ++i) tails[i] = tail_of(additions[i]);
  for (int i = 0; i < count; ++i) additions[i] = patch.added(channel, additions[i], tails[i]);
}

// `additions` has room for twice the row, in whole vectors.
void paint(const Patch patch, int channel, uint32_t position, float* additions, float* values) {
  const int count = patch.box.x1 - patch.box.x0, padded = (count + kLanes - 1) & -kLanes;
  if (patch.sigma != 0) {
    draw_noise(patch, channel, position, padded, additions, additions + padded);
  } else {
    for (int i = 0; i < padded; ++i) additions[i] = patch.bias.of[channel];
  }
  const float gain = patch.gain.of[channel];
  int i = 0;
  // What Patch::changed does, for all but results that wrap.
  for (; (!patch.whole || patch.top > 0) && i + kLanes <= count; i += kLanes) {
    Floats v = simd::load(additions + i);
    if (patch.whole) v = to_floats(truncated(least(most(v, -1e6f - Floats{}), 1e6f - Floats{})));
    if (gain != 0) v += gain * simd::load(values + i);
    simd::store(values + i, patch.top > 0 ? least(patch.top - Floats{}, most(Floats{}, v)) : v);
  }
  for (; i < count; ++i) values[i] = patch.changed(channel, values[i], additions[i]);
}

void write_bytes(const float* __restrict values, int count, uint8_t* __restrict target) {
  int i = 0;
  for (; i + 3 * kLanes <= count; i += 3 * kLanes) {
    const auto at = [&](int k) { return clipped(simd::load(values + i + k * kLanes)); };
    put_lanes(target + i, at(0), at(1), at(2));
  }
  for (; i < count; ++i) put(target + i, values[i]);
}

void write_band(const TensorJob& job, int64_t b, const Canvas& canvas, int top, int bottom) {
  const int width = canvas.width, channels = job.images.channels, bytes = job.images.pixel_bytes;
  // Vectors are quicker to mirror than pixels, so the rows are fetched forwards.
  Window2d window = job.windows[b];
  const bool mirrored = window.x.step < 0;
  if (mirrored) window.x.start -= width - 1, window.x.step = 1;
  Scratch scratch;
  const WindowRows rows(scratch, job.images[b], window, width, bytes, job.fill);
  float* additions = take<float>(scratch, 2 * (channels * width + width + kLanes));
  float *spare = additions + 2 * (width + kLanes), *staged = spare + channels * width;
  const Patch* patches = job.patches + b * job.patch_count;

  for (int y = top; y < bottom; ++y) {
    const PlanarRow row =
        job.as_bytes ? PlanarRow{staged, width, width}
                     : PlanarRow{reinterpret_cast<float*>(canvas.bytes) + job.position(0, y, 0),
                                 job.position(1, 0, 0), width};
    scale_row(job, rows.row(y, reinterpret_cast<uint8_t*>(spare)), mirrored, row);
    for (int k = 0; k < job.patch_count; ++k) {
      const Rectangle box = patches[k].box;
      for (int c = 0; c < channels && y >= box.y0 && y < box.y1; ++c)
        paint(patches[k], c, uint32_t(job.position(c, y, box.x0)), additions, row[c] + box.x0);
    }
    for (int c = 0; c < channels && job.as_bytes; ++c)
      write_bytes(row[c], width, canvas.bytes + job.position(c, y, 0));
  }
}

}  // namespace

void run(Call& call, const TensorJob& job) {
  for_each_band(call, job.canvases, [&](int64_t b, const Canvas& canvas, int top, int bottom) {
    write_band(job, b, canvas, top, bottom);
  });
}

}  // namespace pyrobust::image::PYROBUST_SCHEDULE
