import pickle

import numpy as np
import pytest
import torch
from PIL import Image

from pyrobust import augment
from pyrobust.datasets import BOP, Market1501, ReID, VeRi
from pyrobust.io import BadFileError
from tests.datasets.layouts import bop, crops, save
from tests.io.samples import picture


def keys(dataset, *names):
    return [tuple(sample[name] for name in names) for sample in dataset]


@pytest.fixture
def photo(tmp_path):
    save(tmp_path / "photo.png", np.array(picture()))
    return tmp_path / "photo.png"


def test_rows(photo):
    rows = [(photo, 70, "door", 2), (str(photo), np.int32(5), "yard", None), [photo, 70, "yard"]]
    dataset = pickle.loads(pickle.dumps(ReID(iter(rows))))
    assert keys(dataset, "label", "identity", "camera", "camera_index", "view") == [
        (1, 70, "door", 0, 2),
        (0, 5, "yard", 1, 3),
        (1, 70, "yard", 1, 3),
    ]
    assert (dataset.num_identities, dataset.num_cameras, dataset.num_views) == (2, 2, 4)
    query = ReID(rows[2:], relabel=False, cameras=["door", "yard"])
    assert keys(query, "label", "camera_index", "path") == [(70, 1, str(photo))]
    assert "view" not in query[0]


