import json
import pickle
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from PIL import Image
from scipy.spatial.transform import Rotation

from pyrobust.datasets import BOP, ModelInfo
from pyrobust.io import BadFileError
from tests.datasets.layouts import ROTATION, bop, detection, imagewise, rle, save, tar
from tests.io.samples import more_formats, picture

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
EVERYTHING = "rgb", "depth", "masks", "amodal_masks"


def write(path, value):
    path.write_text(json.dumps(value))
    return path


@pytest.fixture
def root(tmp_path):
    """With amodal masks, and extrinsics in scene 1."""
    bop(tmp_path)
    for path in tmp_path.glob("test/*/mask_visib/*"):
        save(path.parents[1] / "mask" / path.name, np.maximum.accumulate(Image.open(path)))
    cameras = tmp_path / "test/000001/scene_camera.json"
    placed = {"cam_R_w2c": ROTATION, "cam_t_w2c": [0, 0, 2000]}
    write(cameras, {key: value | placed for key, value in json.loads(cameras.read_text()).items()})
    return tmp_path


def test_amodal_masks_and_extrinsics(root):
    assert "amodal_masks" not in BOP(root)[0]
    dataset = BOP(root, load=EVERYTHING, instances=True)
    assert dataset[2]["amodal_mask"][:, 0].tolist() == [0, 0, 1, 1, 1, 1]
    assert dataset[2]["world_to_camera"][[0, 2]].tolist() == [[0, -1, 0, 0], [0, 0, 1, 2]]
    assert np.isnan(dataset[-1]["world_to_camera"]).all()
    assert "world_to_camera" not in BOP(root, scenes=[48])[0]


def test_the_tightest_crop_holds_the_whole_mask(root):
    mask = np.zeros((6, 8), np.uint8)
    mask[2:6, 1:5] = 255  # BOP writes its box as 1, 2, 3, 3
    save(root / "test/000001/mask_visib/000002_000000.png", mask)
    path = root / "test/000001/scene_gt_info.json"
    path.write_text(json.dumps(json.loads(path.read_text())).replace("1, 2, 3, 4", "1, 2, 3, 3"))
    assert BOP(root, instances=True, crop=1)[0]["mask"].tolist() == [[True] * 4] * 4


@pytest.mark.parametrize("layout", ["folder", "folders", "shards"])
@pytest.mark.parametrize("options", [{}, {"instances": True, "crop": 1.5, "scenes": [48]}])
def test_imagewise_layouts_give_the_same_samples(root, layout, options):
    files = imagewise(root / "test")
    for number, key in enumerate(["000048_000010", "000001", "000048_000002"]):
        own = {name: data for name, data in files.items() if name.startswith(key)}
        if layout == "shards":
            tar(root / f"other/shard-{number:06d}.tar", own)
            continue
        folder = root / "other" / (f"{number:06d}" if layout == "folders" else "")
        folder.mkdir(parents=True, exist_ok=True)
        for name, data in own.items():
            (folder / name).write_bytes(data)
    write(root / "other/key_to_shard.json", {})
    dataset = pickle.loads(pickle.dumps(BOP(root, "other", load=EVERYTHING, **options)))
    assert_equal(list(dataset), list(BOP(root, load=EVERYTHING, **options)))
    assert dataset.source_of(-1).endswith("/000048_000010.rgb.png")


def test_faults_in_a_shard_name_it_and_the_member(root):
    files = imagewise(root / "test")
    files["000001_000002.depth.png"] = files["000001_000002.depth.png"][:40]
    files["000001_000010.mask_visib.json"] = b'{"0": {"counts": [3], "size": [6, 8]}}'
    del files["000048_000002.rgb.png"]
    tar(root / "web/shard-0.tar", files)
    with pytest.warns(UserWarning, match=r"rgb: missing for 1, such as shard-0.tar/000048_000002"):
        dataset = BOP(root, "web")
    for index, cause in enumerate(["02.depth.png: trunc", "visib.json: mask 0", "02.rgb.png"]):
        with pytest.raises(OSError, match=f"shard-0.tar/0000.*{cause}"):
            dataset[index]


def test_a_mask_that_the_converter_inverted(root):
    mask = np.zeros((6, 8), bool)
    mask[0, :2] = mask[1, 0] = True
    files = imagewise(root / "test")
    for stored in (mask, ~mask):
        files["000001_000002.mask_visib.json"] = json.dumps({2: rle(stored)}).encode()
        tar(root / "web/shard-0.tar", files)
        assert_array_equal(BOP(root, "web", instances=True)[2]["mask"], mask)


def test_files_for_each_sensor(root):
    expected = list(BOP(root, load=EVERYTHING))
    for path in list(root.glob("test/*/*")):
        path.rename(path.with_name(f"{path.stem}_cam1{path.suffix}"))
    assert BOP(root).sensor == "cam1"
    for path in root.glob("test/*/scene_camera_cam1.json"):
        shutil.copy(path, path.with_name("scene_camera_xyz.json"))
        shutil.copytree(path.with_name("rgb_cam1"), path.with_name("gray_xyz"))
    assert_equal(list(BOP(root, sensor="cam1", load=EVERYTHING)), expected)
    assert BOP(root, sensor="xyz").source_of(0).endswith("gray_xyz/000002.png")
    for sensor in (None, "cam2"):
        with pytest.raises(ValueError, match="as sensor: cam1, xyz"):
            BOP(root, sensor=sensor)


