// COCO's run-length masks. Runs go down the columns and alternate, the first being background.
#pragma once

#include "core/dispatch.h"

namespace pyrobust::image {

void decode_rle(Call& call, const Array& counts, int64_t height, int64_t width);

// Fills int64 `counts` from the compressed form, uint8 `text`. Gives how many there are, or
// -1 - the position of the first character that is wrong.
int64_t expand_rle_text(const Array& text, const Array& counts);

constexpr unsigned long long kNoBadMask = ~0ull;

struct RleJob {
  const int64_t* counts;  // (batch, runs)
  int64_t batch, runs, height, width;
  uint8_t* masks;  // (batch, height, width)

  PYROBUST_HD int64_t area() const { return height * width; }

  // Where a run ends. One that is negative or too long gives area() + 1, as do all after it.
  PYROBUST_HD int64_t end_of(int64_t start, int64_t count) const {
    return count < 0 || count > area() - start ? area() + 1 : start + count;
  }
};

// Gives the first mask whose runs do not add up to its area.
PYROBUST_DECLARE_SCHEDULES(unsigned long long run(Call&, const RleJob&))

}  // namespace pyrobust::image
