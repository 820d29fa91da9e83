// What the CPU's output rows are made from. With rows first, each is a weighted sum of resampled
// source rows, which wait in a small ring. With columns first, each is one finished row.
#pragma once

#include "image/resample/passes/fixed_sums.h"
#include "image/resample/passes/float_along.h"
#include "image/resample/passes/source_rows.h"
#include "image/resample/resample.h"

namespace pyrobust::image::PYROBUST_SCHEDULE {

class FirstPass {
 public:
  FirstPass(Scratch& scratch, const ResampleJob& job, const Image& image, const Placement& at,
            const Rectangle& shown)
      : columns_(scratch, at.x, job.filter, job.antialias, shown.x0, shown.x1),
        rows_(scratch, at.y, job.filter, job.antialias, shown.y0, shown.y1),
        source_(scratch, job.images, image, columns_),
        is_uint8_(job.images.dtype == DType::uint8),
        columns_first_(job.overshoots() ? job.columns_first(at) : columns_are_cheaper(job, at)),
        along_{columns_, find_offsets(scratch, job.images.channels), job.images.channels,
               job.planar || job.images.channels == 1, job.overshoots()},
        row_values_(int64_t{line_values()} * job.images.channels) {
#if defined(__AVX2__)
    // By the scale and not by this band's taps, so that all bands round alike.
    const double stretch = greater(at.x.stretch(job.antialias), at.y.stretch(job.antialias));
    if (is_uint8_ && 2 * int(job.filter) * stretch < kMostFixedTaps) {
      const Ints* pairs = weight_pairs(scratch, columns_);
      if (columns_first_) along_words_.emplace(scratch, along_, pairs);
      if (!columns_first_) along_bytes_.emplace(scratch, along_, pairs);
      gives_fixed_ = job.dtype == DType::uint8;
      if (gives_fixed_ || columns_first_) row_pairs_ = weight_pairs(scratch, rows_);
      if (!gives_fixed_) narrow_ = take<int16_t>(scratch, 2 * (row_values_ + kSlack));
    }
    if (!is_uint8_ && source_.length >= kStride) along_floats_.emplace(scratch, along_);
#endif
    while (!columns_first_ && slots_ <= rows_.taps) slots_ *= 2;
    slot_bytes_ = divide_up(row_values_ + kSlack, 32) * (gives_fixed_ ? 64 : 128);
    ring_ = take<uint8_t>(scratch, slots_ * slot_bytes_);
    terms_ = take<const void*>(scratch, rows_.taps);
    staged_ = take_zeros<float>(scratch, source_.padded_length + kLanes);
    for (int i = 0; i < 3; ++i) plain_.gain[0][i] = Floats{} + 1, plain_.bias[0][i] = Floats{};
    plain_.clips = job.overshoots();
  }

  // Whether the terms are in fixed point, rather than floats.
  bool gives_fixed() const { return gives_fixed_; }
  // From one line of a planar term to the next.
  int line_values() const { return columns_.groups * kLanes; }

  // Of the shown row i. The rows are asked for in order.
  PYROBUST_HD Terms terms(int i) {
    if (columns_first_) {
      if (i % 2 == 0) finish_rows(i);
      terms_[0] = slot(i);
      return {terms_, 1, &kOne, &kFixedOne};
    }
    const int first = rows_.first[i], count = rows_.count[i];
    for (int y = greater(next_row_, first); y < first + count; next_row_ = y += 2) {
      const bool is_last = y + 2 >= first + count && i + 1 < rows_.length;
      resample_rows(y, is_last ? greater(y + 2, rows_.first[i + 1]) : y + 2);
    }
    for (int k = 0; k < count; ++k) terms_[k] = slot(first + k);
    return weighted(i);
  }

#if defined(__AVX2__)
  // Whether finished rows can be had from `write`, which spares them a copy.
  bool writes_rows() const { return along_floats_ && columns_first_; }

  void write(int i, float* target) const {
    const int first = rows_.first[i], count = rows_.count[i];
    if (count == 2 && along_floats_->takes_two_rows()) {
      const float* weights = rows_.weights_of(i);
      return along_floats_->run(TwoRows{floats(first), floats(first + 1), simd::splat(weights[0]),
                                        simd::splat(weights[kLanes])},
                                target);
    }
    const auto sum = count == 4 ? sum_floats_down<4> : sum_floats_down<0>;
    along_floats_->run(OneRow{sum(source_terms(i), source_.length, staged_)}, target);
  }
#endif

 private:
  static constexpr int kSlack = 32;  // values after a row
  static constexpr float kOne = 1;
  static constexpr int32_t kFixedOne = 1 << kWeightBits;

