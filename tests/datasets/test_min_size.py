"""Datasets decode JPEGs at a reduced size only when asked, and then as Pillow's draft does."""

import pickle
from io import BytesIO

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from pyrobust import io
from pyrobust.datasets import Market1501, ReID, Shards, VeRi
from tests.datasets.layouts import tar
from tests.io.samples import encoded, picture

JPEG, PNG = (encoded(picture(96, 160), format) for format in ("JPEG", "PNG"))
NAME = "0001_c1s1_000001_00.jpg"
DATASETS = {
    "rows": lambda root, **options: ReID([(root / "query" / NAME, 1, 1)], **options),
    "folders": ReID.from_folders,
    "market": lambda root, **options: Market1501(root, "query", **options),
    "veri": VeRi,
    "shards": Shards,
}


@pytest.fixture
def root(tmp_path):
    for folder in "query", "image_train":
        (tmp_path / folder).mkdir()
        (tmp_path / folder / NAME).write_bytes(JPEG)
    tar(tmp_path / "0.tar", {"0.jpg": JPEG, "0.png": PNG})
    return tmp_path


def first_image(dataset):
    return dataset[0]["jpg" if isinstance(dataset, Shards) else "image"]


@pytest.mark.parametrize("kind", DATASETS)
@pytest.mark.parametrize(
    ("min_size", "size"), [(None, (96, 160)), (24, (24, 40)), ((24, 41), (48, 80))]
)
def test_each_dataset_passes_it_on(root, kind, min_size, size):
    expected = Image.open(BytesIO(JPEG))
    expected.draft("RGB", size[::-1])
    dataset = pickle.loads(pickle.dumps(DATASETS[kind](root, min_size=min_size)))
    assert first_image(dataset).shape[:2] == size
    assert_array_equal(first_image(dataset), expected)


@pytest.mark.parametrize("kind", DATASETS)
@pytest.mark.parametrize("min_size", [0, (8, -1), 0.5, True, "24", (1, 2, 3)])
def test_a_bad_size_is_refused_at_once(root, kind, min_size):
    with pytest.raises(ValueError, match="min_size must be"):
        DATASETS[kind](root, min_size=min_size)


def test_a_join_gives_no_image_smaller_than_its_dataset_would(root):
    def joined(*sizes):
        return first_image(ReID.join(DATASETS["rows"](root, min_size=size) for size in sizes))

    assert joined(12, (1, 40)).shape[:2] == (24, 40)
    assert joined(12, None).shape[:2] == (96, 160)


def test_other_members_of_a_shard_stay_as_they_are(root):
    assert Shards(root, min_size=np.int64(12))[0]["png"].shape[:2] == (96, 160)
    own = Shards(root, decode={"jpg": io.read_image}, min_size=12)
    assert first_image(own).shape[:2] == (96, 160)
    with pytest.raises(ValueError, match="decode=False"):
        Shards(root, decode=False, min_size=12)