@pytest.mark.parametrize(
    ("rows", "options", "cause"),
    [
        ([], {}, "no rows"),
        ("data/market", {}, "from_folders"),
        ([("a.jpg", 1, 1), ("b.jpg", 1)], {}, "row 1 must be"),
        ([(1, 1, "a.jpg")], {}, "row 0 must be"),
        ([("a.jpg", 1, 1), ("b.jpg", "1", 1)], {}, "identity .* row 1 has '1'"),
        ([("a.jpg", 1, float("nan"))], {}, "camera .* row 0 has nan"),
        ([("a.jpg", 1, 1, -1)], {}, "view is an integer from 0"),
        ([("a.jpg", "ann", 1)], {"relabel": False}, "integer identities"),
        ([("a.jpg", 1, 3)], {"cameras": [1, 2]}, r"have \[3\]"),
    ],
)
def test_bad_rows(rows, options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        ReID(rows, **options)


def test_folders_by_identity(tmp_path):
    crops(tmp_path / "a", ["0010/0010_c3s1.jpg", "0002/0002_c1s1.jpg", "0002/._0002_c1s1.jpg"])
    assert keys(ReID.from_folders(tmp_path / "a"), "identity", "camera") == [(2, 1), (10, 3)]
    crops(tmp_path / "b", ["ann/door/1.jpg", "bob/yard/1.jpg"])
    assert keys(ReID.from_folders(tmp_path / "b"), "identity", "camera") == [("ann", 0), ("bob", 0)]
    dataset = ReID.from_folders(tmp_path / "b", camera_pattern=r"(\w+)/")
    assert dataset.cameras.tolist() == ["door", "yard"]
    crops(tmp_path / "a", ["0002/cover.jpg"])
    with pytest.raises(ValueError, match=r"cover\.jpg.*no camera"):
        ReID.from_folders(tmp_path / "a")
    with pytest.raises(FileNotFoundError, match="for each identity"):
        ReID.from_folders(tmp_path / "a/0002")


@pytest.fixture
def veri(tmp_path):
    root = tmp_path / "VeRi"
    crops(root / "image_train", ["0001_c001_00016450_0.jpg", "0003_c020_00016460_0.jpg"])
    crops(root / "image_query", ["0005_c002_00030600_0.jpg"])
    crops(root / "image_test", ["0002_c003_00030600_0.jpg", "0005_c004_00030600_0.jpg"])
    return root


def test_veri_with_and_without_views(veri):
    assert keys(VeRi(veri.parent), "label", "camera", "camera_index") == [(0, 1, 0), (1, 20, 19)]
    query = VeRi(veri, "query")
    assert keys(query, "label", "camera_index") == [(5, 1)]
    assert query.num_cameras == 20 and query.views is None
    views = veri / "keypoint_train.txt"
    views.write_bytes(b"\xef\xbb\xbfVeRi/image_train/0003_c020_00016460_0.jpg -1 -1 52 91 6 \r\n")
    assert keys(VeRi(veri), "view") == [(8,), (6,)] and VeRi(veri).num_views == 9
    with pytest.raises(ValueError, match="lists no image of the query"):
        VeRi(veri, "query", views=views)
    views.write_bytes(views.read_bytes() + b"0001_c001_00016450_0.jpg 52 91")
    with pytest.raises(BadFileError, match="line 2"):
        VeRi(veri)


def test_joined_datasets_share_no_label_or_camera(veri, tmp_path):
    crops(tmp_path / "bounding_box_train", ["0001_c1s1.jpg", "0009_c2s1.jpg"])
    crops(tmp_path / "query", ["0005_c1s1.jpg"])
    crops(tmp_path / "bounding_box_test", ["0005_c2s1.jpg"])
    train, query, gallery = (
        ReID.join([VeRi(veri, split), Market1501(tmp_path, split)])
        for split in ("train", "query", "gallery")
    )
    expected = [(0, 0, 0, 1), (1, 19, 0, 3), (2, 20, 1, 1), (3, 21, 1, 9)]
    assert keys(train, "label", "camera_index", "dataset", "identity") == expected
    assert (train.num_identities, train.num_cameras) == (4, 22)
    assert (query.labels[:, None] == gallery.labels).tolist() == [[0, 1, 0], [0, 0, 1]]
    viewed = ReID.join([VeRi(veri), ReID([("a.jpg", "ann", 0, 1)])])
    assert viewed.views.tolist() == [0, 0, 2] and viewed.num_views == 3
    with pytest.raises(ValueError, match="transforms differ"):
        ReID.join([VeRi(veri, transform=np.flipud), VeRi(veri)])


@pytest.mark.filterwarnings("ignore:The transform `ToTensor")
@pytest.mark.parametrize("module", ["torchvision.transforms", "torchvision.transforms.v2"])
def test_torchvision_gives_what_it_gives_on_pillow(photo, module):
    T = pytest.importorskip(module)
    steps = [T.RandomApply([T.Resize((20, 10))], 1), T.ToTensor()]
    expected = T.Compose(steps)(Image.open(photo))
    assert expected.shape == (3, 20, 10)
    for pipeline in (steps, [T.ToPILImage(), *steps]):
        assert torch.equal(ReID([(photo, 1, 1)], T.Compose(pipeline))[0]["image"], expected)


def test_a_step_that_would_be_skipped_is_an_error(photo, tmp_path):
    v2 = pytest.importorskip("torchvision.transforms.v2")
    resize = v2.Resize((20, 10))
    for transform in (lambda image: resize(image), v2.Compose([np.flipud, resize])):
        with pytest.raises(TypeError, match=r"v2\.Resize was given a NumPy array"):
            ReID([(photo, 1, 1)], transform)[0]
    with pytest.raises(TypeError, match=r"dict of arrays .* Resize cannot"):
        BOP(bop(tmp_path), transform=resize)[0]
    with pytest.raises(TypeError, match="was given a NumPy array"):
        BOP(tmp_path, transform=lambda sample: resize(sample["rgb"]))[0]
    assert resize(np.zeros(3)).shape == (3,)  # nothing is watched outside the dataset


def test_augment_recipes_are_transforms(photo, tmp_path):
    recipe = augment.Compose([augment.Resize((12, 16)), augment.ToTensor()])
    assert torch.equal(ReID([(photo, 1, 1)], recipe)[0]["image"], recipe(Image.open(photo)))
    sample = BOP(bop(tmp_path), transform=recipe, instances=True)[0]  # twice the frame's size
    assert sample["rgb"].shape == (3, 12, 16) and sample["box"].tolist() == [2, 4, 10, 14]
