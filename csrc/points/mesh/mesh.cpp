#include "points/mesh/mesh.h"

namespace pyrobust::points {
namespace {

constexpr int64_t kLongestTextureSide = 1 << 16;

Faces checked_faces(Call& call, const Array& array, int64_t vertex_count) {
  call.expect(array, "mesh.faces", "F 3");
  if (array.dim(0) > 1 << 30) {
    throw ValueError("mesh.faces must have at most 2^30 rows, got ", describe(array.shape));
  }
  const Faces faces{array.data<int64_t>(), int32_t(array.dim(0)), int32_t(vertex_count)};
  if (faces.count == 0 || !(call.may_inspect(array) || vertex_count == 0)) return faces;
  const BadRows bad = PYROBUST_DISPATCH(call, find_bad_faces(call, faces));
  if (bad.count == 0) return faces;
  const auto row = call.fetch(reinterpret_cast<const Xyz<int64_t>*>(faces.indices) + bad.first);
  const bool one_past = greater(row.x, greater(row.y, row.z)) == vertex_count && vertex_count > 0;
  throw IndexError("mesh.faces has ", bad.count, bad.count == 1 ? " row" : " rows",
                   " with an index out of range for ", vertex_count, " points, first at row ",
                   bad.first, ": (", row.x, ", ", row.y, ", ", row.z, ")",
                   one_past ? ". Do they count from 1?" : "");
}

Texture checked_texture(Call& call, const Array& texture) {
  call.expect(texture, "mesh.texture", "H W 3");
  if (texture.count() == 0 || greater(texture.dim(0), texture.dim(1)) > kLongestTextureSide) {
    throw ShapeError("mesh.texture must have sides from 1 to ", kLongestTextureSide, ", got ",
                     describe(texture.shape));
  }
  return {texture.data<uint8_t>(), int(texture.dim(0)), int(texture.dim(1))};
}

}  // namespace

template <class T>
Mesh<T> checked_mesh(Call& call, const MeshArguments& arguments, T limit) {
  const auto& [points, faces, normals, colors, uv, texture] = arguments;
  Mesh<T> mesh{};
  mesh.points = checked_clouds<T>(call, points, {}, {"mesh.points", "", "N 3"}, limit).points;
  mesh.faces = checked_faces(call, faces, points.dim(0));
  if (normals) {
    call.expect(*normals, "mesh.normals", "N 3");
    mesh.normals = normals->template data<T>();
  }
  if (colors) {
    call.expect(*colors, "mesh.colors", "N 3");
    mesh.colors = colors->template data<uint8_t>();
  }
  if (texture) {
    if (!uv) throw ValueError("mesh has a texture, but no uv to say where it lies");
    call.expect(*uv, "mesh.uv", "F 3 2|N 2");
    mesh.uv = uv->template data<float>();
    mesh.uv_by_corner = uv->ndim() == 3;
    mesh.texture = checked_texture(call, *texture);
  }
  return mesh;
}

template Mesh<float> checked_mesh(Call&, const MeshArguments&, float);
template Mesh<double> checked_mesh(Call&, const MeshArguments&, double);

}  // namespace pyrobust::points
