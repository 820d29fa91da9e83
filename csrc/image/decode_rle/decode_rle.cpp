#include "image/decode_rle/decode_rle.h"

namespace pyrobust::image {
namespace {

[[noreturn]] void explain(Call& call, const Array& counts, const RleJob& job, int64_t mask) {
  const std::vector<int64_t> values = call.fetch<int64_t>(counts);
  const std::string name = counts.ndim() == 2 ? text("rle[", mask, "]") : "rle";
  int64_t total = 0;
  for (int64_t i = 0; i < job.runs; ++i) {
    const int64_t count = values[mask * job.runs + i];
    if (count < 0) throw ValueError(name, " has the negative count ", count, " at position ", i);
    if (__builtin_add_overflow(total, count, &total)) total = kLargest<int64_t>;
  }
  throw ValueError("the counts of ", name, " add up to ", total, ", but size ",
                   describe({job.height, job.width}), " has ", job.area(), " pixels");
}

}  // namespace

void decode_rle(Call& call, const Array& counts, int64_t height, int64_t width) {
  call.expect(counts, "rle", "N|B N");
  if (height < 1 || width < 1) {
    throw ValueError("size must be positive, got ", describe({height, width}));
  }
  const bool batched = counts.ndim() == 2;
  Shape shape{height, width};
  if (batched) shape.insert(shape.begin(), counts.dim(0));
  auto* masks = reinterpret_cast<uint8_t*>(call.output<bool>("masks", shape));
  const RleJob job{
      counts.data<int64_t>(), batched ? counts.dim(0) : 1, counts.dim(-1), height, width, masks};
  const unsigned long long bad = PYROBUST_DISPATCH(call, run(call, job));
  if (bad != kNoBadMask && call.check_finite) explain(call, counts, job, bad);
}

// Each character, less '0', holds five bits of a signed number and whether more follow. From the
// fourth on, a number is the difference from the count two places earlier.
int64_t expand_rle_text(const Array& text, const Array& counts) {
  if (counts.count() < text.count()) throw ValueError("the text does not fit its counts");
  const uint8_t* characters = text.data<uint8_t>();
  int64_t* count = counts.data<int64_t>();
  int64_t done = 0;
  uint64_t number = 0;
  int shift = 0;
  for (int64_t i = 0, size = text.count(); i < size; ++i) {
    const uint64_t code = characters[i] - uint64_t{'0'};
    if (code > 63 || shift > 50) return -1 - i;
    number |= (code & 31) << shift;
    shift += 5;
    if (code & 32) continue;
    if (code & 16) number -= uint64_t{1} << shift;
    if (done > 2) number += count[done - 2];
    count[done++] = static_cast<int64_t>(number);
    number = shift = 0;
  }
  return shift ? -text.count() : done;
}

}  // namespace pyrobust::image
