"""Real models, against LM-O's annotations and Open3D."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

from pyrobust import image, io, points, pose
from tests.points.common import lmo_frame, rays
from tests.pose.scenes import EVERYTHING, at


def annotations(data_dir, obj_id):
    """The poses of an object in LM-O's scene, and what scene_gt_info.json says of each."""
    scene = data_dir / "bop/lmo/test/000002"
    truths, infos = (json.loads((scene / f"scene_gt{s}.json").read_text()) for s in ("", "_info"))
    found = [
        (
            np.column_stack(
                [np.reshape(gt["cam_R_m2c"], (3, 3)), np.divide(gt["cam_t_m2c"], 1000)]
            ),
            info,
        )
        for frame in truths
        for gt, info in zip(truths[frame], infos[frame])
        if gt["obj_id"] == obj_id
    ]
    return np.stack([T for T, _ in found]), [info for _, info in found]


def model(data_dir, obj_id):
    return io.read_points(data_dir / f"bop/lmo/models/obj_{obj_id:06d}.ply", scale=0.001)


@pytest.mark.parametrize("obj_id", [1, 5])
def test_masks_match_the_annotations(data_dir, obj_id):
    poses, infos = annotations(data_dir, obj_id)
    # BOP counts beyond the frame too, and has pixel centres at i + 0.5.
    boxes = np.array([info["bbox_obj"] for info in infos])
    seen = boxes[:, 2] > 0
    Ks = np.tile(lmo_frame(data_dir)[2], (len(poses), 1, 1))
    Ks[:, :2, 2] -= boxes[:, :2] - 10 + 0.5
    masks = pose.render(model(data_dir, obj_id), poses, Ks, (220, 220), outputs="mask").mask[seen]
    assert len(masks) > 150
    counts = np.array([info["px_count_all"] for info in infos])[seen]
    assert_allclose(masks.sum((1, 2)), counts, rtol=0.005)
    expected = np.column_stack([np.full((len(masks), 2), 10), boxes[seen, 2:] + 11])
    assert_allclose(image.mask_boxes(masks), expected, atol=1)


def test_the_can_matches_open3d(data_dir):
    o3d = pytest.importorskip("open3d")
    mesh, K = model(data_dir, 5), lmo_frame(data_dir)[2]
    scene = o3d.t.geometry.RaycastingScene()
    scene.add_triangles(mesh.points, mesh.faces.astype(np.uint32))
    for T in annotations(data_dir, 5)[0][:3]:
        back = np.linalg.inv(T[:, :3])
        directions = rays(480, 640, K) @ back.T
        origins = np.broadcast_to(-back @ T[:, 3], directions.shape)
        hits = scene.cast_rays(np.dstack([origins, directions]).astype(np.float32))
        depth, faces = hits["t_hit"].numpy(), hits["primitive_ids"].numpy()
        drawn = pose.render(
            (mesh.points, mesh.faces), T, K, (480, 640), outputs=("faces", "normals")
        )
        assert (np.isfinite(depth) != (drawn.depth > 0)).sum() <= 2
        same = drawn.faces == faces
        assert same.sum() > 0.998 * np.isfinite(depth).sum() > 3000
        assert_allclose(drawn.depth[same], depth[same], atol=5e-5)
        normals = hits["primitive_normals"].numpy()[same] @ T[:, :3].T
        assert np.abs((drawn.normals[same] * normals).sum(1)).min() > 0.995


def test_the_can_lies_on_the_measured_depth(data_dir):
    _, depth, K = lmo_frame(data_dir)
    T = annotations(data_dir, 5)[0][0]
    drawn = pose.render(model(data_dir, 5), T, K, depth.shape, outputs=EVERYTHING)
    both = image.erode(drawn.mask, 5) & (depth > 0)
    assert np.median(np.abs(drawn.depth - depth / 1000)[both]) < 0.01
    measured = points.depth_normals(depth, K, scale=0.001)
    assert np.nanmedian((drawn.normals * measured).sum(2)[both]) > 0.9


def test_a_textured_model_looks_the_same_from_open3d(tmp_path):
    o3d = pytest.importorskip("open3d")
    Image.fromarray(np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)).save(
        tmp_path / "card.png"
    )
    (tmp_path / "card.mtl").write_text("newmtl paper\nmap_Kd card.png\n")
    (tmp_path / "card.obj").write_text(
        "mtllib card.mtl\nusemtl paper\nv -1 -1 0\nv 1 -1 0\nv 0 1 0\n"
        "vt 0 1\nvt 1 1\nvt 0.5 0\nf 1/1 2/2 3/3\n"
    )
    K = [[40, 0, 20.2], [0, 40, 20.3], [0, 0, 1]]
    ours, theirs = (
        pose.render(mesh, at(z=2), K, (40, 40), outputs="colors").colors
        for mesh in (
            io.read_points(tmp_path / "card.obj"),
            o3d.io.read_triangle_mesh(str(tmp_path / "card.obj")),
        )
    )
    assert ours.any()
    assert_array_equal(ours, theirs)