  // Summing columns takes no shuffles, but goes over the source's whole width.
  static bool columns_are_cheaper(const ResampleJob& job, const Placement& at) {
    if (job.filter == Filter::nearest) return false;
    if (job.images.dtype == DType::float32) return at.y.scale > 1;
    return at.y.stretch(job.antialias) > (job.images.channels < 3 ? 1.3 : 2.3);
  }

  const int32_t* find_offsets(Scratch& scratch, int channels) const {
    const int count = line_values(), begin = columns_.source_begin;
    int32_t* offsets = take<int32_t>(scratch, count);
    for (int x = 0; x < count; ++x) offsets[x] = (columns_.first[x] - begin) * channels;
    return offsets;
  }

  template <class T = void>
  T* slot(int row) const {
    return reinterpret_cast<T*>(ring_ + (row & (slots_ - 1)) * slot_bytes_);
  }

  PYROBUST_HD Terms weighted(int i) const {
    const auto* pairs = reinterpret_cast<const int32_t*>(row_pairs_);
    return {terms_, rows_.count[i], rows_.weights_of(i),
            pairs ? pairs + i / kLanes * rows_.taps / 2 * kLanes + i % kLanes : nullptr};
  }

  Terms source_terms(int i) const {
    for (int k = 0; k < rows_.taps; ++k) terms_[k] = source_[rows_.first[i] + k];
    return weighted(i);
  }

  void float_along(const float* source, int row) const {
    (columns_.taps == 2 ? sum_along<2> : sum_along<0>)(along_, source, slot<float>(row));
  }

  const float* staged_sum(const Terms& terms) const {
    const Lines line{1, source_.length, 0, 0};
    if (is_uint8_) sum_down<uint8_t>(terms, line, plain_, staged_);
    if (!is_uint8_) sum_down<float>(terms, line, plain_, staged_);
    return staged_;
  }

#if defined(__AVX2__)
  template <class In>
  void fixed_along(const FixedAlong<In>& along, const In* a, const In* b, int64_t ahead,
                   int row) const {
    if (gives_fixed_) return along.run(a, b, ahead, slot<int16_t>(row), slot<int16_t>(row + 1));
    int16_t* second = narrow_ + row_values_ + kSlack;
    along.run(a, b, ahead, narrow_, second);
    widen(narrow_, row_values_, slot<float>(row));
    widen(second, row_values_, slot<float>(row + 1));
  }

  OneRow floats(int y) const { return {reinterpret_cast<const float*>(source_[y])}; }

  std::optional<FloatAlong> along_floats_;
  std::optional<FixedAlong<uint8_t>> along_bytes_;
  std::optional<FixedAlong<int16_t>> along_words_;
  int16_t* narrow_ = nullptr;  // two rows on their way to floats
#endif

  // The source's rows y and y + 1. The next two will start at `next`.
  void resample_rows(int y, [[maybe_unused]] int next) const {
#if defined(__AVX2__)
    if (along_bytes_)
      return fixed_along(*along_bytes_, source_[y], source_[y + 1], (next - y) * source_.stride(),
                         y);
    if (along_floats_) {
      for (const int row : {y, y + 1}) along_floats_->run(floats(row), slot<float>(row));
      return;
    }
#endif
    for (const int row : {y, y + 1}) {
      const void* values = source_[row];
      float_along(
          is_uint8_ ? staged_sum({&values, 1, &kOne, nullptr}) : static_cast<const float*>(values),
          row);
    }
  }

  // The shown rows i and i + 1. The table's padding stands in for one beyond the last.
  void finish_rows(int i) const {
#if defined(__AVX2__)
    if (along_words_) {
      int16_t *a = reinterpret_cast<int16_t*>(staged_), *b = a + source_.padded_length;
      sum_down_fixed(source_terms(i), source_.length, source_.stride(), a);
      sum_down_fixed(source_terms(i + 1), source_.length, source_.stride(), b);
      return fixed_along<int16_t>(*along_words_, a, b, 0, i);
    }
#endif
    for (const int row : {i, i + 1}) float_along(staged_sum(source_terms(row)), row);
  }

  const TapTable columns_, rows_;
  const SourceRows source_;
  const bool is_uint8_, columns_first_;
  const Along along_;
  const int64_t row_values_;
  const Ints* row_pairs_ = nullptr;
  bool gives_fixed_ = false;
  int slots_ = 2, next_row_ = 0;
  int64_t slot_bytes_;
  uint8_t* ring_;
  const void** terms_;
  float* staged_;  // a row of the source's width, or two in fixed point
  Finish plain_;
};

}  // namespace pyrobust::image::PYROBUST_SCHEDULE
