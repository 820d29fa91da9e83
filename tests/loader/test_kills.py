"""Kills from outside cost nothing, and no process or shared memory is left behind."""

import contextlib
import gc
import os
import random
import signal
import threading
import time

import numpy as np
import pytest
from torch.utils.data import IterableDataset, get_worker_info

from pyrobust import DataLoader, PipelineError, SampleCrashError
from tests.loader import tools
from tests.loader.tools import Numbers, flat, workers_of


class Filled(Numbers):
    def __getitem__(self, index):
        return np.full(20_000, index), index, random.random()


class FilledStream(IterableDataset):
    def __iter__(self):
        for index in range(get_worker_info().id, 2400, 2):
            yield np.full(20_000, index), index, random.random()


@pytest.mark.parametrize(
    ("dataset", "context"),
    [(Filled(2400), "fork"), (Filled(2400), "forkserver"), (FilledStream(), "fork")],
)
def test_kills_at_any_moment_change_nothing(dataset, context):
    def epoch(kill_every):
        loader = DataLoader(dataset, 8, num_workers=2, multiprocessing_context=context, seed=1)
        batches, seen, chance = iter(loader), [], random.Random(0)
        for step, (values, indices, draws) in enumerate(batches, 1):
            assert (values == indices[:, None]).all()
            seen += zip(indices.tolist(), draws.tolist())
            if step % kill_every == 0 and (workers := workers_of(batches)):
                time.sleep(chance.random() * 1e-3)
                number = chance.choice([signal.SIGKILL, signal.SIGTERM, signal.SIGSEGV])
                with contextlib.suppress(ProcessLookupError):
                    os.kill(chance.choice(workers), number)
        assert {failure.outcome for failure in loader.failures} <= {"recovered"}
        return seen, loader.stats().restarts

    (expected, _), (seen, restarts) = epoch(10**6), epoch(20)
    assert seen == expected and sorted(index for index, _ in seen) == list(range(2400))
    assert restarts >= 10


def test_a_kill_in_the_middle_of_a_message():
    """The keys do not fit in the socket, so the worker dies with half of them read."""
    loader = DataLoader(range(400_000), 200_000, num_workers=1, collate_fn=sum)
    batches = iter(loader)
    os.kill(*workers_of(batches), signal.SIGKILL)
    assert sum(batches) == sum(range(400_000)) and loader.stats().restarts == 1


def test_a_stopped_worker_is_replaced_under_sample_timeout():
    batches = iter(DataLoader(Numbers(40), num_workers=1, sample_timeout=0.5))
    first = next(batches).tolist()
    os.kill(*workers_of(batches), signal.SIGSTOP)
    assert first + flat(batches) == list(range(40))


def test_a_worker_that_is_always_killed_ends_the_run():
    def doomed(_):
        os.kill(os.getpid(), signal.SIGKILL)

    with pytest.raises(PipelineError, match="died of SIGKILL 10 times in a row"):
        list(DataLoader(range(4), num_workers=1, worker_init_fn=doomed, on_error="skip"))


def interrupt_soon():
    threading.Timer(0.1, signal.pthread_kill, (threading.get_ident(), signal.SIGINT)).start()


@pytest.mark.parametrize("ending", ["epoch", "break", "exception", "crash", "interrupt"])
def test_nothing_is_left(ending, no_garbage):
    class Ends(Filled):
        def __getitem__(self, index):
            if index == 8 and ending in ("crash", "interrupt"):
                tools.FAULTS["abort" if ending == "crash" else "hang"]()
            return super().__getitem__(index)

    def train():
        for step, _ in enumerate(loader):
            if step == 1 and ending == "break":
                break
            if step == 1 and ending == "exception":
                raise KeyError
            if step == 1 and ending == "interrupt":
                interrupt_soon()

    def held():
        threads = [t for t in threading.enumerate() if t.name.startswith("pyrobust")]
        return tools.children(), tools.slots_mapped(), tools.descriptors(), threads

    loader, before = DataLoader(Ends(40), 4, num_workers=2), held()
    with contextlib.suppress(KeyError, SampleCrashError, KeyboardInterrupt):
        train()
    assert held() == before


TRAINER = """
    import os, signal, subprocess, sys, time
    import pyrobust
    from tests.loader.tools import FAULTS

    class Stuck:
        def __len__(self):
            return 2

        def __getitem__(self, index):
            signal.signal(signal.SIGTERM, signal.SIG_IGN)
            child = subprocess.Popen(["sleep", "600"])
            os.write(1, f"{os.getpid()} {child.pid}\\n".encode())
            FAULTS["hang"]()

    if __name__ == "__main__":
        contexts = ["fork", "forkserver"] if sys.argv[1] == "kill" else ["fork"] * 2
        kept = [
            iter(pyrobust.DataLoader(Stuck(), num_workers=1, multiprocessing_context=context))
            for context in contexts
        ]
        sys.stdin.readline()
"""


@pytest.mark.parametrize("ending", ["kill", "exit"])
def test_stuck_workers_and_their_children_end_with_the_trainer(tmp_path, ending):
    name = tools.script(tmp_path, TRAINER)
    with tools.start_python(tmp_path, name, ending, stdin=-1) as trainer:
        try:
            pids = [int(pid) for _ in range(2) for pid in trainer.stdout.readline().split()]
            assert len(pids) == 4
            if ending == "exit":
                trainer.stdin.close()
                assert trainer.wait(60) == 0
        finally:
            trainer.kill()
    tools.eventually(lambda: not any(map(tools.is_running, pids)))


def test_a_loader_in_a_reference_cycle_is_collected():
    class Owner:
        def collate(self, samples):
            return samples

    owner, before = Owner(), tools.children()
    owner.loader = DataLoader([1], num_workers=1, persistent_workers=True, collate_fn=owner.collate)
    assert list(owner.loader) == [[1]] and tools.children() != before
    del owner
    gc.collect()
    assert tools.children() == before
