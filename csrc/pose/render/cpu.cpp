// With several poses, each thread draws whole ones. With one, the threads share its faces, each
// on a canvas of its own.
#include <algorithm>
#include <atomic>

#include "core/interrupt.h"
#include "core/parallel.h"
#include "pose/render/painter.h"

namespace pyrobust::pose::PYROBUST_SCHEDULE {
namespace {

constexpr int kMostSharers = 4;  // each more has a canvas that must be cleared and merged
constexpr int kFacesWorthASharer = 4096;

// A thread's own memory. To project all vertices again costs less than to read another core's.
struct Easel {
  Screen screen;
  Canvas canvas;
};

// Fills in `screen`, and gives the joined box of all vertices.
Box project(const RenderJob& job, const Pose<float> to_screen, const Screen screen) {
  using Shorts = simd::Vec<int16_t>;
  const int height = job.height, width = job.width;
  Shorts joined = simd::splat(kLargest<int16_t>);
  float last[3 * 8];
  for (int64_t i = 0, end = job.mesh.faces.vertex_count; i < end; i += 8) {
    const float* rows = job.mesh.points + 3 * i;
    if (end - i < 8) {
      for (int k = 0; k < 3 * 8; ++k) last[k] = rows[k % (3 * (end - i))];
      rows = last;
    }
    const Xyz<Floats> p = to_screen.apply(simd::load_rows(rows));
    Floats vertices[4] = {p.x, p.y, p.z, p.z};
    transpose_halves(vertices);
    for (int k = 0; k < 4; ++k) {
      simd::store_halves(&screen.vertices[i + k].position.x, &screen.vertices[i + k + 4].position.x,
                         vertices[k]);
    }
    const auto box = box_of<simd::Wide<float>>(p, height, width);
    const Ints starts = box.left | box.top << 16,
               ends = Ints(-Shorts(box.right | box.bottom << 16));
    simd::store_pairs(reinterpret_cast<float*>(screen.boxes + i), Floats(starts), Floats(ends));
    joined = simd::min(
        joined, simd::min(Shorts(low_pairs(starts, ends)), Shorts(high_pairs(starts, ends))));
  }
  Box box{width, height, 0, 0};
  for (int k = 0; k < 16; k += 4) {
    box = box.joined({joined[k], joined[k + 1], -joined[k + 2], -joined[k + 3]});
  }
  return box;
}

// The values of pixels that show nothing.
void write_background(const Rendering& out, int64_t at, int64_t count) {
  const auto fill = [&](void* array, int64_t pixel_bytes, int byte) {
    if (array) std::memset(static_cast<char*>(array) + at * pixel_bytes, byte, count * pixel_bytes);
  };
  fill(out.depth.address, out.depth.item_size(), 0);
  fill(out.mask, 1, 0);
  fill(out.xyz.address, 3 * out.xyz.item_size(), 0);
  fill(out.normals.address, 3 * out.normals.item_size(), 0);
  fill(out.colors, 3, 0);
  fill(out.faces, sizeof(int64_t), 0xff);
}

// Writes `count` pixels from (left, v), which is item `at` of each result.
void write_row(const RenderJob& job, const View& view, const double* keys, int left, int v,
               int count, int64_t at) {
  const Rendering out = job.out;
  const auto key = [keys](int i) {
    Key each;
    std::memcpy(&each.bits, keys + i, sizeof each.bits);
    return each;
  };
  for (int i = 0; i < count; ++i) out.depth.set(at + i, key(i).depth());
  for (int i = 0; out.mask && i < count; ++i) out.mask[at + i] = key(i).is_hit();
  for (int i = 0; out.faces && i < count; ++i) {
    out.faces[at + i] = key(i).is_hit() ? key(i).face() : -1;
  }
  for (int i = 0; out.needs_shading() && i < count; ++i) {
    if (key(i).is_hit()) shade(job, view, key(i).face(), left + i, v, at + i);
  }
}

// Draws faces until `next` says that none is left.
void paint(const RenderJob& job, const View& view, Easel& easel, std::atomic<int32_t>& next) {
  const Box window = project(job, view.to_screen, easel.screen);
  easel.canvas.window = window.width() > 0 && window.height() > 0 ? window : Box{};
  if (easel.canvas.window.height() == 0) return;
  double nothing;
  std::memcpy(&nothing, &Key::kNothing, sizeof nothing);
  std::fill_n(easel.canvas.keys, Canvas::size(window.height(), window.width()), nothing);
  Painter painter(job, easel.screen, easel.canvas);
  const int32_t count = job.mesh.faces.count;
  for (int32_t begin; (begin = next.fetch_add(Painter::kMostFaces)) < count;) {
    painter.draw(begin, lesser(count, begin + Painter::kMostFaces));
    throw_if_interrupted();
  }
  painter.finish();
}

// Within a parallel task, the loops here run on that task's thread alone.
void draw_pose(const Call& call, const RenderJob& job, Easel* easels, int sharers, int64_t index) {
  const View view = View::of(job, index);
  std::atomic<int32_t> next{0};
  parallel_tasks(call, sharers, [&](int64_t i) { paint(job, view, easels[i], next); });

  const Canvas& canvas = easels[0].canvas;
  const Box window = canvas.window;
  parallel_for(call, job.height, divide_up(4096, job.width), [&](int64_t top, int64_t bottom) {
    const int64_t origin = index * job.pixels();
    write_background(job.out, origin + top * job.width, (bottom - top) * job.width);
    for (int v = greater<int>(top, window.top); v < lesser<int>(bottom, window.bottom); ++v) {
      const int first = canvas.index(window.left, v), count = window.width();
      double* keys = canvas.keys + first;
      for (int other = 1; other < sharers; ++other) {
        const double* others = easels[other].canvas.keys + first;
        for (int i = 0; i < count; ++i) keys[i] = lesser(keys[i], others[i]);
      }
      write_row(job, view, keys, window.left, v, count,
                origin + int64_t{v} * job.width + window.left);
    }
  });
}

// In one workspace, so that the next call finds each in the same core's cache.
std::vector<Easel> make_easels(Call& call, const RenderJob& job, int64_t wanted) {
  const int64_t vertices = divide_up(job.mesh.faces.vertex_count, 8) * 8;
  const int64_t words = 3 * vertices + divide_up(Canvas::size(job.height, job.width), 8) * 8;
  std::vector<Easel> easels(clamp<int64_t>(call.max_bytes / (8 * words), 1, wanted));
  double* memory = call.workspace<double>(easels.size() * words);
  for (Easel& easel : easels) {
    easel.screen = {reinterpret_cast<ScreenVertex*>(memory),
                    reinterpret_cast<PackedBox*>(memory + 2 * vertices)};
    easel.canvas.keys = memory + 3 * vertices;
    memory += words;
  }
  return easels;
}

}  // namespace

void run(Call& call, const RenderJob& job) {
  const int sharers = lesser(job.mesh.faces.count / kFacesWorthASharer, kMostSharers);
  const int64_t busy = job.pose_count == 1 ? sharers : job.pose_count;
  std::vector<Easel> easels =
      make_easels(call, job, clamp<int64_t>(busy, 1, greater(call.threads, 1)));
  if (job.pose_count == 1) return draw_pose(call, job, easels.data(), int(easels.size()), 0);
  std::atomic<int64_t> next{0};
  parallel_tasks(call, easels.size(), [&](int64_t i) {
    for (int64_t index; (index = next++) < job.pose_count;) {
      draw_pose(call, job, &easels[i], 1, index);
    }
  });
}

}  // namespace pyrobust::pose::PYROBUST_SCHEDULE
