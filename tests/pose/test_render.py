import dataclasses
import functools

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal

from pyrobust import ShapeError, image, io, points, pose
from pyrobust.points import Mesh
from tests.points.common import rays
from tests.points.meshes import ball, card, mixed, soup, weights_of
from tests.pose.scenes import EVERYTHING, SCENES, SIZE, K, at, cast


@functools.lru_cache(None)
def expected_of(name):
    """Depth, faces, and the pixels that lie clear of every edge."""
    mesh, T = SCENES[name]
    (depth, faces), (_, shrunk) = (cast(mesh, T, K, SIZE, margin=m) for m in (1e-4, -1e-4))
    return depth, faces, faces == shrunk


@pytest.mark.parametrize("name", SCENES)
def test_matches_a_ray_caster(instruction_set, name):
    mesh, T = SCENES[name]
    depth, faces, clear = expected_of(name)
    assert clear.mean() > 0.99 and (faces >= 0).sum() > 200
    drawn = pose.render(mesh, T, K, SIZE, outputs=("mask", "faces", "xyz"))
    assert_array_equal(drawn.faces[clear], faces[clear])
    assert_allclose(drawn.depth[clear], depth[clear], rtol=2e-4)
    assert_array_equal(drawn.mask, drawn.depth > 0)
    seen = (rays(*SIZE, K) * drawn.depth[..., None] - T[:3, 3]) @ T[:3, :3]
    assert_allclose(drawn.xyz[drawn.mask], seen[drawn.mask], atol=2e-5 * np.abs(mesh.points).max())
    assert not drawn.xyz[~drawn.mask].any() and (drawn.faces[~drawn.mask] == -1).all()


@pytest.mark.parametrize("count", [30, 3000, 30000])
def test_no_ray_leaves_a_closed_surface(count):
    mesh = ball(count, seed=count)
    poses = np.stack([at(0.1, 0, z, (z, 1, count)) for z in (-0.3, 0, 0.3)])
    wide = [[150, 0, 200], [0, 150, 150], [0, 0, 1]]
    assert pose.render(mesh, poses, wide, (300, 400), outputs="mask").mask.all()


@pytest.mark.parametrize("step", [0.25, 1, 3, 20])
def test_no_pixel_falls_through_edges_and_corners_that_it_lies_on(instruction_set, step):
    side = int(80 / step) + 1
    v, u = np.mgrid[:side, :side] * step - 20
    z = np.random.default_rng(0).uniform(1, 1.001, u.shape)
    vertices = np.stack([u, v, np.ones_like(z)], -1) @ np.linalg.inv(K).T * z[..., None]
    first = np.arange(side * side).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    faces = np.vstack([first + np.array([0, 1, side]), first + np.array([1, side, side + 1])])
    depth = pose.render((vertices.reshape(-1, 3), faces), np.eye(4), K, (45, 58)).depth
    assert depth.min() > 0.9999 and depth.max() < 1.0011


def test_the_near_plane_cuts_through_faces():
    mesh, T = ball(40, 0.5), at(0, 0, 1)
    depth, _ = cast(mesh, T, K, SIZE, near=0.7)
    assert (depth > 1).sum() > 100 and ((depth > 0) & (depth < 0.8)).sum() > 100
    assert_allclose(pose.render(mesh, T, K, SIZE, near=0.7).depth, depth, rtol=1e-5)
    assert not pose.render(mesh, at(0, 0, -1), K, SIZE).depth.any()


@pytest.mark.parametrize("side", [1e3, 1e6, 1e12])
def test_a_huge_wall_has_its_depth_everywhere(side):
    drawn = pose.render(card(side, side), at(z=2), K, SIZE, outputs="normals")
    assert (drawn.depth == 2).all() and (drawn.normals == [0, 0, -1]).all()


def test_faces_without_area_draw_nothing():
    centred = [[50, 0, 20], [0, 50, 20], [0, 0, 1]]
    point, line = [[0, 0, 1]] * 3, [[0, 0, 1], [0.2, 0.2, 1], [0.1, 0.1, 1]]
    edge_on = [[0, 0, 1], [0, 0.3, 1], [0, 0, 2]]
    mesh = soup([point, line, [line[0], line[1], line[1]], edge_on])
    assert not pose.render(mesh, np.eye(4), centred, SIZE).depth.any()


