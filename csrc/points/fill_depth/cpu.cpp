#include "points/depth/cpu.h"

#include "core/parallel.h"
#include "points/fill_depth/fill_depth.h"

namespace pyrobust::points::PYROBUST_SCHEDULE {
namespace {

// A column's nearest measured pixel, which is the best for the holes from `start` on.
struct Offer {
  int64_t key_at_zero;
  int row, column, start;
};

// Fills the holes from `begin` to `end` of a row. No column beyond the measured pixels at their
// two ends can be nearer. The keys are parabolas in x, so their lower envelope is found in one pass
// (Felzenszwalb and Huttenlocher, "Distance Transforms of Sampled Functions", 2012).
template <class T>
void fill_gap(const HoleJob<T>& job, int64_t b, int y, int begin, int end, Offer* offers) {
  int count = 0;
  for (int x = greater(begin - 1, 0); x <= lesser(end, job.width - 1); ++x) {
    const int row = x < begin || x == end ? y : job.columns.nearest_row(b, y, x);
    if (row < 0) continue;
    const int64_t key = job.key_of(x, y, row, x);
    int start = begin;
    for (; count > 0; --count, start = begin) {
      const Offer& last = offers[count - 1];
      const int lead = int((key - last.key_at_zero) >> (kFillIndexBits + 1));
      if (lead < last.start * (x - last.column)) continue;
      start = x - last.column == 1 ? lead + 1 : lead / (x - last.column) + 1;
      break;
    }
    if (start < end) offers[count++] = {key, row, x, start};
  }
  for (int x = end - 1; count > 0 && x >= begin; --x) {
    const Offer& best = offers[count - 1];
    job.fill(b, y, x, job.key_of(x - best.column, y, best.row, best.column));
    count -= x == best.start;
  }
}

template <class T>
void fill_rows(const HoleJob<T> job, int64_t b, int top, int bottom) {
  constexpr int kLanes = simd::kLanes<T>;
  std::vector<Offer> offers(job.width);
  for (int y = top; y < bottom; ++y) {
    const T* row = job.out + (b * job.height + y) * job.width;
    for (int x = 0; x < job.width;) {
      while (x + kLanes <= job.width && simd::all(simd::load(row + x) > 0)) x += kLanes;
      while (x < job.width && row[x] > 0) ++x;
      const int begin = x;
      while (x < job.width && row[x] == 0) ++x;
      if (x > begin) fill_gap(job, b, y, begin, x, offers.data());
    }
  }
}

template <class T>
void mark_measured(const T* row, int width, int bit, uint32_t* words) {
  for (int x = 0; x < width; ++x) words[x] |= uint32_t{row[x] > 0} << bit;
}

}  // namespace

template <class Raw, class T>
void run(Call& call, const Depths<Raw, T>& depths, const HoleJob<T>& job) {
  parallel_for(call, job.batch, job.height, 32, [&](int64_t b, int64_t top, int64_t bottom) {
    uint32_t* words = job.columns.words + (b * job.columns.bands + top / 32) * job.width;
    std::memset(words, 0, job.width * sizeof *words);
    for (int64_t y = top; y < bottom; ++y) {
      const int64_t first = (b * job.height + y) * job.width;
      write_metres(depths, first, job.width, T(0), job.out + first);
      mark_measured(job.out + first, job.width, int(y - top), words);
    }
  });
  parallel_for(call, job.batch, job.height, 16,
               [&](int64_t b, int64_t top, int64_t bottom) { fill_rows(job, b, top, bottom); });
}

#define INSTANTIATE(Raw, T) template void run(Call&, const Depths<Raw, T>&, const HoleJob<T>&);
PYROBUST_FOR_EACH_DEPTH_TYPE(INSTANTIATE)

}  // namespace pyrobust::points::PYROBUST_SCHEDULE
