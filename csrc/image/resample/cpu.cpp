#include "image/images/copies.h"
#include "image/resample/passes/blocks.h"
#include "image/resample/passes/first_pass.h"

namespace pyrobust::image::PYROBUST_SCHEDULE {
namespace {

// A row of one colour, laid out as the lines of an output row are, but with no gaps between them.
class FlatRow {
 public:
  FlatRow() = default;  // which paints nothing
  FlatRow(Scratch& scratch, const ResampleJob& job, const Color& color)
      : width_(job.framing.size.width) {
    const int channels = job.images.channels, value_bytes = static_cast<int>(size_of(job.dtype));
    PixelBytes pixel;
    with_format(job.dtype, pixel.of, [&](auto* values) {
      for (int c = 0; c < channels; ++c) {
        put(values + c, color.of[c]);
      }
    });
    lines_ = job.planar ? channels : 1, pixel_bytes_ = value_bytes * channels / lines_;
    line_bytes_ = width_ * pixel_bytes_, target_step_ = job.index(0, 1, 0, 0) * value_bytes;
    bytes_ = take<uint8_t>(scratch, lines_ * line_bytes_);
    for (int line = 0; line < lines_; ++line)
      repeat_pixel(pixel.of + line * pixel_bytes_, pixel_bytes_, width_,
                   bytes_ + line * line_bytes_);
  }

  void paint(void* row, int x0, int x1) const {
    if (x0 < x1) copy(row, x0 * pixel_bytes_, (x1 - x0) * pixel_bytes_);
  }

  // May paint more of the row, which spares a narrow margin the call of memcpy.
  void paint_at_least(void* row, int x0, int x1) const {
    constexpr int kNarrow = 64;
    if ((x1 - x0) * pixel_bytes_ > kNarrow || line_bytes_ < kNarrow) return paint(row, x0, x1);
    if (x0 < x1) copy(row, lesser(x0 * pixel_bytes_, line_bytes_ - kNarrow), kNarrow);
  }

 private:
  PYROBUST_HD void copy(void* row, int start, int count) const {
    for (int line = 0; line < lines_; ++line) {
      std::memcpy(static_cast<uint8_t*>(row) + line * target_step_ + start,
                  bytes_ + line * line_bytes_ + start, count);
    }
  }

  int width_ = 0, lines_ = 0, pixel_bytes_ = 0, line_bytes_ = 0;
  int64_t target_step_ = 0;
  uint8_t* bytes_ = nullptr;
};

Finish finish_of(const ResampleJob& job, const Lines& lines, int step) {
  Finish finish;
  finish.clips = job.overshoots();
  for (int line = 0; line < lines.count; ++line) {
    for (int i = 0, c = line; i < kStride; ++i, c = c + 1 == line + step ? line : c + 1) {
      finish.gain[line][i / kLanes][i % kLanes] = job.gain.of[c];
      finish.bias[line][i / kLanes][i % kLanes] = job.bias.of[c];
    }
  }
  return finish;
}

template <class Out>
void write_sum(const FirstPass& pass, const Terms& terms, const Lines& lines, const Finish& finish,
               Out* target) {
#if defined(__AVX2__)
  if constexpr (std::is_same_v<Out, uint8_t>) {
    if (pass.gives_fixed()) {
      return (terms.count == 1   ? sum_down_to_bytes<1>
              : terms.count == 2 ? sum_down_to_bytes<2>
              : terms.count == 4 ? sum_down_to_bytes<4>
                                 : sum_down_to_bytes<0>)(terms, lines, target);
    }
  }
#endif
  static_cast<void>(pass);
  sum_down<float>(terms, lines, finish, target);
}

// The output rows [top, bottom) of one image. write(i, target) makes the shown part of a row.
template <class Write>
void paint_band(Scratch& scratch, const ResampleJob& job, int64_t b, int top, int bottom,
                const Rectangle& shown, const Write& write) {
  const int width = job.framing.size.width;
  const Rectangle erased = job.erased_pixels(b);
  const bool is_filled = shown.x1 - shown.x0 == width && shown.y0 == top && shown.y1 == bottom;
  const FlatRow background = is_filled ? FlatRow() : FlatRow(scratch, job, job.background);
  const FlatRow eraser = erased.y0 < erased.y1 ? FlatRow(scratch, job, job.erased) : FlatRow();
  const int64_t value_bytes = size_of(job.dtype), row_bytes = job.index(0, 0, 1, 0) * value_bytes;
  const int64_t margin = job.index(0, 0, 0, shown.x0) * value_bytes;
  uint8_t* row = static_cast<uint8_t*>(job.output) + job.index(b, 0, top, 0) * value_bytes;

  for (int y = top; y < bottom; ++y, row += row_bytes) {
    if (y >= shown.y0 && y < shown.y1 && shown.x0 < shown.x1) {
      if (shown.x0 > 0) background.paint_at_least(row, 0, shown.x0);
      if (shown.x1 < width) background.paint_at_least(row, shown.x1, width);
      write(y - shown.y0, row + margin);
    } else {
      background.paint(row, 0, width);
    }
    if (y >= erased.y0 && y < erased.y1) eraser.paint(row, erased.x0, erased.x1);
  }
}

void resample_band(const ResampleJob& job, int64_t b, int top, int bottom) {
  const Image image = job.images[b];
  const Placement at = job.framing.place(b, image);
  const Size size = job.framing.size;
  const Rectangle shown{at.x.begin(size.width), greater(top, at.y.begin(size.height)),
                        at.x.end(size.width), lesser(bottom, at.y.end(size.height))};
  Scratch scratch;
#if defined(__AVX2__)
  if (Blocks::serve(job, at)) {
    const Blocks blocks(job, image, at, shown);
    const ByteMeans bytes(blocks);
    const FloatMeans floats(blocks);
    return paint_band(scratch, job, b, top, bottom, shown, [&](int i, uint8_t* row) {
      job.dtype == DType::uint8 ? bytes.write(i, row)
                                : floats.write(i, reinterpret_cast<float*>(row));
    });
  }
#endif
  FirstPass pass(scratch, job, image, at, shown);
  const int step = job.planar ? 1 : job.images.channels;
  const Lines lines{job.images.channels / step, (shown.x1 - shown.x0) * step, pass.line_values(),
                    job.index(0, 1, 0, 0)};
  const Finish finish = finish_of(job, lines, step);
  paint_band(scratch, job, b, top, bottom, shown, [&](int i, uint8_t* row) {
#if defined(__AVX2__)
    if (pass.writes_rows()) return pass.write(i, reinterpret_cast<float*>(row));
#endif
    const Terms terms = pass.terms(i);
    with_format(job.dtype, row,
                [&](auto* target) { write_sum(pass, terms, lines, finish, target); });
  });
}

}  // namespace

void run(Call& call, const ResampleJob& job) {
  const Size size = job.framing.size;
  const int64_t pixels = int64_t{size.height} * size.width + job.images.first.pixels() / 2;
  for_each_band(call, job.count, size.height, pixels,
                [&](int64_t b, int top, int bottom) { resample_band(job, b, top, bottom); });
}

}  // namespace pyrobust::image::PYROBUST_SCHEDULE
