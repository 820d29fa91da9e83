"""Writes small datasets in the layouts that the classes read."""

import io
import json
import tarfile

import numpy as np
from PIL import Image

from tests.io.samples import ply

ROTATION = [0, -1, 0, 1, 0, 0, 0, 0, 1]


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def bop(root, split="test", colour="rgb/{}.png", depth="depth/{}.png", truth=True):
    """Scenes 1 and 48, of different sizes, with frames 2 and 10. Object 9 is hidden."""
    for scene_id, size in [(1, (6, 8)), (48, (10, 12))]:
        scene = root / split / f"{scene_id:06d}"
        files = {"scene_camera": {}, "scene_gt": {}, "scene_gt_info": {}}
        for im_id in (10, 2):
            stem = f"{im_id:06d}"
            shape = size if colour.startswith("gray") else (*size, 3)
            save(scene / colour.format(stem), np.full(shape, im_id, np.uint8))
            save(scene / depth.format(stem), np.full(size, 5000, np.uint16))
            K = [500 + im_id, 0, 4, 0, 501, 3, 0, 0, 1]
            files["scene_camera"][im_id] = {"cam_K": K, "depth_scale": im_id / 10}
            files["scene_gt"][im_id] = [
                {"obj_id": obj_id, "cam_R_m2c": ROTATION, "cam_t_m2c": [10, 20, 100 * obj_id]}
                for obj_id in (5, 9, 5)
            ]
            files["scene_gt_info"][im_id] = [
                {"bbox_obj": [-1, 2, 5, 4], "bbox_visib": box, "visib_fract": fraction}
                for box, fraction in [([1, 2, 3, 4], 0.7), ([-1] * 4, 0), ([0, 0, 1, 1], 0.1)]
            ]
            for gt_id in range(3 * truth):
                mask = np.zeros(size, np.uint8)
                mask[gt_id] = 255
                save(scene / f"mask_visib/{stem}_{gt_id:06d}.png", mask)
        for name in files if truth else ["scene_camera"]:
            (scene / f"{name}.json").write_text(json.dumps(files[name], indent=1))
    models = root / "models_cad"
    models.mkdir(exist_ok=True)
    (models / "obj_000005.ply").write_bytes(ply(dict.fromkeys("xyz", np.float32([0, 40]))))
    info = {
        "diameter": 70,
        "symmetries_discrete": [[-1, 0, 0, 40, 0, -1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1]],
        "symmetries_continuous": [{"axis": [0, 0, 1], "offset": [20, 0, 0]}],
    }
    (models / "models_info.json").write_text(json.dumps({5: info}))
    return root


def crops(folder, names):
    for name in names:
        save(folder / name, np.full((16, 8, 3), 100, np.uint8))


def rle(mask):
    changes = np.flatnonzero(np.diff(mask.T.ravel(), prepend=False))
    return {"counts": np.diff([0, *changes, mask.size]).tolist(), "size": list(mask.shape)}


def tar(path, members, format=tarfile.PAX_FORMAT):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w", format=format) as archive:
        for name, data in members.items():
            info = tarfile.TarInfo(name)
            info.size, info.mtime = len(data), 0.5 if format == tarfile.PAX_FORMAT else 0
            archive.addfile(info, io.BytesIO(data))
    return path


def imagewise(split):
    """By name, the files of a scenewise split in the imagewise layout."""
    files = {}
    for scene in sorted(split.iterdir()):
        for kind in ("camera", "gt", "gt_info"):
            for im_id, record in json.loads((scene / f"scene_{kind}.json").read_text()).items():
                files[f"{scene.name}_{int(im_id):06d}.{kind}.json"] = json.dumps(record).encode()
        for path in [*scene.glob("rgb/*"), *scene.glob("depth/*")]:
            key = f"{scene.name}_{path.stem}"
            files[f"{key}.{path.parent.name}{path.suffix}"] = path.read_bytes()
            for kind in ("mask", "mask_visib"):
                if paths := sorted(scene.glob(f"{kind}/{path.stem}_*")):
                    masks = {n: rle(np.array(Image.open(p)) > 0) for n, p in enumerate(paths)}
                    files[f"{key}.{kind}.json"] = json.dumps(masks).encode()
    return dict(sorted(files.items()))


def detection(scene_id=1, image_id=2, category_id=5, score=0.5):
    mask = np.zeros((6, 8), bool)
    mask[1:3, 2:5] = True
    ids = {"scene_id": scene_id, "image_id": image_id, "category_id": category_id}
    return ids | {"bbox": [2, 1, 3, 2], "score": score, "segmentation": rle(mask)}
