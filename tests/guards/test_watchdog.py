import os
import re
import signal
import subprocess
import threading
import time

import pytest

from pyrobust import DataLoader, _heartbeat
from pyrobust.guards import Watchdog
from tests.guards.hangs import deadlock_holding_the_gil, run_forked


def wait_for_reports(dog, count):
    while dog.reports < count:
        time.sleep(0.01)


def test_each_hang_is_reported_once_and_the_process_runs_on(capfd):
    done = threading.Event()

    def bystander():
        done.wait()

    threading.Thread(target=bystander).start()
    with Watchdog(0.1) as dog:
        wait_for_reports(dog, 1)
        time.sleep(0.3)
        assert dog.reports == 1
        dog.beat()
        wait_for_reports(dog, 2)
    done.set()
    report = capfd.readouterr().err
    assert report.count("no progress for 0.1 s on rank 0") == 2
    for text in ("not waiting for data", "in wait_for_reports", "in bystander", "Native frames"):
        assert text in report


def test_beats_keep_it_quiet_and_stopping_leaves_nothing(capfd):
    before = threading.active_count()
    with Watchdog(1) as dog:
        for _ in range(150):
            _heartbeat.beat()
            time.sleep(0.01)
    assert dog.reports == 0 and not capfd.readouterr().err
    assert threading.active_count() <= before and not _heartbeat.listeners


class SlowSample(list):
    def __getitem__(self, index):
        while index == 5 and not self.release.exists():
            time.sleep(0.01)
        return index


@pytest.mark.parametrize("workers", [0, 1])
def test_the_sample_that_a_loader_waits_for_is_named(workers, tmp_path, capfd):
    dataset = SlowSample(range(8))
    dataset.release = tmp_path / "release"
    batches = iter(DataLoader(dataset, batch_size=4, num_workers=workers))
    next(batches)
    with Watchdog(1) as dog:
        threading.Thread(target=lambda: (wait_for_reports(dog, 1), dataset.release.touch())).start()
        assert next(batches).tolist() == [4, 5, 6, 7]
    assert re.search("It is waiting for data: .*sample 5", capfd.readouterr().err)


def test_a_hang_that_keeps_the_gil_while_a_sample_loads(tmp_path):
    def hang():
        os.environ["RANK"] = "3"
        with Watchdog(0.5, kill=True):
            _heartbeat.waiting_for(lambda: "sample 37")
            deadlock_holding_the_gil()

    status, report = run_forked(hang, tmp_path)
    assert status == 124 and "It is waiting for data" in report
    for text in ("rank 3", "in deadlock_holding_the_gil", "pthread_mutex_lock"):
        assert text in report
    assert "which holds the GIL" in report


def test_the_thread_that_keeps_the_gil_is_found(tmp_path):
    def hang():
        with Watchdog(0.5, kill=True):
            threading.Thread(target=deadlock_holding_the_gil).start()
            time.sleep(100)

    status, report = run_forked(hang, tmp_path)
    assert status == 124 and "pthread_mutex_lock" in report.split("another thread")[1]


def test_a_forked_child_is_not_watched(tmp_path):
    with Watchdog(0.2) as dog:
        assert run_forked(lambda: (time.sleep(0.5), dog.beat(), dog.stop()), tmp_path) == (0, "")


def test_time_spent_suspended_is_not_a_hang(tmp_path):
    def suspend():
        waker = subprocess.Popen(f"while sleep 1.5; do kill -CONT {os.getpid()}; done", shell=True)
        with Watchdog(1, kill=True):
            os.kill(os.getpid(), signal.SIGSTOP)
            time.sleep(0.1)
        waker.kill()

    assert run_forked(suspend, tmp_path) == (0, "")


@pytest.mark.parametrize("seconds", [0, -1, float("nan"), float("inf")])
def test_a_bad_time(seconds):
    with pytest.raises(ValueError, match="seconds must be positive"):
        Watchdog(seconds)
