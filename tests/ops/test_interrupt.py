"""Ctrl-C ends a long op."""

import signal
import threading

import numpy as np
import pytest
import torch

from pyrobust import points

CLOUD = np.random.default_rng(0).random((2, 20_000, 3), np.float32)


def press_ctrl_c_soon():
    threading.Timer(0.05, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.timeout(60, method="thread")
def test_an_icp_that_would_take_hours(threads):
    before, starts = torch.get_num_threads(), np.tile(np.eye(4), (2000, 1, 1))
    torch.set_num_threads(threads)
    try:
        press_ctrl_c_soon()
        with pytest.raises(KeyboardInterrupt):
            points.icp(*CLOUD, 0.1, init=starts, max_iterations=1000, tolerance=0)
        assert points.knn(CLOUD[0], CLOUD[0], 1).indices[:, 0].tolist() == list(range(20_000))
    finally:
        torch.set_num_threads(before)


def test_a_handler_of_the_users_own_runs_once_and_the_op_finishes():
    calls = []
    previous = signal.signal(signal.SIGINT, lambda *_: calls.append(1))
    try:
        expected = points.icp(*CLOUD, 0.1, max_iterations=200, tolerance=0)
        press_ctrl_c_soon()
        while not calls:
            result = points.icp(*CLOUD, 0.1, max_iterations=200, tolerance=0)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert calls == [1] and result.fitness == expected.fitness
