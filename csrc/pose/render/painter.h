// Draws faces on the CPU. Most faces of a scanned model have no pixel in their box, and most others
// one or two. So faces are sorted by that count, and eight with the same count are drawn together,
// a lane each. A large face is drawn alone, with a pixel in each lane.
#pragma once

#include "pose/render/lanes.h"
#include "pose/render/maths.h"

namespace pyrobust::pose::PYROBUST_SCHEDULE {

// Keys order as doubles just as they do as integers, and doubles have a minimum instruction.
using Keys = simd::Vec<double>;

// (left, top, -right, -bottom), so that a minimum joins boxes.
using PackedBox = simd::Vec<int16_t, 4>;

struct alignas(16) ScreenVertex {
  Xyz<float> position;
  float unused;
};

// The mesh's vertices under one pose, padded to whole vectors.
struct Screen {
  ScreenVertex* vertices;
  PackedBox* boxes;
};

// A key for each pixel of `window`, with room for a large face's last lanes to reach past it.
struct Canvas {
  static constexpr int kSpareColumns = 3, kSpareRows = 1;

  double* keys;
  Box window;

  static int64_t size(int height, int width) {
    return int64_t{height + kSpareRows} * (width + kSpareColumns);
  }
  int stride() const { return window.width() + kSpareColumns; }
  template <class Int>
  Int index(Int u, Int v) const {
    return (v - window.top) * stride() + (u - window.left);
  }
};

class Painter {
 public:
  Painter(const RenderJob& job, const Screen& screen, const Canvas& canvas)
      : indices_(job.mesh.faces.indices), near_(job.near), screen_(screen), canvas_(canvas) {}

  static constexpr int kMostFaces = 512;

  // Takes up to kMostFaces. A few of them may wait for finish().
  void draw(int32_t begin, int32_t end) {
    Boxes boxes;
    find_boxes(begin, end - begin, boxes);
    int32_t others[kMostFaces + 8];
    const int count = queue_the_commonest(begin, end - begin, boxes, others);
    for (int k = 0; k < count; ++k) {
      const int i = others[k];
      if (boxes.pixels[i] > kMostSmall) {
        draw_large(begin + i);
        continue;
      }
      Queue& queue = queues_[boxes.pixels[i] - 1];
      queue.faces[queue.length] = begin + i, queue.boxes[queue.length++] = boxes.packed[i];
    }
    draw_queues();
  }

  void finish() {
    for (Queue& queue : queues_) {
      // To draw a face twice does no harm.
      for (int& i = queue.length; i % 8; ++i) {
        queue.faces[i] = queue.faces[0], queue.boxes[i] = queue.boxes[0];
      }
    }
    draw_queues();
    write_fragments();
  }

 private:
  static constexpr int kMostSmall = 16;  // pixels in a box
  static constexpr int kMostFragments = 512, kMostGathered = 16;
  static constexpr int kCommonest[] = {1, 2, 4};
  static constexpr int kSideBits = 14;
  static_assert(kLongestRenderedSide == 1 << kSideBits);

  struct Boxes {
    int32_t pixels[kMostFaces];
    int32_t packed[kMostFaces];       // of small ones: left, top and width - 1, the first lowest
    uint8_t sets[kMostFaces / 8][4];  // of eight faces: which have each of kCommonest, and others
  };

  // Faces with one number of pixels in their boxes.
  struct Queue {
    int32_t faces[kMostFaces + 16], boxes[kMostFaces + 16];
    int length = 0;
  };

  const int64_t* corners_of(int32_t face) const { return indices_ + 3 * int64_t{face}; }

  // Of the eight faces at `corners`.
  PYROBUST_HD BoxOf<Ints> boxes_around(const int64_t* corners) const {
    const PackedBox* boxes = screen_.boxes;
    const auto two = [=](int i) {
      const auto corner = [=](int k) {
        return simd::Vec<int16_t, 8>(simd::Vec<int64_t, 2>{int64_t(boxes[corners[3 * i + k]]),
                                                           int64_t(boxes[corners[3 * i + 3 + k]])});
      };
      return simd::Vec<float, 4>(simd::min(simd::min(corner(0), corner(1)), corner(2)));
    };
    const simd::Vec<float, 4> pairs[4] = {two(0), two(2), two(4), two(6)};
    const auto* halves = reinterpret_cast<const float*>(pairs);
    const Floats some = simd::load_halves(halves, halves + 8),
                 rest = simd::load_halves(halves + 4, halves + 12);
    const Ints starts = Ints(simd::shuffle<0, 2, 8, 10, 4, 6, 12, 14>(some, rest));
    const Ints ends = Ints(simd::shuffle<1, 3, 9, 11, 5, 7, 13, 15>(some, rest));
    return {starts & 0xffff, starts >> 16, -ends & 0xffff, -(ends >> 16)};
  }

