import json
import pickle
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from torch.utils.data import default_collate

from pyrobust import points
from pyrobust.datasets import BOP
from pyrobust.io import BadFileError
from tests.datasets.layouts import bop, save

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def root(tmp_path):
    return bop(tmp_path)


def test_a_frame_is_in_metres_with_corner_boxes(root):
    dataset = pickle.loads(pickle.dumps(BOP(root)))
    assert [(s["scene_id"], s["im_id"]) for s in dataset] == [(1, 2), (1, 10), (48, 2), (48, 10)]
    frame = dataset[0]
    assert frame["rgb"].shape == (6, 8, 3) and dataset[-1]["rgb"].shape == (10, 12, 3)
    assert_allclose([frame["depth"][0, 0], dataset[1]["depth"][0, 0]], [1, 5], rtol=1e-6)
    assert [frame["K"][0, 0], dataset[1]["K"][0, 0]] == [502, 510]
    pose = [[0, -1, 0, 0.01], [1, 0, 0, 0.02], [0, 0, 1, 0.9], [0, 0, 0, 1]]
    assert_allclose(frame["poses"][1], pose, rtol=1e-6)
    assert frame["obj_ids"].tolist() == [5, 9, 5]
    assert frame["boxes"].tolist() == [[1, 2, 5, 7], [0, 0, 0, 0], [0, 0, 2, 2]]
    assert frame["amodal_boxes"][0].tolist() == [-1, 2, 5, 7]
    assert_array_equal(frame["masks"][:, :, 0], np.eye(3, 6, dtype=bool))
    assert dataset.source_of(1) == f"{root}/test/000001/rgb/000010.png"


def test_a_transform_cannot_change_the_index(root):
    def spoil(sample):
        for key in ("K", "poses", "boxes"):
            sample[key] += 1
        return sample["K"][0, 0], sample["poses"].sum(), sample["boxes"].sum()

    dataset = BOP(root, transform=spoil)
    assert dataset[0] == dataset[0] and dataset[0][0] == 503


def test_filtered_instances_keep_their_own_masks(root):
    dataset = BOP(root, instances=True, min_visible=0.1, scenes=[48])
    batch = default_collate(list(dataset))
    assert batch["gt_id"].tolist() == [0, 2, 0, 2] and batch["obj_id"].tolist() == [5] * 4
    assert batch["mask"][:, :, 0].int().argmax(1).tolist() == [0, 2, 0, 2]
    assert batch["pose"].shape == (4, 4, 4) and batch["box"].shape == (4, 4)
    assert BOP(root, obj_ids=[9])[3]["masks"][:, 1, 0].tolist() == [True]
    assert BOP(root, min_visible=1)[0]["masks"].shape == (0, 6, 8)


def test_only_what_is_asked_for_is_read(root):
    frame = BOP(root, load=["depth"], raw_depth=True)[0]
    assert "rgb" not in frame and "masks" not in frame and frame["depth"].dtype == np.uint16
    assert frame["depth"][0, 0] * frame["depth_scale"] == pytest.approx(1)


@pytest.mark.parametrize(
    ("split", "colour", "depth"),
    [
        ("train_pbr", "rgb/{}.jpg", "depth/{}.png"),
        ("val", "gray/{}.tif", "depth/{}.tif"),
        ("test_primesense", "rgb/{}.PNG", "depth/{}.png"),
    ],
)
def test_variants(tmp_path, split, colour, depth):
    bop(tmp_path, split, colour, depth)
    (tmp_path / split / "000001" / colour.format("._000002")).write_text("litter")
    (tmp_path / split / ".DS_Store").write_text("litter")
    for name in (split, split.split("_")[0]):
        frame = BOP(tmp_path, name)[0]
        assert_array_equal(frame["rgb"], np.full((6, 8, 3), 2))
        assert_allclose(frame["depth"], 1, rtol=1e-6)


