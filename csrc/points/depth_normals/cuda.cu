// The default method in float32 has a tiled kernel. Otherwise there is a kernel for each pass, over
// planes in global memory: neighbouring threads share their reads through the cache. A large batch
// goes through in groups, to bound the workspace.
#include "points/depth_normals/tiled_cuda.h"

namespace pyrobust::points::on_cuda {
namespace {

constexpr int64_t kGroupBytes = int64_t{256} << 20;

template <class T>
struct Planes {
  T* origin;      // of the first image's pixel (0, 0) in plane 0
  int64_t image;  // the stride between images within a plane
  Layout<T> layout;
  Matrices intrinsics;
  T max_jump;
};

template <class Method, int kPass, class T>
__global__ void run_pass(Planes<T> planes, T* output) {
  Layout<T> layout = planes.layout;
  const int64_t pixels = layout.height * layout.width;
  const gpu::Tile tile = gpu::Tile::of(pixels);
  layout.camera = gpu::once_per_block<Camera<T>>(planes.intrinsics[tile.item]);
  const Method method = Method::of(layout, planes.max_jump);
  const auto visit = [&](int64_t i, [[maybe_unused]] T* row) {
    const int u = int(i) % int(layout.width), v = int(i) / int(layout.width);
    T* at = planes.origin + tile.item * planes.image + v * layout.row + u;
    if constexpr (kPass == 1) method.template first_pass<Single<T>>(at, u, v);
    if constexpr (kPass == 2) method.template second_pass<Single<T>>(at);
    if constexpr (kPass == 3) {
      const Xyz<T> n = method.template normal<Single<T>>(at, u, v);
      row[0] = n.x, row[1] = n.y, row[2] = n.z;
    }
  };
  if constexpr (kPass == 3) {
    gpu::write_tile<3>(tile, pixels, output, visit);
  } else {
    for (int i = threadIdx.x; i < tile.count; i += gpu::kTileThreads) visit(tile.first + i, output);
  }
}

template <class Method, class Raw, class T>
__global__ void fill_first_plane(Depths<Raw, T> depths, Planes<T> planes) {
  const int64_t i = gpu::thread_index();
  if (i >= depths.batch * depths.height * depths.width) return;
  const int line = int(i) / int(depths.width), u = int(i) % int(depths.width);
  const int b = line / int(depths.height), v = line % int(depths.height);
  const T raw = depths.values[i];
  planes.origin[b * planes.image + v * planes.layout.row + u] =
      Method::first_plane(raw, depths.metres(raw), depths.scale);
}

template <class Method, class Raw, class T>
void run_groups(Call& call, const Depths<Raw, T>& depths, const NormalsMethod& options, T* output) {
  const int64_t margin = Method::margin(options.window), pixels = depths.height * depths.width;
  const int64_t row = depths.width + 2 * margin, image = row * (depths.height + 2 * margin);
  const int64_t image_bytes = Method::kPlanes * image * sizeof(T);
  const int64_t group = clamp<int64_t>(kGroupBytes / image_bytes, 1, depths.batch);
  T* memory = call.workspace<T>(Method::kPlanes * group * image);
  gpu::fill_bytes(call, memory, 0xff, group * image_bytes);  // NaN, for the margins
  for (int64_t first = 0; first < depths.batch; first += group) {
    Depths<Raw, T> part = depths;
    part.values += first * pixels;
    part.batch = lesser(group, depths.batch - first);
    const Planes<T> planes{memory + margin * row + margin,
                           image,
                           {row, group * image, depths.height, depths.width, options.window, {}},
                           {depths.intrinsics[first], depths.intrinsics.stride},
                           T(options.max_jump)};
    gpu::launch(call, fill_first_plane<Method, Raw, T>, gpu::cover(part.batch * pixels), part,
                planes);
    for (const auto pass :
         {run_pass<Method, 1, T>, run_pass<Method, 2, T>, run_pass<Method, 3, T>}) {
      gpu::launch(call, pass, gpu::tiles(part.batch, pixels), planes, output + 3 * first * pixels);
    }
  }
}

}  // namespace

template <class Raw, class T>
void write_depth_normals(Call& call, const Depths<Raw, T>& depths, const NormalsMethod& options,
                         T* output) {
  if (options.zephyr) return run_groups<ZephyrMethod<T>>(call, depths, options, output);
  if constexpr (std::is_same_v<T, float>) {
    if (options.window / 2 == tiled::kReach)
      return tiled::run(call, depths, float(options.max_jump), output);
  }
  run_groups<SurfaceMethod<T>>(call, depths, options, output);
}

#define INSTANTIATE(Raw, T) \
  template void write_depth_normals(Call&, const Depths<Raw, T>&, const NormalsMethod&, T*);
PYROBUST_FOR_EACH_DEPTH_TYPE(INSTANTIATE)

}  // namespace pyrobust::points::on_cuda