def test_a_tiny_face_is_drawn_only_if_a_pixels_centre_is_in_it():
    speck = np.array([[-1, -1, 0], [1, -1, 0], [0, 1, 0]]) * 1e-5
    centres = np.array([[7, 9, 1], [8.5, 9, 1]]) @ np.linalg.inv(K).T
    depth = pose.render(soup(centres[:, None] + speck), np.eye(4), K, SIZE).depth
    assert np.argwhere(depth).tolist() == [[9, 7]]


def test_of_faces_at_one_depth_the_first_wins():
    mesh = Mesh(card(9, 9).points, np.tile([[0, 1, 2], [0, 2, 3]], (6000, 1)))
    assert set(pose.render(mesh, at(z=1), K, (9, 40), outputs="faces").faces.ravel()) == {0, 1}


def test_vertex_values_are_interpolated_in_space():
    mesh = dataclasses.replace(ball(14, 0.5), texture=None)
    T = at(0, 0, 0.9, (1, 0, 1))
    drawn = pose.render(mesh, T, K, SIZE, outputs=EVERYTHING)
    faces = drawn.faces[drawn.mask]
    weights = weights_of(mesh, faces, drawn.xyz[drawn.mask])
    corners = mesh.faces[faces]
    assert_allclose(drawn.colors[drawn.mask], mixed(mesh.colors[corners], weights), atol=0.51)
    normals = mixed(mesh.normals[corners], weights) @ T[:3, :3].T
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    assert_allclose(drawn.normals[drawn.mask], normals, atol=1e-4)
    assert not drawn.colors[~drawn.mask].any() and not drawn.normals[~drawn.mask].any()


@pytest.mark.parametrize("normals", [None, np.zeros((4, 3)), np.full((4, 3), np.nan)])
@pytest.mark.parametrize("angle", [0.5, 2.8])
def test_without_normals_a_face_shows_its_own_like_depth_normals(normals, angle):
    drawn = pose.render(
        card(normals=normals), at(z=2, turn=(angle, 0, 0)), K, SIZE, outputs="normals"
    )
    assert_allclose(drawn.normals[20, 30], points.depth_normals(drawn.depth, K)[20, 30], atol=1e-3)


@pytest.mark.parametrize("by_corner", [False, True])
def test_a_texture_stands_upright_and_is_bilinear(by_corner):
    texture = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)
    uv = np.array([[0, 1], [1, 1], [1, 0], [0, 0.0]])
    uv = uv[card().faces] if by_corner else uv
    mesh = card(8, 6, uv=uv, texture=texture, colors=np.full((4, 3), 192, np.uint8))

    def drawn(mesh, zoom):
        K = [[zoom, 0, 4 * zoom - 0.5], [0, zoom, 3 * zoom - 0.5], [0, 0, 1]]
        return pose.render(mesh, at(z=1), K, (6 * zoom, 8 * zoom), outputs="colors").colors

    assert_array_equal(drawn(mesh, 1), texture)
    assert_allclose(drawn(mesh, 4), image.resize(texture, (24, 32)).images.astype(int), atol=1)
    repeated = dataclasses.replace(mesh, uv=uv * 2 - 1)
    assert_array_equal(drawn(repeated, 2), np.tile(texture, (2, 2, 1)))
    assert (drawn(dataclasses.replace(mesh, uv=uv * np.nan), 1) == 192).all()


def test_a_texture_follows_perspective():
    ramp = np.repeat(np.arange(256, dtype=np.uint8)[None, :, None], 3, axis=2)
    mesh = card(uv=np.array([[0, 1], [1, 1], [1, 0], [0, 0.0]]), texture=ramp)
    drawn = pose.render(mesh, at(z=1.5, turn=(0, 1.1, 0)), K, SIZE, outputs=EVERYTHING)
    expected = np.clip((drawn.xyz[drawn.mask, 0] + 1) * 128 - 0.5, 0, 255)
    assert_allclose(drawn.colors[drawn.mask, 0], expected, atol=0.51)


