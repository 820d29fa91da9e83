"""BOP's PNGs to batches of object crops and sampled clouds with normals.

A sample is one object: three 480x640 PNGs give a 128x128 crop, and 1,024 points of its mask with
normals from their 30 nearest neighbours. No pipeline keeps a frame for its other objects.
In the first row pyrobust decodes whole frames, as OpenCV must. In the second, `crop=1` tells it
the box. DALI's decoder is told the box in both.
"""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image

import pyrobust
from benchmarks.harness import OURS, Options, Row, optional
from benchmarks.pipeline.race import Batch, Files, Pipeline, endless, race, spdl_modes, with_dali
from benchmarks.pipeline.reid_peers import MEAN, STD
from pyrobust import datasets, image, points

BATCH, SIDE, POINTS, NEIGHBOURS, FRAMES = 8, 128, 1024, 30, 8


def write_split(lmo: Path, root: Path) -> None:
    """Frame 3 many times, with masks of the pixels that lie near each object's model."""
    real, scene = lmo / "test/000002", root / "train/000002"
    for folder in ("rgb", "depth", "mask_visib"):
        (scene / folder).mkdir(parents=True)
    for name in ("scene_camera.json", "scene_gt.json", "scene_gt_info.json"):
        entry = json.loads((real / name).read_text())["3"]
        (scene / name).write_text(json.dumps(dict.fromkeys(range(FRAMES), entry)))
    dataset = datasets.BOP(lmo, complete_only=True)
    frame = dataset[0]
    cloud = np.nan_to_num(points.from_depth(frame["depth"], frame["K"], organized=True))
    for gt_id, (obj_id, pose) in enumerate(zip(frame["obj_ids"], frame["poses"])):
        model = points.transform(dataset.model(obj_id, "models_eval").points, pose)
        near = points.ball_query(cloud.reshape(-1, 3), model, 0.01, 1).indices >= 0
        mask = Image.fromarray(near.reshape(480, 640) * np.uint8(255))
        for im_id in range(FRAMES):
            mask.save(scene / f"mask_visib/{im_id:06d}_{gt_id:06d}.png")
    for im_id in range(FRAMES):
        for folder in ("rgb", "depth"):
            (scene / f"{folder}/{im_id:06d}.png").symlink_to(
                real.absolute() / folder / "000003.png"
            )


def our_sample(sample: dict[str, Any]) -> Batch:
    crop = image.preprocess(sample["rgb"], (SIDE, SIDE), boxes=sample["box"], mean=MEAN, std=STD)
    cloud = points.sample_depth(
        sample["depth"], sample["K"], POINTS, scale=sample["depth_scale"], mask=sample["mask"]
    ).points
    return {"image": crop, "points": cloud, "normals": points.estimate_normals(cloud, NEIGHBOURS)}


class WithOpen3D:
    """The same with OpenCV and Open3D, touching only the pixels in the box."""

    def __init__(self, root: Path, dataset: datasets.BOP) -> None:
        self.scene = root / "train/000002"
        keys = ("im_id", "gt_id", "box", "K", "depth_scale")
        self.records = [[sample[key] for key in keys] for sample in dataset]

    def colour_file(self, index: int) -> tuple[str, np.ndarray]:
        im_id, _, box, _, _ = self.records[index]
        return f"{self.scene}/rgb/{im_id:06d}.png", box.astype(np.int32)

    def cloud(self, index: int) -> tuple[np.ndarray, np.ndarray]:
        import open3d

        open3d.utility.set_max_threads(1)  # each core has a worker already
        im_id, gt_id, box, K, scale = self.records[index]
        x0, y0, x1, y1 = box.astype(int)
        names = f"depth/{im_id:06d}.png", f"mask_visib/{im_id:06d}_{gt_id:06d}.png"
        depth, mask = (cv2.imread(f"{self.scene}/{name}", cv2.IMREAD_UNCHANGED) for name in names)
        v, u = np.nonzero((mask[y0:y1, x0:x1] > 0) & (depth[y0:y1, x0:x1] > 0))
        chosen = np.random.choice(len(u), POINTS, replace=len(u) < POINTS)
        u, v = u[chosen] + x0, v[chosen] + y0
        z = depth[v, u] * scale
        xyz = np.stack([(u - K[0, 2]) * z / K[0, 0], (v - K[1, 2]) * z / K[1, 1], z], axis=1)
        cloud = open3d.geometry.PointCloud(open3d.utility.Vector3dVector(xyz))
        cloud.estimate_normals(open3d.geometry.KDTreeSearchParamKNN(NEIGHBOURS))
        cloud.orient_normals_towards_camera_location()
        return xyz.astype(np.float32), np.asarray(cloud.normals, np.float32)

    def sample(self, index: int) -> Batch:
        cv2.setNumThreads(0)
        path, (x0, y0, x1, y1) = self.colour_file(index)
        crop = cv2.resize(cv2.imread(path, cv2.IMREAD_COLOR_RGB)[y0:y1, x0:x1], (SIDE, SIDE))
        planes = crop.transpose(2, 0, 1).astype(np.float32, order="C")
        planes -= MEAN[:, None, None]
        planes /= STD[:, None, None]
        cloud, normals = self.cloud(index)
        return {"image": planes, "points": cloud, "normals": normals}


