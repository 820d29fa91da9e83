#include "points/depth/cpu.h"

#include <cstring>

#include "core/parallel.h"

namespace pyrobust::points::PYROBUST_SCHEDULE {
namespace {

bool is_blank(const uint8_t* mask) {
  uint64_t parts[4];
  std::memcpy(parts, mask, sizeof parts);
  return !(parts[0] | parts[1] | parts[2] | parts[3]);
}

template <class Raw, class T>
void mark_row(const Depths<Raw, T> depths, int64_t row, uint32_t* words) {
  for (int64_t column = 0; column < depths.width; column += 32) {
    const int64_t first = row * depths.width + column;
    const int count = lesser<int64_t>(32, depths.width - column);
    uint32_t word = 0;
    int i = depths.mask && count == 32 && is_blank(depths.mask + first) ? count : 0;
    for (; i + simd::kLanes<T> <= count; i += simd::kLanes<T>) {
      word |= simd::bits(load_metres(depths, first + i) > 0) << i;
    }
    for (; i < count; ++i) word |= uint32_t{depths.at(first + i) > 0} << i;
    *words++ = word;
  }
}

}  // namespace

template <class Raw, class T>
ValidPixels find_valid(Call& call, const Depths<Raw, T>& depths) {
  const ValidPixels valid = ValidPixels::allocate(call, depths);
  const int64_t rows = depths.batch * depths.height;
  parallel_for(call, rows, 2 * rows_per_task(depths.width), [&](int64_t row, int64_t end) {
    for (; row < end; ++row) mark_row(depths, row, valid.words + row * valid.words_per_row);
  });
  int32_t total = 0;
  for (int64_t i = 0; i < valid.count; ++i) {
    valid.before[i] = total;
    total += __builtin_popcount(valid.words[i]);
  }
  valid.before[valid.count] = total;
  return valid;
}

#define INSTANTIATE(Raw, T) template ValidPixels find_valid(Call&, const Depths<Raw, T>&);
PYROBUST_FOR_EACH_DEPTH_TYPE(INSTANTIATE)

}  // namespace pyrobust::points::PYROBUST_SCHEDULE