def test_each_pose_may_have_its_own_crop():
    mesh, T = SCENES["faces of a few pixels"]
    whole = pose.render(mesh, T, K, SIZE).depth
    corners = [(0, 0), (20, 9), (41, 25)]
    Ks = [K - [[0, 0, x], [0, 0, y], [0, 0, 0]] for x, y in corners]
    crops = pose.render(mesh, [T[:3]] * 3, Ks, (20, 20)).depth
    for crop, (x, y) in zip(crops, corners):
        assert_allclose(crop, whole[y : y + 20, x : x + 20], atol=1e-5)


def test_threads_that_share_one_pose_give_the_same_bits():
    mesh, T, before = ball(9000, 0.3), at(z=1), torch.get_num_threads()
    expected = pose.render(mesh, np.stack([T, T]), K, (90, 122), outputs=EVERYTHING)
    torch.set_num_threads(4)
    try:
        drawn = pose.render(mesh, T, K, (90, 122), outputs=EVERYTHING)
    finally:
        torch.set_num_threads(before)
    for name, values in vars(drawn).items():
        assert_array_equal(values, getattr(expected, name)[1])


def test_containers_and_dtypes():
    mesh, poses = ball(20, 0.2), at(z=1)[None]
    plain = pose.render(mesh, poses, K, SIZE)
    assert plain.depth.dtype == np.float32 and plain.depth.shape == (1, *SIZE)
    assert [name for name, value in vars(plain).items() if value is not None] == ["depth"]
    for arguments in (mesh.to("cpu"), poses), (mesh, torch.from_numpy(poses)):
        assert torch.equal(pose.render(*arguments, K, SIZE).depth, torch.from_numpy(plain.depth))
    wide = pose.render(ball(20, 0.2, dtype=float), poses, K, SIZE, outputs=EVERYTHING)
    assert wide.depth.dtype == wide.xyz.dtype == wide.normals.dtype == np.float64
    assert_array_equal(wide.depth, plain.depth)


def test_nothing_to_draw():
    assert pose.render(card(), np.empty((0, 4, 4)), K, SIZE).depth.shape == (0, *SIZE)
    for count in 0, 4:
        mesh = Mesh(card().points[:count], np.empty((0, 3), int))
        assert (pose.render(mesh, at(z=1), K, SIZE, outputs="faces").faces == -1).all()


@pytest.mark.parametrize("index", [-1, 4, 2**32 + 1, -(2**63)])
@pytest.mark.parametrize("check_finite", [True, False])
def test_a_bad_face_index_raises(index, check_finite):
    mesh = Mesh(card().points, np.array([[0, 1, 2], [0, index, 3]]))
    with pytest.raises(IndexError, match=rf"for 4 points, first at row 1: \(0, {index}, 3\)"):
        pose.render(mesh, at(z=1), K, SIZE, check_finite=check_finite)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"mesh": card().points}, TypeError, "mesh must have points and faces, got ndarray"),
        ({"mesh": io.PointCloud(card().points)}, ValueError, "mesh has no faces"),
        ({"mesh": (card().points, card().faces + 1)}, IndexError, "Do they count from 1"),
        ({"mesh": (card().points, [[0, 1, 2, 3]])}, ShapeError, r"mesh.faces .* got \(1, 4\)"),
        ({"mesh": (card().points, [[0.0, 1, 2]])}, TypeError, "mesh.faces must have dtype integer"),
        ({"mesh": card(z=np.nan)}, ValueError, "mesh.points has 4 rows with a non-finite"),
        ({"mesh": card(1e20)}, ValueError, "a coordinate beyond 1e.12"),
        ({"outputs": ["rgb"]}, ValueError, "outputs must be among .* got 'rgb'"),
        ({"outputs": "colors"}, ValueError, "neither colors nor a texture"),
        ({"mesh": card(texture=ball(9).texture), "outputs": "colors"}, ValueError, "but no uv"),
        ({"poses": at(z=1).T}, ValueError, "Transpose it"),
        ({"poses": [at()] * 3, "K": [K] * 2}, ShapeError, "with P = 3 as in poses"),
        ({"size": (0, 5)}, ValueError, r"from 1 to 16384, got \(0, 5\)"),
        ({"size": 128}, TypeError, r"size must be \(height, width\)"),
        ({"near": 0}, ValueError, "near must be from"),
    ],
)
def test_errors_name_the_cause(change, error, message):
    with pytest.raises(error, match=f"render: .*{message}"):
        pose.render(**{"mesh": card(), "poses": at(z=1), "K": K, "size": SIZE} | change)
