import gzip
import os
import pickle
import tarfile

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from pyrobust import DataLoader, io
from pyrobust.datasets import Shards
from tests.datasets.layouts import tar
from tests.io.samples import encoded, npy, picture

JPEG = encoded(picture(), "JPEG")
DEPTH = np.arange(12, dtype="u2").reshape(3, 4) * 1000


@pytest.fixture
def folder(tmp_path):
    """Twelve samples in three shards. Sample 6 has half a JPEG."""
    for shard in range(3):
        members = {}
        for n in range(4 * shard, 4 * shard + 4):
            members |= {f"{n:03d}.jpg": JPEG[:700] if n == 6 else JPEG, f"{n:03d}.cls": b"%d" % n}
        tar(tmp_path / f"train-{shard + 8:02d}.tar", members)
    return tmp_path


def labels(batches):
    return [label for batch in batches for label in batch["cls"].tolist()]


def test_patterns(folder):
    expected = sorted(map(str, folder.iterdir()))
    for pattern in ("", "train-{08..10}.tar", "train-*.tar", "train-{08,09,10}.tar"):
        assert Shards(folder / pattern).shards == expected
    assert Shards(expected[::-1])[0]["cls"] == 8
    with pytest.raises(FileNotFoundError, match=r"train-11\.tar .* holds train-08"):
        Shards(folder / "train-{08..11}.tar")


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_members_are_grouped_and_decoded(tmp_path, format):
    key = f"v1.0/{'é' * 45}/{'k' * 60}"
    members = {f"./{key}.JPG": JPEG, "other.txt": b"hi", "._other.txt": b"litter", "README": b""}
    members |= {f"{key}.depth.png": encoded(DEPTH, "PNG"), f"{key}.json": b'{"a": 1}'}
    members |= {f"{key}.npy": npy(DEPTH), f"{key}.pkl": b"not unpickled"}
    path = tar(tmp_path / "a.tar", members, format)
    first, second = pickle.loads(pickle.dumps(Shards(path)))
    expected = {"jpg": io.read_image(JPEG), "depth.png": DEPTH, "json": {"a": 1}, "npy": DEPTH}
    expected |= {"pkl": b"not unpickled", "__key__": key, "__url__": str(path)}
    np.testing.assert_equal(first, expected)
    assert second["txt"] == "hi" and Shards(path, decode=False)[0]["jpg"] == JPEG
    chosen = Shards(path, decode={"png": io.read_mask, "jpg": None})[0]
    assert chosen["depth.png"].dtype == np.int32 and "jpg" not in chosen
    with pytest.raises(ValueError, match=r"decode names \['jpeg'\]"):
        Shards(path, decode={"jpeg": None})


def test_what_webdataset_writes(tmp_path):
    webdataset = pytest.importorskip("webdataset")
    with webdataset.ShardWriter(str(tmp_path / "%d.tar"), maxcount=2, verbose=0) as writer:
        for n in range(3):
            writer.write({"__key__": f"s{n}", "png": picture(), "cls": n, "json": [n]})
    samples = list(Shards(tmp_path))
    assert [(s["__key__"], s["cls"], s["json"]) for s in samples][1:] == [
        ("s1", 1, [1]),
        ("s2", 2, [2]),
    ]
    assert_array_equal(samples[2]["png"], picture())


def test_a_shard_that_was_never_closed(folder):
    path = folder / "train-08.tar"
    data = path.read_bytes()
    path.write_bytes(data[: data.index(b"003.cls") + 1024])
    assert Shards(path)[-1]["cls"] == 3


def test_a_hard_link_is_its_file(tmp_path):
    (tmp_path / "a.cls").write_text("7")
    os.link(tmp_path / "a.cls", tmp_path / "b.cls")
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for name in ("a.cls", "b.cls"):
            archive.add(tmp_path / name, name)
    assert [sample["cls"] for sample in Shards(tmp_path)] == [7, 7]


def test_shuffling_replacing_and_resuming(folder):
    def make():
        return DataLoader(Shards(folder), 2, True, num_workers=1, seed=0, on_error="replace")

    first, second = make(), make()
    batches = iter(first)
    seen = labels([next(batches), next(batches)])
    second.load_state_dict(first.state_dict())
    rest = labels(batches)
    assert labels(second) == rest and len(seen + rest) == 12 and seen + rest != sorted(seen + rest)
    assert set(seen + rest) == set(range(12)) - {6}
    (failure,) = first.failures
    assert failure.source == f"{folder}/train-09.tar/006"
    assert "train-09.tar/006.jpg: truncated JPEG" in failure.message


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda data: data[:2000], "truncated.* at 000.jpg"),
        (lambda data: data[: data.index(b"001.jpg") + 9], "truncated.* after 000.cls"),
        (lambda data: data.replace(b"001.jpg", b"001.jpx"), "damaged.* after 000.cls"),
        (lambda data: data[: data.index(b"001.jpg")] + bytes(2**21), "zeros follow 000.cls"),
        (gzip.compress, "compressed"),
        (lambda data: b"<html>", "not a tar file: it is an HTML"),
    ],
)
def test_a_damaged_shard_loses_no_sample_silently(folder, damage, cause):
    path = folder / "train-08.tar"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(io.BadFileError, match=f"train-08.tar: .*{cause}"):
        Shards(folder)