def test_layouts_that_are_not_read_are_named(root):
    (root / "onboarding_static/obj_000001_up").mkdir(parents=True)
    tar(root / "train_aria/clip-001849.tar", {"000000.cameras.json": b"{}"})
    write(root / "views.json", [{"scene_id": 1, "im_id": [["cam1", 2]]}])
    write(root / "test/000048/scene_camera.json", {2: {"cam_model": {}}})
    for options, name in [
        ({"split": "onboarding"}, "onboarding layout"),
        ({"split": "train"}, "HOT3D's clips"),
        ({"scenes": [1], "targets": "views.json"}, "several views"),
        ({}, "fisheye"),
    ]:
        with pytest.raises(ValueError, match=f"{name}.*not read"):
            BOP(root, **options)


def test_targets_keep_the_most_visible_instances(root):
    target = {"scene_id": 48, "im_id": 2, "obj_id": 5, "inst_count": 1}
    write(root / "test_targets_bop19.json", [target, {"scene_id": 1, "im_id": 10}])
    found = [(s["scene_id"], s["gt_id"]) for s in BOP(root, instances=True, targets=True)]
    assert found == [(1, 0), (1, 1), (1, 2), (48, 0)]
    (frame,) = BOP(root, targets=True, scenes=[48])
    assert frame["visible_fraction"].tolist() == [np.float32(0.7)] and len(frame["masks"]) == 1
    path = write(root / "more.json", [target, target | {"im_id": 77}])
    with pytest.warns(UserWarning, match="scene 48, image 77"):
        assert len(BOP(root, targets=path)) == 1


def test_real_targets(data_dir):
    with pytest.warns(UserWarning, match="partial copy"):
        counts = [len(BOP(data_dir / "bop/lmo", instances=True, targets=t)) for t in (None, True)]
    assert counts == [1517, 1445]


@pytest.mark.parametrize("truth", [True, False])
def test_instances_from_detections(tmp_path, truth):
    root = bop(tmp_path, truth=truth)
    path = write(root / "found.json", [detection(1, 10, 9, 0.9), detection(), detection(score=0.1)])
    first, second = BOP(root, detections=path, min_score=0.5, crop=1)
    assert [(s["detection_id"], s["obj_id"], s["im_id"]) for s in (first, second)] == [
        (1, 5, 2),
        (0, 9, 10),
    ]
    assert first["score"] == 0.5 and "pose" not in first and first["mask"].sum() == 6
    assert (first["box"] + np.tile(first["origin"], 2)).tolist() == [2, 1, 5, 3]
    write(root / "targets.json", [{"scene_id": 1, "im_id": 10, "obj_id": 9, "inst_count": 1}])
    assert len(BOP(root, detections="found.json", targets="targets.json")) == 1
    write(path, [detection() | {"segmentation": None}])
    assert "mask" not in BOP(root, detections=path)[0]


@pytest.mark.parametrize(
    ("records", "cause"),
    [
        ({"1/2": []}, "a JSON list"),
        ([detection(), {"scene_id": 1}], "entry 1 has no 'image_id'"),
        ([detection() | {"segmentation": [[1, 2, 3, 4]]}], "entry 0 .* not a run-length"),
        ([detection(scene_id=48)], r"\(6, 8\), but its frame's is \(10, 12\)"),
    ],
)
def test_bad_detections(root, records, cause):
    with pytest.raises(BadFileError, match=f"found.json: .*{cause}"):
        BOP(root, detections=write(root / "found.json", records))[0]


def test_a_textured_model(root):
    mesh = more_formats()["textured ply"].replace(b"comment", b"comment TextureFile a.png\ncomment")
    (root / "models_cad/obj_000005.ply").write_bytes(mesh)
    picture().save(root / "models_cad/a.png")
    assert_array_equal(BOP(root).model(5).texture, picture())
    assert BOP(root).model(5, texture=False).texture is None


def test_symmetries_become_transforms():
    axis, offset, flip = np.array([1.0, 2, 2]), np.array([0.1, 0, 0]), np.diag([1.0, -1, -1, 1])
    info = ModelInfo(0.2, flip[None], axis[None], offset[None])
    transforms = info.symmetries(max_step=0.4)
    turns = Rotation.from_rotvec(np.arange(8)[:, None] * np.pi / 4 * axis / 3).as_matrix()
    assert_allclose(transforms[:8, :3, :3], turns, atol=1e-12)
    assert_allclose(transforms[:8] @ [*offset + axis, 1], [[*offset + axis, 1]] * 8)
    assert_allclose(transforms[8:], transforms[:8] @ flip)
    assert len(info.symmetries()) == 2 * 315
    plain = ModelInfo(0.2, np.zeros((0, 4, 4)), np.zeros((0, 3)), np.zeros((0, 3)))
    assert plain.symmetries().tolist() == [np.eye(4).tolist()]
