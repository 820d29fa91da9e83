"""Small programs whose stored states and draws are pinned.

``python -m tests.release.loaders FOLDER`` stores them with whatever pyrobust it imports. The files
in ``loader/`` came from the first release, and are never written again.
"""

import inspect
import itertools
import json
import os
import pickle
import random
import sys
from pathlib import Path

import numpy as np
import torch
from torch.utils import data

import pyrobust

PUBLIC = ["", ".datasets", ".failure", ".guards", ".image", ".io", ".loader", ".points", ".pose"]
PUBLIC += [".spec", ".errors"]


def draws():
    from_torch = int(torch.randint(2**62, ())) % 2**30  # randint(2**30) differs in older torch
    return [random.getrandbits(30), int(np.random.randint(2**30)), from_torch]


class Scans:
    """Sample 4 raises. If it is told to, sample 9 aborts."""

    def __init__(self, draws=True, aborts=False):
        self.files = [f"scans/{index:02d}.ply" for index in range(20)]
        self.draws, self.aborts = draws, aborts

    def __len__(self):
        return len(self.files)

    def __getitem__(self, index):
        cloud = np.zeros((3, 5), np.float32)
        if index == 4:
            raise ValueError(f"no points in a cloud of {cloud.shape}")
        if index == 9 and self.aborts:
            os.abort()
        return [index, *draws()] if self.draws else index


class Stream(data.IterableDataset):
    def share(self):
        info = data.get_worker_info()
        return range(info.id, 30, info.num_workers) if info else range(30)

    def __iter__(self):
        return ([number, *draws()] for number in self.share())


class StreamWithState(Stream):
    epoch = done = 0

    def __iter__(self):
        for number in self.share()[self.done :]:
            self.done += 1
            yield [100 * self.epoch + number, *draws()]
        self.epoch, self.done = self.epoch + 1, 0

    def state_dict(self):
        return {"epoch": self.epoch, "done": self.done}

    def load_state_dict(self, state):
        vars(self).update(state)


class Countdown:
    start = done = 0

    def __iter__(self):
        self.done, self.start = self.start, 0
        while self.done < 20:
            self.done += 1
            yield 20 - self.done

    def state_dict(self):
        return {"done": self.done}

    def load_state_dict(self, state):
        self.start = state["done"]


def with_draws(batch):
    return [*batch, draws()]


def make(dataset, **options):
    return pyrobust.DataLoader(dataset, 3, collate_fn=list, **options)


SEEDED = {"seed": 11, "batch_transform": with_draws}
# By name: a loader, the batches taken before its state is stored, and how many after it are pinned.
PROGRAMS = {
    "seeded": (lambda: make(Scans(), shuffle=True, on_error="skip", num_workers=2, **SEEDED), 3, 9),
    "known_bad": (lambda: make(Scans(), shuffle=True, on_error="replace", **SEEDED), 16, 9),
    "on_device": (lambda: make(Scans(), on_error="replace", device="cpu", **SEEDED), 2, 9),
    "unseeded": (lambda: make(Scans(False), shuffle=True, on_error="skip", num_workers=2), 3, 4),
    "sampler": (lambda: make(Scans(False), sampler=Countdown(), on_error="skip"), 2, 9),
    "stream": (lambda: make(Stream(), num_workers=2, **SEEDED), 3, 12),
    "unseeded_stream": (lambda: make(Stream(), num_workers=2), 3, 7),
    "stream_state": (
        lambda: make(StreamWithState(), num_workers=2, persistent_workers=True, **SEEDED),
        13,
        12,
    ),
}


def take(loader, count):
    epochs = itertools.chain.from_iterable(itertools.repeat(loader))
    return list(itertools.islice(epochs, count))


def start(name):
    """A program's loader in mid-epoch, and the batches that it has given."""
    torch.manual_seed(5)
    make_loader, before, _ = PROGRAMS[name]
    loader = make_loader()
    return loader, take(loader, before)


def signatures():
    """For each public function, class and method: its parameters' names, kinds and defaults."""
    found = {}
    for suffix in PUBLIC:
        module = __import__(f"pyrobust{suffix}", fromlist=["__all__"])
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            found[path] = parameters(value)
            for cls in getattr(value, "__mro__", ()):
                if cls.__module__.startswith("pyrobust"):
                    for member in {*vars(cls), *vars(cls).get("__annotations__", ())}:
                        if member[0] != "_":
                            found[f"{path}.{member}"] = parameters(getattr(value, member, None))
    return dict(sorted(found.items()))


def parameters(value):
    code = value.__init__ if inspect.isclass(value) else value
    if not (inspect.isfunction(code) or inspect.ismethod(code)):
        return None
    return [
        [p.name, p.kind.name, None if p.default is p.empty else repr(p.default)]
        for p in inspect.signature(code).parameters.values()
    ]


def store(folder):
    batches = {}
    for name, (make_loader, _, after) in PROGRAMS.items():
        loader, given = start(name)
        torch.save(loader.state_dict(), folder / f"{name}.pt")
        resumed = make_loader()
        resumed.load_state_dict(loader.state_dict())
        batches[name] = {"before": given, "after": take(resumed, after)}
    (folder / "batches.json").write_text(json.dumps(batches) + "\n")
    (folder / "signatures.json").write_text(
        "{\n" + ",\n".join(json.dumps({k: v})[1:-1] for k, v in signatures().items()) + "\n}\n"
    )
    log = folder / "failures.jsonl"
    list(make(Scans(aborts=True), on_error="skip", num_workers=1, seed=11, failure_log=log))
    log.write_text(log.read_text().replace(os.getcwd(), "/project"))
    (folder / "loader.pickle").write_bytes(pickle.dumps(start("known_bad")[0], 4))
    (folder / "ragged.pickle").write_bytes(pickle.dumps(pyrobust.ragged("image"), 4))


if __name__ == "__main__":
    from tests.release import loaders  # so that pickles name this module

    loaders.store(Path(sys.argv[1]))
