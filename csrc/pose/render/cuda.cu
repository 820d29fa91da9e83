// A thread takes a face under a few poses, and draws it if its box is small, as most are. Its warp
// helps with a middling one. A large one is cut into pieces of 32 tiles, which a second kernel
// spreads over the device.
#include "core/gpu/launch.h"
#include "pose/render/maths.h"

namespace pyrobust::pose::on_cuda {
namespace {

using gpu::kFullWarp;
using gpu::kWarp;

constexpr int kThreads = 256;
constexpr int kPosesPerThread = 4;
constexpr int kMostForThread = 16, kMostForWarp = 512;  // pixels in a box
constexpr int kTilesInPiece = kWarp;
constexpr int64_t kMostPieces = 1 << 19, kMostKeys = 1 << 24;

struct Piece {
  int32_t face, pose, first_tile;
};

// Some poses that are drawn together. Pose and pixel indices count from its first.
struct Round {
  int64_t first_pose;
  int pose_count;
  View* views;
  unsigned long long* piece_count;  // goes on counting when `pieces` is full
  Piece* pieces;
  int64_t capacity;
  unsigned long long* keys;  // null if the results are drawn in directly
};

// Draws one face under one pose.
struct Brush {
  ScreenFace<float> face;
  Box box;
  int32_t id, pose;

  __device__ static Brush of(const RenderJob& job, const Round& round, const Triangle<float>& model,
                             int32_t id, int32_t pose) {
    const Triangle<float> t = moved(round.views[pose].to_screen, model);
    const auto box = [&](const Xyz<float>& p) {
      return box_of<Single<float>>(p, job.height, job.width);
    };
    return {ScreenFace<float>::of(t), box(t.a).joined(box(t.b)).joined(box(t.c)), id, pose};
  }

  // The brush of another lane, which has the same pose.
  __device__ Brush of_lane(int lane) const {
    const auto get = [=](auto value) { return __shfl_sync(kFullWarp, value, lane); };
    const auto corner = [=](const Xyz<float>& p) {
      return Xyz<float>{get(p.x), get(p.y), get(p.z)};
    };
    const Triangle<float>& t = face.corners;
    return {ScreenFace<float>::of({corner(t.a), corner(t.b), corner(t.c)}),
            {get(box.left), get(box.top), get(box.right), get(box.bottom)},
            get(id),
            pose};
  }

  __device__ int pixels() const { return box.width() * box.height(); }
  __device__ int tiles_across() const { return (box.width() + kTileSide - 1) / kTileSide; }
  __device__ int tiles() const {
    return tiles_across() * ((box.height() + kTileSide - 1) / kTileSide);
  }

  __device__ void draw(const RenderJob& job, const Round& round, int u, int v) const {
    const float z = face.depth_at(float(u), float(v), job.near);
    if (!(z < kInfinity<float>)) return;
    const int64_t at = pose * job.pixels() + (v * job.width + u);
    if (round.keys) {
      atomicMin(round.keys + at, static_cast<unsigned long long>(Key::of(z, id).bits));
      return;
    }
    // Depth starts as zeros, which is also how it ends where nothing is drawn.
    const int64_t result = round.first_pose * job.pixels() + at;
    unsigned* depth = static_cast<unsigned*>(job.out.depth.address) + result;
    const unsigned bits = __float_as_uint(z), before = atomicCAS(depth, 0u, bits);
    if (before > bits) atomicMin(depth, bits);
    if (before == 0 && job.out.mask) job.out.mask[result] = true;
  }

