// Each task takes a band of rows through every pass, in planes of its own that stay in the cache.
#include "points/depth/cpu.h"

#include <algorithm>

#include "core/parallel.h"
#include "points/depth_normals/tiled_cpu.h"

namespace pyrobust::points::PYROBUST_SCHEDULE {
namespace {

template <class Method, class Raw, class T>
void fill_row(const Depths<Raw, T> depths, int64_t first, int64_t count, T* row) {
  int64_t u = 0;
  for (; u + simd::kLanes<T> <= count; u += simd::kLanes<T>) {
    const auto raw = simd::load_as<T>(depths.values + first + u);
    simd::store(row + u, Method::first_plane(raw, depths.metres(raw), depths.scale));
  }
  for (; u < count; ++u) {
    const T raw = depths.values[first + u];
    row[u] = Method::first_plane(raw, depths.metres(raw), depths.scale);
  }
}

// Hides where a pointer came from. Otherwise the compiler keeps one pointer for each of a pass's
// thirty loads, on the stack.
template <class T>
T* opaque(T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

// Writes normal(u) for each vector of a row.
template <class T, class Normal>
void write_row(T* output, int64_t width, const Normal& normal) {
  constexpr int kLanes = simd::kLanes<T>;
  T last[3 * kLanes];
  for (int64_t u = 0; u < width; u += kLanes) {
    simd::store_rows(u + kLanes <= width ? output + 3 * u : last, normal(u));
  }
  const int64_t rest = width % kLanes;
  std::copy_n(last, 3 * rest, output + 3 * (width - rest));
}

template <class T>
void last_pass(const ZephyrMethod<T>& method, T* row, int64_t v, T* output) {
  write_row(output, method.layout.width,
            [&](int64_t u) { return method.template normal<simd::Wide<T>>(row + u, u, v); });
}

// Two loops, because one chain of sums, a division, a root and another division is too long for the
// processor to overlap with the next. A pixel's slope replaces its left arm, which only it reads.
template <class T>
void last_pass(const SurfaceMethod<T>& method, T* row, int64_t v, T* output) {
  using L = simd::Wide<T>;
  const Layout<T>& layout = method.layout;
  const T* slopes_u = row + method.kSlopeU * layout.plane;
  T* slopes_v = row + method.kLeft * layout.plane;
  for (int64_t u = 0; u < layout.width; u += L::kCount) {
    L::store(slopes_v + u, method.template slope_v<L>(row + u));
  }
  write_row(output, layout.width, [&](int64_t u) {
    return method.template normal_of_slopes<L>(L::load(slopes_u + u), L::load(slopes_v + u),
                                               L::from(T(u)), T(v));
  });
}

// `origin` is where pixel (0, begin) lies in plane 0.
template <class Method, class T>
[[gnu::flatten]] void run_passes(const Method method, T* origin, int64_t begin, int64_t end,
                                 T* output) {
  using L = simd::Wide<T>;
  const Layout<T>& layout = method.layout;
  const int reach = layout.window / 2;
  const auto first_pass = [&](int64_t v) {
    T* row = origin + (v - begin) * layout.row;
    for (int64_t u = 0; u < layout.width; u += L::kCount)
      method.template first_pass<L>(row + u, u, v);
  };
  for (int64_t v = begin - reach; v < begin + reach; ++v) first_pass(v);
  for (int64_t v = begin; v < end; ++v) {
    first_pass(v + reach);
    T* row = origin + (v - begin) * layout.row;
    for (int64_t u = 0; u < layout.width; u += L::kCount)
      method.template second_pass<L>(opaque(row + u));
    last_pass(method, row, v, output + 3 * v * layout.width);
  }
}

template <class Method, class Raw, class T>
void run_bands(Call& call, const Depths<Raw, T>& depths, const NormalsMethod& options, T* output) {
  const int64_t margin = Method::margin(options.window) + 1, side = 8 * divide_up(margin, 8);
  const int64_t band = lesser(depths.height, greater<int64_t>(60, 4 * margin));
  const int64_t row = 8 * divide_up(depths.width, 8) + 2 * side, plane = row * (band + 2 * margin);
  const int64_t bands = divide_up(depths.height, band), tasks = depths.batch * bands;
  const int64_t workers = lesser<int64_t>(call.threads, tasks), size = Method::kPlanes * plane;
  T* const planes = call.workspace<T>(workers * size);
  int64_t next_task = 0;
  parallel_tasks(call, workers, [&](int64_t worker) {
    T* const own = planes + worker * size;
    T* const origin = own + margin * row + side;
    // The other planes' margins are read but never count; zeros there are never slow denormals.
    for (T* line = own + plane; line < own + size; line += row) {
      std::fill_n(line, side, 0);
      std::fill_n(line + row - side, side, 0);
    }
    for (int64_t task; (task = __atomic_fetch_add(&next_task, 1, __ATOMIC_RELAXED)) < tasks;) {
      const int64_t b = task / bands, begin = task % bands * band;
      const int64_t end = lesser(depths.height, begin + band);
      std::fill_n(own, plane, kNaN<T>);
      for (int64_t v = greater<int64_t>(begin - margin, 0); v < lesser(end + margin, depths.height);
           ++v) {
        fill_row<Method>(depths, (b * depths.height + v) * depths.width, depths.width,
                         origin + (v - begin) * row);
      }
      const Layout<T> layout{row,          plane,          depths.height,
                             depths.width, options.window, Camera<T>::from(depths.intrinsics[b])};
      run_passes(Method::of(layout, T(options.max_jump)), origin, begin, end,
                 output + 3 * b * depths.height * depths.width);
    }
  });
}

template <class T>
PYROBUST_HD void prefetch(const T* values, int64_t count) {
  for (int64_t i = 0; i < count; i += 64 / sizeof(T)) __builtin_prefetch(values + i);
}

// `lines` has room for the tile, and for kReach + 1 lines above and below it.
template <class Raw>
[[gnu::flatten]] void run_tile(const Depths<Raw, float> depths, const SurfaceMethod<float> method,
                               int64_t b, int64_t top, int64_t left, tiled::Line* lines,
                               float* output) {
  using namespace tiled;
  constexpr int kAhead = 2;
  const int width = lesser<int64_t>(kWidth, depths.width - left);
  const int64_t bottom = lesser(depths.height, top + kHeight);
  const int64_t from = greater<int64_t>(left - kSide, 0);
  const int64_t count = lesser(depths.width, left + kWidth + kSide) - from;
  // A tile's rows are too short for the processor to fetch the next by itself.
  const auto fill = [&](int64_t v, Line& line) {
    const bool inside = v >= 0 && v < depths.height;
    if (!inside || count < kColumns) {
      for (int u = 0; u < kColumns; u += kLanes)
        L::store(opaque(line.inverses + u), L::splat(kNaN<float>));
    }
    if (!inside) return;
    const int64_t first = (b * depths.height + v) * depths.width + from;
    if (v + kAhead < depths.height) prefetch(depths.values + first + kAhead * depths.width, count);
    fill_row<SurfaceMethod<float>>(depths, first, count, line.inverses + (from - left + kSide));
  };
  Scratch scratch;
  Line* line = lines;
  fill(-1, line[0]);
  fill(top - kReach, line[1]);
  for (int64_t v = top - kReach; v < bottom + kReach; ++v) {
    ++line;
    fill(v + 1, line[1]);
    across(*line, scratch, width, method.jump_u);
    const int64_t row = v - kReach;
    if (row < top) continue;
    float* target = output + 3 * ((b * depths.height + row) * depths.width + left);
    down(line[-kReach], scratch, width, method.jump_v, target);
    across_again(line[-kReach], scratch, width);
    write_row(target, width, [&](int64_t u) {
      return method.normal_of_slopes<L>(L::load(scratch.slopes_u + kSide + u),
                                        L::load(scratch.slopes_v + kSide + u),
                                        L::from(float(left + u)), float(row));
    });
  }
}

template <class Raw>
void run_tiles(Call& call, const Depths<Raw, float>& depths, const NormalsMethod& options,
               float* output) {
  using namespace tiled;
  const int64_t columns = divide_up(depths.width, kWidth), rows = divide_up(depths.height, kHeight);
  const int64_t tasks = depths.batch * rows * columns;
  const int64_t workers = lesser<int64_t>(call.threads, tasks), size = kHeight + 2 * kReach + 2;
  Line* const lines = call.workspace<Line>(workers * size);
  int64_t next_task = 0;
  parallel_tasks(call, workers, [&](int64_t worker) {
    for (int64_t task; (task = __atomic_fetch_add(&next_task, 1, __ATOMIC_RELAXED)) < tasks;) {
      const int64_t b = task / (rows * columns);
      const Layout<float> layout{0,
                                 0,
                                 depths.height,
                                 depths.width,
                                 options.window,
                                 Camera<float>::from(depths.intrinsics[b])};
      run_tile(depths, SurfaceMethod<float>::of(layout, float(options.max_jump)), b,
               task / columns % rows * kHeight, task % columns * kWidth, lines + worker * size,
               output);
    }
  });
}

}  // namespace

template <class Raw, class T>
void write_depth_normals(Call& call, const Depths<Raw, T>& depths, const NormalsMethod& options,
                         T* output) {
  if (options.zephyr) return run_bands<ZephyrMethod<T>>(call, depths, options, output);
  if constexpr (tiled::kPays && std::is_same_v<T, float>) {
    if (options.window == NormalsMethod{}.window) return run_tiles(call, depths, options, output);
  }
  run_bands<SurfaceMethod<T>>(call, depths, options, output);
}

#define INSTANTIATE(Raw, T) \
  template void write_depth_normals(Call&, const Depths<Raw, T>&, const NormalsMethod&, T*);
PYROBUST_FOR_EACH_DEPTH_TYPE(INSTANTIATE)

}  // namespace pyrobust::points::PYROBUST_SCHEDULE
