import dataclasses
from unittest import mock

import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from pyrobust import pose
from pyrobust.points import Mesh
from tests.cuda_simulator.runners import in_a_graph
from tests.points.meshes import ball, card
from tests.pose.scenes import EVERYTHING, SCENES, SIZE, K, at, needles


def assert_same_on_cuda(on_cuda, mesh, *arguments, **options):
    expected = pose.render(mesh, *arguments, **options)
    assert expected.depth.any()
    for name, values in vars(on_cuda(pose.render, mesh.to("cpu"), *arguments, **options)).items():
        assert_array_equal(values, getattr(expected, name), name)


@pytest.mark.parametrize("name", SCENES)
def test_both_devices_give_the_same_bits(on_cuda, name):
    mesh, T = SCENES[name]
    if mesh.colors is None:
        mesh = dataclasses.replace(mesh, colors=(mesh.points * 900 % 256).astype(np.uint8))
    assert_same_on_cuda(on_cuda, mesh, T, K, SIZE, outputs=EVERYTHING)
    assert_same_on_cuda(on_cuda, mesh, T, K, SIZE, outputs="mask")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_several_poses_and_cameras(on_cuda, dtype):
    poses = np.stack([at(0, 0, z, (z, 1, 0)) for z in (-2, 0, 0.3, 0.5, 1, 3)])
    Ks = np.stack([np.diag([zoom, zoom, 1]) @ K for zoom in np.linspace(0.3, 0.8, 6)])
    for outputs in (), EVERYTHING:
        mesh = ball(150, 0.3, dtype=dtype)
        assert_same_on_cuda(on_cuda, mesh, poses, Ks, (25, 31), outputs=outputs, near=0.1)


def test_more_large_faces_than_can_be_listed(on_cuda):
    assert_same_on_cuda(on_cuda, needles(900), at(z=1.8), K, SIZE, outputs="faces")


def test_poses_on_the_device_bring_the_mesh_there(on_cuda):
    mesh, T = SCENES["large faces"]
    drawn = on_cuda(pose.render, mesh, torch.from_numpy(T), K, SIZE)
    assert isinstance(drawn.depth, torch.Tensor)
    assert_array_equal(drawn.depth, pose.render(mesh, T, K, SIZE).depth)


def test_a_bad_face_raises_or_if_unchecked_is_left_out(on_cuda):
    mesh = Mesh(card().points, np.array([[0, 1, 2], [0, 2, 2**32 + 3], [-1, 2, 3]])).to("cpu")
    with pytest.raises(IndexError, match=r"has 2 rows .* first at row 1"):
        on_cuda(pose.render, mesh, at(z=3), K, SIZE)
    drawn = on_cuda(pose.render, mesh, at(z=3), K, SIZE, outputs="faces", check_finite=False)
    assert drawn.faces.unique().tolist() == [-1, 0]


def test_unchecked_it_never_waits_and_fits_a_graph(on_cuda):
    mesh, T = SCENES["large faces"]
    options = {"outputs": EVERYTHING, "check_finite": False}
    drawn = on_cuda(in_a_graph, pose.render, mesh.to("cpu"), T, K, SIZE, **options)
    assert_array_equal(drawn.colors, pose.render(mesh, T, K, SIZE, **options).colors)


def render_in_little_memory(*arguments):
    with mock.patch("pyrobust._ops.call.MAX_BYTES", 40 * SIZE[0] * SIZE[1]):
        return pose.render(*arguments, K, SIZE, outputs="colors")


def test_poses_are_drawn_in_rounds_that_fit_in_memory(on_cuda):
    mesh, poses = ball(20, 0.3), np.stack([at(z=z) for z in (0.5, 0.7, 1, 1.5, 2)])
    drawn = on_cuda(render_in_little_memory, mesh.to("cpu"), poses)
    expected = pose.render(mesh, poses, K, SIZE, outputs="colors")
    assert_array_equal(drawn.depth, expected.depth)
    assert_array_equal(drawn.colors, expected.colors)


@pytest.mark.parametrize(("outputs", "launches"), [((), 4), (EVERYTHING, 5)])
def test_many_poses_take_few_launches(simulator, outputs, launches):
    arguments = ball(20).to("cpu"), np.stack([at(z=3)] * 24), K, SIZE
    counts = simulator.queued(pose.render, *arguments, outputs=outputs, check_finite=False)
    assert 3 <= len(counts.launches) <= launches and counts.workspaces <= 2, counts
    assert counts.memsets == 1 and not (counts.copies or counts.syncs), counts