def test_a_split_without_ground_truth(tmp_path):
    bop(tmp_path, truth=False)
    assert set(BOP(tmp_path)[0]) == {"rgb", "depth", "K", "scene_id", "im_id"}
    with pytest.raises(FileNotFoundError, match=r"scene_gt\.json"):
        BOP(tmp_path, instances=True)


def test_a_wrong_root_or_split(root):
    with pytest.raises(FileNotFoundError, match=r"train/ .* holds models_cad, test"):
        BOP(root, "train")
    with pytest.raises(FileNotFoundError, match="does not exist"):
        BOP(root / "nowhere")
    with pytest.raises(FileNotFoundError, match=r"scenes \[7\].*000001, 000048"):
        BOP(root, scenes=[1, 7])
    bop(root, "train_pbr"), bop(root, "train_real")
    with pytest.raises(ValueError, match="train_pbr, train_real"):
        BOP(root, "train")


@pytest.mark.parametrize(
    ("gone", "missing", "instances"),
    [
        ("rgb/000002.png", {"rgb": 1}, 9),
        ("depth/000002.png", {"depth": 1}, 9),
        ("mask_visib/000002_000001.png", {"masks": 1}, 11),
        ("scene_gt.json", {"scene_gt.json": 2}, 6),
        ("scene_gt_info.json", {"scene_gt_info.json": 2}, 6),
    ],
)
def test_a_partial_copy(root, gone, missing, instances):
    (root / "test/000048" / gone).unlink()
    with pytest.warns(UserWarning, match=f"(?s)000048/{gone}.*complete_only"):
        dataset = BOP(root)
    assert len(dataset) == 4 and dataset.missing == missing
    with pytest.raises(FileNotFoundError, match=gone):
        dataset[2]
    assert len(list(BOP(root, complete_only=True))) == 4 - sum(missing.values())
    assert len(list(BOP(root, complete_only=True, instances=True))) == instances


def test_a_copy_with_no_complete_frame(root):
    shutil.rmtree(root / "test/000001/rgb"), shutil.rmtree(root / "test/000048/depth")
    with pytest.raises(FileNotFoundError, match="0 of 4"):
        BOP(root, complete_only=True)
    assert len(BOP(root, complete_only=True, load=["rgb"])) == 2


def test_depth_of_another_size_is_refused(root):
    save(root / "test/000001/depth/000002.png", np.ones((8, 6), np.uint16))
    with pytest.raises(BadFileError, match=r"depth/000002.png.*\(8, 6\).*\(6, 8\)"):
        BOP(root)[0]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_as_windows_saves_it(root, encoding):
    expected = BOP(root)[0]
    for path in root.rglob("*.json"):
        path.write_bytes(path.read_text().replace("\n", "\r\n\r\n").encode(encoding))
    np.testing.assert_equal(BOP(root)[0], expected)


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("scene_camera", lambda camera: camera.pop("depth_scale"), "has no 'depth_scale'"),
        ("scene_camera", lambda camera: camera.update(depth_scale=None), "depth_scale must be"),
        ("scene_camera", lambda camera: camera["cam_K"].pop(), "cam_K must be .* 9"),
        ("scene_gt", lambda gt: gt[0].update(cam_t_m2c=[0, None, 0]), "cam_t_m2c"),
        ("scene_gt", lambda gt: gt[0].update(cam_t_m2c=[0, 1e50, 0]), "cam_t_m2c"),
        ("scene_gt", lambda gt: gt[0].update(obj_id=10**20), "obj_id"),
        ("scene_gt_info", lambda boxes: boxes[0].update(visib_fract=np.nan), "visib_fract"),
        ("scene_gt_info", lambda boxes: boxes.pop(), "2 objects, where scene_gt.json has 3"),
    ],
)
def test_a_bad_entry_is_named(root, name, change, cause):
    path = root / f"test/000001/{name}.json"
    records = json.loads(path.read_text())
    change(records["10"])
    path.write_text(json.dumps(records))
    with pytest.raises(BadFileError, match=f"{name}.json: entry 10 .*{cause}"):
        BOP(root)
    path.write_text(json.dumps(records)[:50])
    with pytest.raises(BadFileError, match=f"{name}.json: truncated"):
        BOP(root)