def dali(peer: WithOpen3D, threads: int, _: bool) -> Iterable[Batch]:
    """DALI has no cloud ops. Its docs advise a parallel external source for work in Python."""
    from nvidia.dali import fn, pipeline_def

    def source(info: Any) -> tuple[np.ndarray, ...]:
        index = info.idx_in_epoch % len(peer.records)
        path, box = peer.colour_file(index)
        return np.fromfile(path, np.uint8), box[:2], box[2:], *peer.cloud(index)

    @pipeline_def(batch_size=BATCH, num_threads=threads, device_id=None, py_num_workers=threads)
    def chain():
        file, start, end, *cloud = fn.external_source(source, 5, batch=False, parallel=True)
        crop = fn.decoders.image_slice(file, start=start, end=end, axis_names="WH", device="cpu")
        crop = fn.resize(crop, size=[SIDE, SIDE])
        return fn.crop_mirror_normalize(crop, mean=MEAN.tolist(), std=STD.tolist()), *cloud

    return with_dali(chain(), ["image", "points", "normals"])


def agree(ours: Batch, theirs: Batch) -> str:
    """The points are drawn at random, so the peer's normals are compared on its own points."""
    assert all(ours[key].shape == theirs[key].shape for key in ours)
    levels = np.abs((ours["image"] - theirs["image"]) * STD[:, None, None]).mean()
    gap = np.median(points.knn(theirs["points"], ours["points"], 1).distances) * 1000
    cosines = (points.estimate_normals(theirs["points"], NEIGHBOURS) * theirs["normals"]).sum(-1)
    degrees = np.degrees(np.arccos(np.median(cosines).clip(-1, 1)))
    assert levels < 2 and gap < 3 and degrees < 0.5, (levels, gap, degrees)
    return f"crops within {levels:.2f} of 255, clouds {gap:.1f} mm, normals {degrees:.2f}°"


def pipelines(root: Path, threads: int) -> dict[str, Pipeline]:
    read = partial(datasets.BOP, root, "train", instances=True, min_visible=0.7, raw_depth=True)
    peer = WithOpen3D(root, read())
    batches = partial(endless, len(peer.records), BATCH)

    def loader(kind: Any, dataset: Any, _: bool) -> Iterable[Batch]:
        return kind(dataset, batch_sampler=batches(), num_workers=threads)

    def spdl_batch(keys: list[int], _: bool) -> Batch:
        return torch.utils.data.default_collate([peer.sample(key) for key in keys])

    found: dict[str, Pipeline] = {
        OURS: partial(loader, pyrobust.DataLoader, read(our_sample)),
        f"{OURS} with crop=1": partial(loader, pyrobust.DataLoader, read(our_sample, crop=1)),
        "torch + OpenCV + Open3D": partial(loader, torch.utils.data.DataLoader, Files(peer.sample)),
    }
    if optional("spdl.pipeline"):
        found |= spdl_modes("OpenCV + Open3D", spdl_batch, batches, threads)
    if optional("nvidia.dali"):
        found["DALI + Open3D"] = partial(dali, peer, threads)
    return found


def rows(options: Options) -> Iterator[Row]:
    if options.device != "cpu" or not optional("open3d"):
        return
    with tempfile.TemporaryDirectory() as folder:
        write_split(options.data / "bop/lmo", Path(folder))
        found = pipelines(Path(folder), options.threads)
        work = "BOP PNGs to crops and clouds with normals"
        yield from race(work, options, found, agree, 3)
