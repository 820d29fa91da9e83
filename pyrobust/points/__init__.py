"""Point-cloud ops, on the CPU and on CUDA."""

from pyrobust.points._depth_normals import depth_normals
from pyrobust.points._estimate_normals import estimate_normals
from pyrobust.points._farthest_point_sample import farthest_point_sample
from pyrobust.points._fill_depth import fill_depth
from pyrobust.points._from_depth import from_depth
from pyrobust.points._gather import gather
from pyrobust.points._icp import Registration, icp
from pyrobust.points._index import Index
from pyrobust.points._knn import Neighbours, ball_query, knn
from pyrobust.points._mesh import Mesh
from pyrobust.points._project import project
from pyrobust.points._sample import sample
from pyrobust.points._sample_depth import DepthSample, sample_depth
from pyrobust.points._sample_surface import SurfaceSample, sample_surface
from pyrobust.points._smooth_depth import smooth_depth
from pyrobust.points._statistical_inliers import statistical_inliers
from pyrobust.points._transform import transform
from pyrobust.points._voxel_downsample import Voxels, voxel_downsample

__all__ = [
    "DepthSample",
    "Index",
    "Mesh",
    "Neighbours",
    "Registration",
    "SurfaceSample",
    "Voxels",
    "ball_query",
    "depth_normals",
    "estimate_normals",
    "farthest_point_sample",
    "fill_depth",
    "from_depth",
    "gather",
    "icp",
    "knn",
    "project",
    "sample",
    "sample_depth",
    "sample_surface",
    "smooth_depth",
    "statistical_inliers",
    "transform",
    "voxel_downsample",
]