def test_models_are_in_metres(root):
    dataset = BOP(root)
    assert_allclose(dataset.model(5).points[1], 0.04, rtol=1e-6)
    info = dataset.model_info(5)
    lengths = info.diameter, info.discrete_symmetries[0, 0, 3], info.symmetry_offsets[0, 0]
    assert_allclose(lengths, [0.07, 0.04, 0.02])


def test_real_models_lie_on_the_real_depth(data_dir):
    with pytest.warns(UserWarning, match="(?s)rgb: missing for 197.*masks: none.*1 of 200"):
        BOP(data_dir / "bop/lmo")
    dataset = BOP(data_dir / "bop/lmo", complete_only=True)
    (frame,) = dataset
    with pytest.raises(FileNotFoundError, match="folder='models_eval'"):
        dataset.model(6)
    pose, box = frame["poses"][1], frame["amodal_boxes"][1]
    placed = dataset.model(5).points @ pose[:3, :3].T + pose[:3, 3]
    pixels = (placed @ frame["K"].T)[:, :2] / placed[:, 2:]
    assert_allclose([*pixels.min(0), *pixels.max(0)], box, atol=2)
    u, v = pixels.round().astype(int).T
    assert abs(np.percentile(placed[:, 2] - frame["depth"][v, u], 25)) < 0.01


@pytest.mark.parametrize("options", [{}, {"instances": True, "min_visible": 0.05}])
def test_a_sample_is_found_without_reading_it(root, options):
    (root / "test/000001/rgb/000002.png").unlink()
    dataset = BOP(root, complete_only=True, **options)
    read = [(dataset[i]["scene_id"], dataset[i]["im_id"]) for i in range(len(dataset))]
    assert list(zip(dataset.scene_ids, dataset.im_ids)) == read


@pytest.mark.parametrize("colour", ["rgb/{}.png", "rgb/{}.jpg"])
def test_crops_are_squares_within_the_frame(tmp_path, colour):
    root = bop(tmp_path, colour=colour)
    can, hidden, corner = (BOP(root, instances=True, crop=1.5)[i] for i in range(3))
    assert can["origin"].tolist() == [0, 0] and can["rgb"].shape == (6, 7, 3)
    assert can["depth"].shape == can["mask"].shape == (6, 7)
    assert can["box"].tolist() == [1, 2, 5, 7] and can["amodal_box"].tolist() == [-1, 2, 5, 7]
    assert hidden["rgb"].shape == (6, 8, 3) and not hidden["box"].any()
    assert corner["rgb"].shape == (3, 3, 3)


def test_a_crop_does_not_hide_files_of_the_wrong_size(root):
    dataset, depth = BOP(root, instances=True, crop=1), root / "test/000001/depth/000002.png"
    for shape, cause in [((60, 80), r"is \(60, 80\)"), ((1, 8), "8x1 pixels")]:
        save(depth, np.ones(shape, np.uint16))
        with pytest.raises(BadFileError, match=cause):
            dataset[0]
    for options in ({"crop": 1}, {"crop": 0.5, "instances": True}):
        with pytest.raises(ValueError, match="crop needs"):
            BOP(root, **options)


def test_real_crops_show_the_same_pixels_and_points(data_dir):
    whole, cropped = (
        BOP(data_dir / "bop/lmo", instances=True, complete_only=True, crop=crop)
        for crop in (None, 1.3)
    )
    for frame, part in zip(whole, cropped):
        (x, y), (height, width) = part["origin"], part["depth"].shape
        window = np.s_[y : y + height, x : x + width]
        assert height < 200
        assert_array_equal(part["rgb"], frame["rgb"][window])
        ours, theirs = (
            points.from_depth(s["depth"], s["K"], organized=True) for s in (part, frame)
        )
        assert_allclose(ours, theirs[window], atol=1e-6)
