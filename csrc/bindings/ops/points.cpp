#include "bindings/ops/op.h"
#include "points/depth_normals/depth_normals.h"
#include "points/farthest_point_sample/farthest_point_sample.h"
#include "points/fill_depth/fill_depth.h"
#include "points/from_depth/from_depth.h"
#include "points/gather/gather.h"
#include "points/pcl_normals/pcl_normals.h"
#include "points/project/project.h"
#include "points/sample/sample.h"
#include "points/sample_depth/sample_depth.h"
#include "points/sample_surface/sample_surface.h"
#include "points/smooth_depth/smooth_depth.h"
#include "points/transform/transform.h"
#include "points/voxel_downsample/voxel_downsample.h"

namespace pyrobust::bindings {
namespace {

const Family family([](pybind11::module_& module) {
  def_op(module, "depth_normals", &points::depth_normals);
  def_op(module, "farthest_point_sample", &points::farthest_point_sample);
  def_op(module, "fill_depth", &points::fill_depth);
  def_op(module, "smooth_depth", &points::smooth_depth);
  def_op(module, "from_depth", &points::from_depth);
  def_op(module, "gather", &points::gather);
  def_op(module, "pcl_normals", &points::pcl_normals);
  def_op(module, "sample", &points::sample);
  def_op(module, "sample_depth", &points::sample_depth);
  def_op(module, "sample_surface", &points::sample_surface);
  def_op(module, "voxel_downsample", &points::voxel_downsample);
  def_op(module, "project", &points::project);
  def_op(module, "transform", &points::transform);
});

}  // namespace
}  // namespace pyrobust::bindings
