// Runs of 32 pixels. Most are all front or all back, and are copied.
#include "image/masks/cpu.h"

#include <atomic>

#include "core/parallel.h"
#include "image/composite/composite.h"

namespace pyrobust::image::PYROBUST_SCHEDULE {
namespace {

constexpr int kRun = 32;
using Bytes = simd::Vec<uint8_t>;

// The opacities of a run. Clears `sound` if a float is no alpha.
PYROBUST_HD Bytes load_opacities(const uint8_t* mask, bool soft, bool& sound) {
  if (!soft) {
    uint8_t opacities[kRun];
    for (int i = 0; i < kRun; ++i) opacities[i] = mask[i] ? 255 : 0;
    return simd::load(opacities);
  }
  int32_t whole[kRun];
  auto good = simd::splat(0) == 0;
  for (int i = 0; i < kRun; i += 8) {
    const auto alpha = simd::load(reinterpret_cast<const float*>(mask) + i);
    good &= is_alpha(alpha);
    simd::store(whole + i, simd::Wide<float>::truncate(opacity_of(alpha)));
  }
  sound &= simd::all(good);
  uint8_t opacities[kRun];
  for (int i = 0; i < kRun; ++i) opacities[i] = uint8_t(whole[i]);
  return simd::load(opacities);
}

// Vector `kPart` of a run's bytes, whose pixels have kChannels each.
template <int kChannels, int kPart, int... kByte>
PYROBUST_HD void mix_part(uint8_t* out, const uint8_t* front, const uint8_t* back, Bytes opacities,
                          bool soft, std::integer_sequence<int, kByte...> bytes) {
  using Shorts = simd::Vec<uint16_t>;
  const Bytes share = simd::shuffle<((kPart * kRun + kByte) / kChannels)...>(opacities, opacities);
  const Bytes a = simd::load(front + kPart * kRun), b = simd::load(back + kPart * kRun);
  Bytes mixed = (a & share) | (b & ~share);
  if (soft) {
    const Shorts even = blended(Shorts(a) & 255, Shorts(b) & 255, Shorts(share) & 255);
    mixed = Bytes(even | blended(Shorts(a) >> 8, Shorts(b) >> 8, Shorts(share) >> 8) << 8);
  }
  simd::store(out + kPart * kRun, mixed);
  if constexpr (kPart + 1 < kChannels) {
    mix_part<kChannels, kPart + 1>(out, front, back, opacities, soft, bytes);
  }
}

// `back_step` is 0 if `back` is one run of a plain colour.
template <int kChannels>
bool mix_runs(uint8_t* out, const uint8_t* front, const uint8_t* back, int back_step,
              const uint8_t* mask, bool soft, int64_t runs) {
  constexpr int kBytes = kRun * kChannels;
  const int mask_step = soft ? 4 * kRun : kRun;
  bool sound = true;
  for (int64_t run = 0; run < runs; ++run, out += kBytes, front += kBytes, back += back_step) {
    const uint8_t* own = mask + run * mask_step;
    if (back_step && is_blank(simd::load(own))) {
      // One long copy is faster than many short ones.
      const int64_t blank = leading_zeros(own, (runs - run) * mask_step) / mask_step;
      std::memcpy(out, back, blank * kBytes);
      run += blank, out += blank * kBytes, front += blank * kBytes, back += blank * kBytes;
      if (run == runs) break;
    }
    const Bytes opacities = load_opacities(mask + run * mask_step, soft, sound);
    if (const bool hidden = is_blank(opacities); hidden || is_blank(~opacities)) {
      for (int i = 0; i < kBytes; i += kRun)
        simd::store(out + i, simd::load((hidden ? back : front) + i));
    } else {
      mix_part<kChannels, 0>(out, front, back, opacities, soft,
                             std::make_integer_sequence<int, kRun>{});
    }
  }
  return sound;
}

bool mix_pixels(const CompositeJob& job, int64_t b, int64_t begin, int64_t end) {
  const int channels = job.images.channels, mask_bytes = job.masks.pixel_bytes;
  const auto mix = channels == 3   ? mix_runs<3>
                   : channels == 1 ? mix_runs<1>
                   : channels == 4 ? mix_runs<4>
                                   : mix_runs<2>;
  struct alignas(32) {
    uint8_t of[4 * kRun];
  } own_front{}, own_back{}, own_mask{}, own_out;
  for (int i = 0; i < kRun * channels; ++i)
    own_back.of[i] = uint8_t(job.color >> 8 * (i % channels));
  uint8_t* out = job.out + (b * job.pixels + begin) * channels;
  const uint8_t* front = job.images[b].bytes + begin * channels;
  const uint8_t* mask = job.masks[b].bytes + begin * mask_bytes;
  const uint8_t* back = job.backgrounds
                            ? job.backgrounds + b * job.background_stride + begin * channels
                            : own_back.of;
  const int64_t runs = (end - begin) / kRun, done = runs * kRun, rest = end - begin - done;
  bool sound =
      mix(out, front, back, job.backgrounds ? kRun * channels : 0, mask, job.is_soft(), runs);
  if (rest == 0) return sound;
  std::memcpy(own_front.of, front + done * channels, rest * channels);
  std::memcpy(own_mask.of, mask + done * mask_bytes, rest * mask_bytes);
  if (job.backgrounds) std::memcpy(own_back.of, back + done * channels, rest * channels);
  sound &= mix(own_out.of, own_front.of, own_back.of, 0, own_mask.of, job.is_soft(), 1);
  std::memcpy(out + done * channels, own_out.of, rest * channels);
  return sound;
}

}  // namespace

bool run(Call& call, const CompositeJob& job) {
  std::atomic<bool> sound{true};
  parallel_for(call, job.count, job.pixels, 1 << 15, [&](int64_t b, int64_t begin, int64_t end) {
    if (!mix_pixels(job, b, begin, end)) sound = false;
  });
  return sound;
}

}  // namespace pyrobust::image::PYROBUST_SCHEDULE