  // By a whole warp: each lane tries a tile, and then all draw those that the face may touch.
  __device__ void draw_piece(const RenderJob& job, const Round& round, int first_tile) const {
    const int lane = threadIdx.x % kWarp, tile = first_tile + lane;
    const int left = box.left + tile % tiles_across() * kTileSide;
    const int top = box.top + tile / tiles_across() * kTileSide;
    const bool touched =
        top < box.bottom && !Culler(face.corners, box).misses(left, top, kTileSide, kTileSide);
    for (unsigned rest = __ballot_sync(kFullWarp, touched); rest; rest &= rest - 1) {
      const int owner = __ffs(rest) - 1;
      const int u = __shfl_sync(kFullWarp, left, owner) + lane % kTileSide;
      const int v = __shfl_sync(kFullWarp, top, owner) + lane / kTileSide;
#pragma unroll
      for (int down = 0; down < kTileSide; down += kWarp / kTileSide) {
        if (u < box.right && v + down < box.bottom) draw(job, round, u, v + down);
      }
    }
  }

  // By a whole warp. Pieces that find no room in the list are drawn at once.
  __device__ void hand_on(const RenderJob& job, const Round& round) const {
    const int lane = threadIdx.x % kWarp, count = (tiles() + kTilesInPiece - 1) / kTilesInPiece;
    unsigned long long start = 0;
    if (lane == 0) start = atomicAdd(round.piece_count, static_cast<unsigned long long>(count));
    start = __shfl_sync(kFullWarp, start, 0);
    const int listed = int(clamp<int64_t>(round.capacity - int64_t(start), 0, count));
    for (int i = lane; i < listed; i += kWarp)
      round.pieces[start + i] = {id, pose, i * kTilesInPiece};
#pragma unroll 1
    for (int i = listed; i < count; ++i) draw_piece(job, round, i * kTilesInPiece);
  }

