"""Feeds mutated files to the readers, under caps on memory and time.

    python -m tests.io.fuzz --seconds 300 [--seed 0] [--only ply] [more sample files]

A reader must return a well-formed result or raise BadFileError. Inputs that make it do
anything else are saved in --out, and the exit status is 1.
"""

import argparse
import contextlib
import faulthandler
import json
import os
import random
import re
import resource
import signal
import struct
import sys
import time
import warnings
import zlib
from pathlib import Path

import numpy as np

import pyrobust
from pyrobust import io
from pyrobust.io._images import read_window
from tests.datasets import layouts
from tests.io import samples

WORDS = b"0 1 -1 3 255 65536 2147483648 99999999999999999999 nan inf 1e400 0.5".split()
WORDS += b"list uchar int8 uint64 double float16 F U 8 _ x rgb vertex face tristrips".split()
WORDS += b'null true [] {} "a" NaN 1e39'.split()
WORDS += [b"", b"\n", b"\r", b"\xa0", b"ascii", b"binary", b"binary_big_endian"]


def mutate(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(min(len(data), rng.choice([64, 400, len(data)])) + 1)
        words = list(re.finditer(rb"[\w.-]+", bytes(data[:700])))
        kind = rng.randrange(7)
        if kind == 0:
            data[at : at + 1] = rng.randbytes(1)
        elif kind == 1:
            data[at : at + 4] = rng.choice([b"\0\0\0\0", b"\xff\xff\xff\xff", b"\0\0\x7f\0"])
        elif kind == 2:
            del data[at : at + rng.choice([1, 7, len(data)])]
        elif kind == 3:
            data[at:at] = data[rng.randrange(len(data) + 1) :][:40]
        elif words:
            word = rng.choice(words)
            data[word.start() : word.end()] = rng.choice(WORDS)
    if data.startswith(b"\x89PNG") and rng.random() < 0.8:
        mend_checksums(data)
    return bytes(data)


def mend_checksums(png):
    """Lets a mutation reach the code behind the checksums."""
    start = 8
    while (end := start + 8 + int.from_bytes(png[start : start + 4], "big")) + 4 <= len(png):
        struct.pack_into(">I", png, end, zlib.crc32(png[start + 4 : end]))
        start = end + 4


def check_cloud(data, **options):
    cloud = io.read_points(data, **options)
    count = len(cloud.points)
    for part in (cloud.points, cloud.normals, cloud.colors):
        assert part is None or part.shape == (count, 3)
    assert cloud.faces is None or ((cloud.faces >= 0) & (cloud.faces < count)).all()
    assert cloud.uv is None or cloud.uv.shape == (len(cloud.faces), 3, 2)


def check_image(data):
    with contextlib.suppress(io.BadFileError):
        assert io.read_depth(data, 1, max_pixels=2**22).ndim == 2
        assert io.read_image(data, white=70000, max_pixels=2**22).shape[2:] == (3,)
        return
    part = None
    window = slice(len(data) % 7, len(data) % 31 + 7), slice(len(data) % 5, len(data) % 50 + 5)
    if data.startswith(b"\x89PNG"):
        with contextlib.suppress(io.BadFileError):
            part, _ = read_window(data, "rgb", window)
    image = io.read_image(data, exif_rotation=part is None and len(data) % 2, max_pixels=2**22)
    assert image.dtype == np.uint8 and image.shape[2:] == (3,) and image.size
    assert part is None or np.array_equal(part, image[window])
    assert io.read_mask(data, max_pixels=2**22).ndim == 2


def annotations(root):
    """Writes a folder in each layout, and gives their text files and shards by path."""
    layouts.bop(root)
    (root / "train").mkdir(exist_ok=True)
    (root / "list_train.txt").write_text("0000/0000_000_01_0303morning_0015_0.jpg 0\n" * 3)
    layouts.crops(root / "image_train", ["0001_c001_1_0.jpg"])
    (root / "keypoint_train.txt").write_text("VeRi/image_train/0001_c001_1_0.jpg 5 -1 3\n" * 3)
    (root / "detections.json").write_text(json.dumps([layouts.detection()] * 2))
    (root / "targets.json").write_text(
        '[{"scene_id": 1, "im_id": 2, "obj_id": 5, "inst_count": 1}]'
    )
    frame = {k: v for k, v in layouts.imagewise(root / "test").items() if "1_000002" in k}
    layouts.tar(root / "web/0.tar", frame)
    (root / "flat").mkdir(exist_ok=True)
    for name, data in frame.items():
        (root / "flat" / name).write_bytes(data)
    patterns = "test/000001/*.json models*/*.json *.txt *.json flat/*.json web/*"
    paths = [path for pattern in patterns.split() for path in root.glob(pattern)]
    return {str(path): path.read_bytes() for path in sorted(paths)}


def check_annotation(path, data):
    whole = path.read_bytes()
    path.write_bytes(data)
    try:
        if path.name == "keypoint_train.txt":
            assert pyrobust.datasets.VeRi(path.parent).views.max() <= 8
        elif path.suffix == ".txt":
            assert len(pyrobust.datasets.Market1501(path.parent).labels)
        elif path.suffix == ".tar":
            assert all(sample["__key__"] for sample in pyrobust.datasets.Shards(path))
        elif path.stem in ("targets", "detections"):
            list(pyrobust.datasets.BOP(path.parent, instances=True, crop=1, **{path.stem: path}))
        elif path.parent.name == "flat":
            list(pyrobust.datasets.BOP(path.parent, ".", instances=True, crop=1))
        elif path.name == "models_info.json":
            assert pyrobust.datasets.BOP(path.parents[1], scenes=[1]).model_info(5).diameter > 0
        else:
            for sample in pyrobust.datasets.BOP(
                path.parents[2], scenes=[1], instances=True, crop=1
            ):
                assert all(np.isfinite(value).all() for value in sample.values())
    except (FileNotFoundError, KeyError, ValueError) as error:  # a changed id refers to nothing
        if isinstance(error, io.BadFileError):
            raise
        assert str(path.parents[1]) in str(error), error
    finally:
        path.write_bytes(whole)


def try_one(name, data):
    """Whether the file was accepted."""
    try:
        if name.endswith((".json", ".txt", ".tar")):
            check_annotation(Path(name), data)
        elif name.endswith("bin"):
            check_cloud(data, columns="x y z", dtype="float32")
        elif name.endswith(("ply", "pcd", "obj", "xyz", "points npy")):
            check_cloud(data)
        else:
            check_image(data)
    except io.BadFileError:
        return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="a pattern for the samples' names")
    parser.add_argument("--out", type=Path, default=Path("build/fuzz"))
    options = parser.parse_args()
    files = samples.images() | samples.clouds() | samples.more_formats()
    files |= {file.name: file.read_bytes() for file in options.files}
    files |= annotations(options.out.absolute() / "datasets")
    names = [name for name in files if re.search(options.only, name)]
    options.out.mkdir(parents=True, exist_ok=True)
    for name in names:
        try_one(name, files[name])  # loads the libraries before memory is capped
    used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (used + 2**28,) * 2)
    warnings.simplefilter("ignore")
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    latest = os.open(options.out / "latest", os.O_WRONLY | os.O_CREAT)  # outlives a crash or hang

    rng, faults, runs, accepted = random.Random(options.seed), set(), 0, 0
    deadline = time.monotonic() + options.seconds
    while time.monotonic() < deadline:
        name = rng.choice(names)
        data = mutate(files[name], rng)
        os.ftruncate(latest, os.pwrite(latest, data, 0))
        signal.setitimer(signal.ITIMER_PROF, 5)
        runs += 1
        try:
            accepted += try_one(name, data)
        except Exception as error:
            if (fault := f"{name}: {error!r:.70}") not in faults:
                faults.add(fault)
                (options.out / str(runs)).write_bytes(data)
                print(options.out / str(runs), fault)
    print(f"{runs} inputs, {accepted} accepted, {len(faults)} faults")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main())
