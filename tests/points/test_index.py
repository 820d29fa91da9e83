"""Index, and what holds for all of the ops that search one."""

import dataclasses
import functools
import pickle

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from pyrobust import points
from tests.points.common import random_cloud
from tests.points.hard_clouds import naive_knn, padded_batch


def all_ops(query, cloud, k=5, radius=0.7, **options):
    """Every array that the neighbour ops give."""
    normals = points.estimate_normals(cloud, k + 2, radius=radius, **options)
    records = [
        points.knn(query, cloud, k, **options),
        points.ball_query(query, cloud, radius, k, **options),
        points.icp(query, cloud, radius, max_iterations=1, **options),
        points.icp(query, cloud, radius, max_iterations=1, target_normals=normals, **options),
    ]
    arrays = [getattr(each, field.name) for each in records for field in dataclasses.fields(each)]
    return [*arrays, normals, points.statistical_inliers(cloud, k + 1, **options)]


def assert_all_equal(first, second):
    assert len(first) == len(second)
    for a, b in zip(map(np.asarray, first), map(np.asarray, second)):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        np.testing.assert_array_equal(a, b)


def through_an_index(query, cloud, lengths):
    return all_ops(points.Index(query), points.Index(cloud, lengths=lengths))


def test_gives_the_results_of_its_cloud():
    lengths = [200, 0, 30]
    query, clouds = random_cloud(3, 40, seed=1), padded_batch(lengths, 200)
    expected = all_ops(query, clouds, lengths=lengths)
    assert_all_equal(through_an_index(query, clouds, lengths), expected)


def test_keeps_its_own_points_and_survives_pickling():
    query, cloud = random_cloud(40, seed=1), random_cloud(200)
    expected, index = all_ops(query, cloud), points.Index(cloud)
    cloud[:] = 0
    assert_all_equal(all_ops(query, index), expected)
    assert_all_equal(all_ops(query, pickle.loads(pickle.dumps(index))), expected)
    assert repr(index) == "Index(float32 (200, 3) on cpu)"


def test_the_query_still_sets_container_and_dtype():
    query, cloud = torch.from_numpy(random_cloud(9, dtype=float, seed=1)), random_cloud(50)
    found = points.knn(query, points.Index(cloud), 3)
    assert found.distances.dtype == torch.float64
    assert torch.equal(found.distances, points.knn(query, cloud, 3).distances)


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="Index: points has 2 rows with a non-finite"):
        points.Index(np.full((2, 3), np.nan))
    with pytest.raises(ValueError, match="points is an Index, which has its own lengths"):
        points.estimate_normals(points.Index(random_cloud(1, 5)), lengths=[3])


@pytest.mark.parametrize("op", [points.estimate_normals, points.statistical_inliers])
def test_a_k_that_would_take_hours_is_refused(op):
    with pytest.raises(ValueError, match="k must be at most 10737 for 100000 points, got 999999"):
        op(random_cloud(100_000), 999_999)
    np.testing.assert_array_equal(op(random_cloud(50), 999_999), op(random_cloud(50), 50))


@functools.cache
def large_results(threads):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        return all_ops(random_cloud(3000, seed=1), random_cloud(9000))
    finally:
        torch.set_num_threads(before)


def test_results_depend_on_neither_threads_nor_instruction_set(instruction_set):
    assert_all_equal(large_results.__wrapped__(3), large_results(1))


def test_cuda_searches_a_kept_index(on_cuda):
    query, clouds = (torch.from_numpy(random_cloud(2, n, seed=n)) for n in (9, 30))
    found = on_cuda(through_an_index, query, clouds, [30, 11])
    for a, b in zip(found, all_ops(query, clouds, lengths=[30, 11])):
        torch.testing.assert_close(a, b)


def build_and_search_on_two_streams(cloud):
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(200_000_000)
        index = points.Index(cloud, check_finite=False)
    with torch.cuda.stream(torch.cuda.Stream()):
        found = points.knn(index, index, 4, check_finite=False).indices
        del index
        return found.cpu()


def test_a_search_waits_for_the_stream_that_builds_the_index(on_cuda):
    cloud = torch.from_numpy(random_cloud(500))
    found = on_cuda(build_and_search_on_two_streams, cloud)
    assert torch.equal(found, points.knn(cloud, cloud, 4).indices)


def search_a_kept_index(query, cloud, lengths):
    index = points.Index(cloud, lengths=lengths, check_finite=False)
    return points.knn(query, index, 2)


def test_cuda_waits_once_for_each_argument_that_it_checks(on_cuda):
    clouds, lengths = torch.from_numpy(random_cloud(2, 9)), torch.tensor([9, 4])
    for syncs, op, arguments, options in [
        (1, points.knn, [clouds, clouds, 2], {}),
        (1, search_a_kept_index, [clouds, clouds, lengths], {}),
        (1, points.statistical_inliers, [clouds], {"lengths": [9, 4]}),
        (3, points.estimate_normals, [clouds], {"lengths": lengths, "viewpoint": torch.ones(3)}),
        (3, points.icp, [clouds, clouds, 1], {"target_normals": clouds, "max_iterations": 2}),
        (4, points.icp, [clouds, clouds, 1], {"init": torch.eye(4), "max_iterations": 0}),
    ]:
        on_cuda(op, *arguments, **options)
        assert on_cuda.syncs in (None, syncs), op.__name__


@st.composite
def searches(draw, wild):
    """A query, a cloud, k and a radius. Coordinates come from a few values, so that ties abound."""
    dtype = draw(st.sampled_from([np.float32, np.float64]))
    width = np.finfo(dtype).bits
    value = st.floats(width=width) if wild else st.integers(-999, 999).map(lambda n: n / 7)
    values = np.array(draw(st.lists(value, min_size=1, max_size=12)), dtype)
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    query, cloud = (rng.choice(values, (draw(st.integers(0, 150)), 3)) for _ in range(2))
    radius = st.floats(5e-324, 1e308) if wild else st.floats(0.1, 300)
    return query, cloud, draw(st.integers(1, 40) | st.just(300)), draw(radius)


@settings(max_examples=150)
@given(searches(wild=False))
def test_any_search_equals_the_naive_one(search):
    query, cloud, k, radius = search
    for each in (query, cloud):
        found = points.ball_query(each, cloud, radius, k)
        assert_all_equal((found.distances, found.indices), naive_knn(each, cloud, k, radius))


def assert_in_range(results, cloud):
    for indices in results[1], results[3]:
        assert ((indices >= -1) & (indices < len(cloud))).all()


@settings(max_examples=150)
@given(searches(wild=True))
def test_unchecked_values_are_safe(search):
    assert_in_range(all_ops(*search, check_finite=False), search[1])


@settings(max_examples=12)
@given(searches(wild=True))
def test_unchecked_values_are_safe_on_cuda(on_cuda, search):
    query, cloud, k, radius = search
    tensors = torch.from_numpy(query[:20]), torch.from_numpy(cloud[:40])
    results = on_cuda(all_ops, *tensors, k, radius, check_finite=False)
    assert_in_range(results, cloud[:40])
    assert_all_equal(results[:4], all_ops(*tensors, k, radius, check_finite=False)[:4])
