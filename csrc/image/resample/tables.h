// For CPU schedules: the taps of many output pixels at once.
#pragma once

#include "image/images/bands.h"
#include "image/images/vectors.h"
#include "image/resample/axis.h"

namespace pyrobust::image::PYROBUST_SCHEDULE {

// Calls found(i, source pixel or -1) for the output pixels [begin, end), which show the source.
template <class Found>
void find_nearest(const Axis& axis, int begin, int end, const Found& found) {
  if (begin >= end) return;
  const int last = greater(axis.place_of(begin), axis.place_of(end - 1));
  double centre = axis.first_centre();
  for (int place = 0; place <= last; ++place, centre += axis.scale) {
    const int i = axis.output_of(place);
    if (i >= begin && i < end) found(i, axis.pixel_at(centre));
  }
}

// The taps of the output pixels [begin, end), which show the source. They are numbered from 0, and
// padded to whole groups of kLanes with pixels that have no taps.
struct TapTable {
  int length, groups;
  int taps = 2;                          // the most that a pixel has, made even
  int source_begin = 0, source_end = 0;  // of all the taps
  int32_t *first, *count;
  Floats* weights;  // `taps` for each group, padded with zeros

  TapTable(Scratch& scratch, const Axis& axis, Filter filter, bool antialias, int begin, int end)
      : length(greater(end - begin, 0)), groups(static_cast<int>(divide_up(length, kLanes))) {
    const int padded = groups * kLanes;
    first = take_zeros<int32_t>(scratch, 4 * padded), count = first + padded;
    int32_t *from = count + padded, *to = from + padded;
    float* centres = take_zeros<float>(scratch, padded);
    if (filter == Filter::nearest) {
      find_nearest(axis, begin, end, [&](int i, int pixel) {
        first[i - begin] = pixel, count[i - begin] = pixel >= 0;
      });
    } else {
      find_windows(axis, axis.reach(filter, antialias), begin, length, first, count, from, to,
                   centres);
    }
    find_extent(axis.source_length);
    weights = take<Floats>(scratch, int64_t{groups} * taps);
    for (int i = 0; i < padded; i += kLanes) {
      weigh(filter, axis.step(antialias), simd::load(count + i), simd::load(from + i),
            simd::load(to + i), simd::load(centres + i), weights + int64_t{i / kLanes} * taps);
    }
  }

  // One pixel's weights, which are kLanes apart.
  const float* weights_of(int i) const {
    return reinterpret_cast<const float*>(weights + int64_t{i / kLanes} * taps) + i % kLanes;
  }

 private:
  // Written so that the compiler can vectorise it.
  static void find_windows(const Axis axis, double reach, int begin, int length,
                           int32_t* __restrict first, int32_t* __restrict count,
                           int32_t* __restrict from, int32_t* __restrict to,
                           float* __restrict centres) {
    const int start = axis.place_of(begin), direction = axis.flip ? -1 : 1;
    for (int i = 0; i < length; ++i) {
      const Window in = axis.window(reach, start + i * direction);
      first[i] = in.first, count[i] = in.count, from[i] = in.from, to[i] = in.to;
      centres[i] = in.centre;
    }
  }

  void find_extent(int source_length) {
    int low = source_length, high = 0, longest = 1;
    const int padded = groups * kLanes;
    for (int i = 0; i < padded; ++i) {
      const int start = first[i], size = count[i];
      longest = greater(longest, size);
      low = lesser(low, size ? start : source_length),
      high = greater(high, size ? start + size : 0);
    }
    taps = longest + longest % 2, source_begin = low = lesser(low, high), source_end = high;
    for (int i = 0; i < padded; ++i) first[i] = count[i] ? first[i] : low;
  }

  void weigh(Filter filter, float step, Ints counts, Ints from, Ints to, Floats centres,
             Floats* group) const {
    if (filter == Filter::nearest) {
      group[0] = to_floats(counts), group[1] = Floats{};
      return;
    }
    using Doubles = simd::Vec<double, kLanes>;
    Doubles sum{};
    const auto add = [&](int k) {
      const Floats weight = filter_at(filter, (static_cast<float>(k) - centres) * step);
      const Floats counted = (k >= from) & (k < to) ? weight : 0;
      sum += __builtin_convertvector(counted, Doubles);
      return k < counts ? weight : 0;
    };
    int k = 0;
    while (simd::bits(from < k)) --k;
    for (; k < 0; ++k) add(k);
    for (; k < taps; ++k) group[k] = add(k);
    for (; simd::bits(k < to); ++k) add(k);
    const Floats gain = counts > 0 ? 1 / __builtin_convertvector(sum, Floats) : 0;
    for (k = 0; k < taps; ++k) group[k] *= gain;
  }
};

}  // namespace pyrobust::image::PYROBUST_SCHEDULE