  void find_boxes(int32_t begin, int count, Boxes& found) const {
    using Unsigned = simd::Vec<uint32_t>;
    int64_t last[8 * 3];
    for (int i = 0; i < count; i += 8) {
      const int64_t* corners = corners_of(begin + i);
      if (count - i < 8) {
        for (int k = 0; k < 8 * 3; ++k) last[k] = corners[k % (3 * (count - i))];
        corners = last;
      }
      const BoxOf<Ints> box = boxes_around(corners);
      const Ints pixels = (box.width() * box.height()) & (simd::iota<int32_t>() < count - i);
      simd::store(found.pixels + i, pixels);
      simd::store(found.packed + i, box.left | box.top << kSideBits |
                                        Ints(Unsigned(box.width() - 1) << 2 * kSideBits));
      unsigned rest = simd::bits(pixels > 0);
      for (int k = 0; k < 3; ++k)
        rest ^= found.sets[i / 8][k] = simd::bits(pixels == kCommonest[k]);
      found.sets[i / 8][3] = rest;
    }
  }

  // Gives how many other faces have any pixel, and lists their places in `boxes`.
  int queue_the_commonest(int32_t begin, int count, const Boxes& boxes, int32_t* others) {
    int lengths[4] = {};
    for (int k = 0; k < 3; ++k) lengths[k] = queues_[kCommonest[k] - 1].length;
    for (int i = 0; i < count; i += 8) {
      uint8_t sets[4];
      std::memcpy(sets, boxes.sets[i / 8], sizeof sets);
      for (int k = 0; k < 3; ++k) {
        Queue& queue = queues_[kCommonest[k] - 1];
        const Ints lanes = lanes_in(sets[k]);
        simd::store(queue.faces + lengths[k], lanes + (begin + i));
        simd::store(queue.boxes + lengths[k], pick(boxes.packed + i, lanes));
      }
      simd::store(others + lengths[3], lanes_in(sets[3]) + i);
      for (int k = 0; k < 4; ++k) lengths[k] += __builtin_popcount(sets[k]);
    }
    for (int k = 0; k < 3; ++k) queues_[kCommonest[k] - 1].length = lengths[k];
    return lengths[3];
  }

  // Short loops of one kind of work let the processor wait for many vertices at once.
  void draw_queues() {
    Triangle<Floats> gathered[kMostGathered];
    for (int pixels = 1; pixels <= kMostSmall; ++pixels) {
      Queue& queue = queues_[pixels - 1];
      while (const int groups = lesser(queue.length / 8, kMostGathered)) {
        const int first = queue.length -= 8 * groups;
        for (int i = 0; i < groups; ++i) gathered[i] = gather(queue.faces + first + 8 * i);
        for (int i = 0; i < groups; ++i) draw_small(gathered[i], queue, first + 8 * i, pixels);
      }
    }
  }

  PYROBUST_HD Triangle<Floats> gather(const int32_t* faces) const {
    const auto corner = [&](int k) __attribute__((always_inline)) {
      const auto vertex = [&](int i) {
        return &screen_.vertices[corners_of(faces[i])[k]].position.x;
      };
      Floats rows[4];
      for (int i = 0; i < 4; ++i) rows[i] = simd::load_halves(vertex(i), vertex(i + 4));
      transpose_halves(rows);
      return Xyz<Floats>{rows[0], rows[1], rows[2]};
    };
    return {corner(0), corner(1), corner(2)};
  }