  // Every `step`th pixel of the box, from its `first`.
  __device__ void draw_box(const RenderJob& job, const Round& round, int first, int step) const {
    // The box is small enough for floats to divide exactly, which integers do slowly.
    const float inverse = 1.0f / float(box.width());
#pragma unroll 1
    for (int i = first; i < pixels(); i += step) {
      const int row = int((float(i) + 0.5f) * inverse);
      draw(job, round, box.left + i - row * box.width(), box.top + row);
    }
  }
};

__global__ void prepare(RenderJob job, Round round) {
  const int64_t pose = gpu::thread_index();
  if (pose == 0) *round.piece_count = 0;
  if (pose < round.pose_count) round.views[pose] = View::of(job, round.first_pose + pose);
}

// Neighbouring blocks draw the same poses, whose pixels then stay in the cache.
__global__ void draw_faces(RenderJob job, Round round, unsigned blocks_per_mesh) {
  const int32_t id = blockIdx.x % blocks_per_mesh * kThreads + threadIdx.x;
  const int first = blockIdx.x / blocks_per_mesh * kPosesPerThread;
  const bool exists = id < job.mesh.faces.count;
  const Triangle<float> model = job.mesh.triangle(exists ? id : 0);
#pragma unroll 1
  for (int pose = first; pose < lesser(first + kPosesPerThread, round.pose_count); ++pose) {
    const Brush brush = Brush::of(job, round, model, id, pose);
    const bool small = brush.pixels() <= kMostForThread;
    if (exists && small) brush.draw_box(job, round, 0, 1);
    const bool needs_help = exists && !small && !is_out_of_sight(brush.face, brush.box, job.near);
    for (unsigned rest = __ballot_sync(kFullWarp, needs_help); rest; rest &= rest - 1) {
      const Brush shared = brush.of_lane(__ffs(rest) - 1);
      if (shared.pixels() <= kMostForWarp) {
        shared.draw_box(job, round, threadIdx.x % kWarp, kWarp);
      } else {
        shared.hand_on(job, round);
      }
    }
  }
}

__global__ void draw_pieces(RenderJob job, Round round) {
  const int count = int(lesser<int64_t>(*round.piece_count, round.capacity));
  for (int i = int(gpu::thread_index() / kWarp); i < count; i += gridDim.x * (kThreads / kWarp)) {
    const Piece piece = round.pieces[i];
    Brush::of(job, round, job.mesh.triangle(piece.face), piece.face, piece.pose)
        .draw_piece(job, round, piece.first_tile);
  }
}

// A round has few enough keys for 32-bit indices.
__global__ void write_results(RenderJob job, Round round) {
  const unsigned i = blockIdx.x * kThreads + threadIdx.x, pixels = unsigned(job.pixels());
  if (i >= round.pose_count * pixels) return;
  const Key key{round.keys[i]};
  const Rendering& out = job.out;
  const int64_t at = round.first_pose * pixels + i;
  out.depth.set(at, key.depth());
  if (out.mask) out.mask[at] = key.is_hit();
  if (out.faces) out.faces[at] = key.is_hit() ? key.face() : -1;
  if (!out.needs_shading()) return;
  if (key.is_hit()) {
    const unsigned pixel = i % pixels, width = job.width;
    return shade(job, round.views[i / pixels], key.face(), pixel % width, pixel / width, at);
  }
  if (out.xyz.address) out.xyz.set_row(at, {0, 0, 0});
  if (out.normals.address) out.normals.set_row(at, {0, 0, 0});
  if (out.colors) out.colors[3 * at] = out.colors[3 * at + 1] = out.colors[3 * at + 2] = 0;
}

// The first round, in one workspace. Later ones use it again.
Round allocate(Call& call, const RenderJob& job, bool direct) {
  const int64_t faces = job.mesh.faces.count;
  const int64_t most_keys = lesser(kMostKeys, call.max_bytes / 16);
  const int64_t fitting = lesser(direct ? kMostKeys : most_keys / job.pixels(),
                                 (int64_t{1} << 36) / greater<int64_t>(faces, 1));
  const int64_t poses = clamp<int64_t>(fitting, 1, job.pose_count);
  // Enough for faces whose boxes cover each image many times over.
  const int64_t capacity = lesser(kMostPieces, poses * divide_up(job.pixels(), 32));
  const int64_t keys = direct ? 0 : poses * job.pixels();
  const int64_t view_words = poses * sizeof(View) / 8;
  auto* words = call.workspace<unsigned long long>(keys + view_words + 1 +
                                                   divide_up(capacity * sizeof(Piece), 8));
  unsigned long long* count = words + keys + view_words;
  return {0,
          int(poses),
          reinterpret_cast<View*>(words + keys),
          count,
          reinterpret_cast<Piece*>(count + 1),
          capacity,
          direct ? nullptr : words};
}

}  // namespace

void run(Call& call, const RenderJob& job) {
  const Rendering& out = job.out;
  // Depth and mask alone need no keys, and each of their pixels is then written once.
  const bool direct = !out.depth.wide && !out.faces && !out.needs_shading();
  if (direct) {
    gpu::fill_bytes(call, out.depth.address, 0, job.pose_count * job.pixels() * sizeof(float));
    if (out.mask) gpu::fill_bytes(call, out.mask, 0, job.pose_count * job.pixels());
  }
  const int64_t blocks_per_mesh = divide_up(job.mesh.faces.count, kThreads);
  for (Round round = allocate(call, job, direct); round.first_pose < job.pose_count;
       round.first_pose += round.pose_count) {
    round.pose_count = int(lesser<int64_t>(round.pose_count, job.pose_count - round.first_pose));
    const int64_t pixels = round.pose_count * job.pixels();
    if (!direct) gpu::fill_bytes(call, round.keys, 0xff, pixels * sizeof(Key));
    gpu::launch(call, prepare, gpu::cover(round.pose_count), job, round);
    gpu::launch(call, draw_faces,
                {blocks_per_mesh * divide_up(round.pose_count, kPosesPerThread), kThreads}, job,
                round, unsigned(blocks_per_mesh));
    gpu::launch(call, draw_pieces, {lesser<int64_t>(divide_up(pixels, 2048), 1024), kThreads}, job,
                round);
    if (!direct) gpu::launch(call, write_results, gpu::cover(pixels, kThreads), job, round);
  }
}

}  // namespace pyrobust::pose::on_cuda