  // The queue's eight faces from `first` on.
  PYROBUST_HD void draw_small(const Triangle<Floats>& corners, const Queue& queue, int first,
                              int pixels) {
    if (fragments_ + 8 * pixels > kMostFragments) write_fragments();
    const auto face = ScreenFace<Floats>::of(corners);
    const Canvas canvas = canvas_;
    const float near = near_;
    const Ints ids = simd::load(queue.faces + first), box = simd::load(queue.boxes + first);
    const Ints left = box & (kLongestRenderedSide - 1), last = left + (box >> 2 * kSideBits & 15);
    Ints u = left, v = box >> kSideBits & (kLongestRenderedSide - 1);
    int i = fragments_;
    for (const int end = fragments_ += 8 * pixels; i < end; i += 8) {
      const Ints z = Ints(face.depth_at(to_floats(u), to_floats(v), near)), at = canvas.index(u, v);
      simd::store(fragment_keys_ + i, Keys(low_pairs(ids, z)));
      simd::store(fragment_keys_ + i + 4, Keys(high_pairs(ids, z)));
      simd::store(fragment_places_ + i, simd::shuffle<0, 1, 4, 5, 2, 3, 6, 7>(at, at));
      const Ints wraps = u == last;
      u = wraps ? left : u + 1;
      v -= wraps;
    }
  }

  // Apart from draw_small, whose long chains would hold up these loads and stores.
  void write_fragments() {
    double* keys = canvas_.keys;
    for (int first = 0; first < fragments_; first += 8) {
      int32_t places[8];
      for (int i = 0; i < 8; ++i) places[i] = fragment_places_[first + i];
      for (int i = 0; i < 8; ++i)
        keys[places[i]] = lesser(fragment_keys_[first + i], keys[places[i]]);
    }
    fragments_ = 0;
  }

  void draw_large(int32_t id) {
    const int64_t* corners = corners_of(id);
    const PackedBox* boxes = screen_.boxes;
    const PackedBox all =
        simd::min(simd::min(boxes[corners[0]], boxes[corners[1]]), boxes[corners[2]]);
    const Box box{all[0], all[1], -all[2], -all[3]};
    const ScreenVertex* vertices = screen_.vertices;
    const Triangle<float> t{vertices[corners[0]].position, vertices[corners[1]].position,
                            vertices[corners[2]].position};
    const auto spread = [](const Xyz<float>& p) {
      return Xyz<Floats>{simd::splat(p.x), simd::splat(p.y), simd::splat(p.z)};
    };
    const auto face = ScreenFace<Floats>::of({spread(t.a), spread(t.b), spread(t.c)});
    if (box.width() * box.height() <= 4 * kTileSide * kTileSide) return fill(face, id, box);
    if (is_out_of_sight(ScreenFace<float>::of(t), box, near_)) return;
    const Culler culler(t, box);
    for (int top = box.top; top < box.bottom; top += kTileSide) {
      if (culler.misses(box.left, top, box.width(), kTileSide)) continue;
      for (int left = box.left; left < box.right; left += kTileSide) {
        if (culler.misses(left, top, kTileSide, kTileSide)) continue;
        fill(face, id,
             {left, top, lesser(left + kTileSide, box.right), lesser(top + kTileSide, box.bottom)});
      }
    }
  }

  // Four columns of two rows at a time.
  __attribute__((noinline)) void fill(const ScreenFace<Floats>& face, int32_t id, const Box box) {
    const Ints across{0, 1, 0, 1, 2, 3, 2, 3}, down{0, 0, 1, 1, 0, 0, 1, 1}, ids = simd::splat(id);
    const Canvas canvas = canvas_;
    const float near = near_;
    for (int top = box.top; top < box.bottom; top += 2) {
      for (int left = box.left; left < box.right; left += 4) {
        const Ints u = across + left, v = down + top;
        const Floats depth = face.depth_at(to_floats(u), to_floats(v), near);
        const Ints z =
            Ints((u < box.right) & (v < box.bottom) ? depth : simd::splat(kInfinity<float>));
        double *upper = canvas.keys + canvas.index(left, top), *lower = upper + canvas.stride();
        simd::store(upper, simd::min(simd::load(upper), Keys(low_pairs(ids, z))));
        simd::store(lower, simd::min(simd::load(lower), Keys(high_pairs(ids, z))));
      }
    }
  }

  PYROBUST_HD static Floats to_floats(Ints v) { return simd::Wide<float>::to_float(v); }

  const int64_t* indices_;
  float near_;
  Screen screen_;
  Canvas canvas_;
  Queue queues_[kMostSmall];
  int fragments_ = 0;
  alignas(32) int32_t fragment_places_[kMostFragments];
  alignas(32) double fragment_keys_[kMostFragments];
};

}  // namespace pyrobust::pose::PYROBUST_SCHEDULE
