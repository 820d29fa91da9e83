"""Scores pose hypotheses on one RGB-D frame of a BOP dataset, and refines the best by ICP.

python examples/pose.py data/lmo estimates.csv [--device cuda]
"""

import argparse
import csv

import numpy as np
import torch
from PIL import Image, ImageDraw

from pyrobust import datasets, image, points, pose


def read_estimates(path, scene_id, im_id, obj_id):
    """The poses of one object in a results file of the BOP challenge, most confident first."""
    with open(path, newline="", encoding="utf-8-sig") as file:
        rows = [
            row
            for row in csv.DictReader(file)
            if [int(row[key]) for key in ("scene_id", "im_id", "obj_id")]
            == [scene_id, im_id, obj_id]
        ]
    if not rows:
        raise SystemExit(f"{path} has no estimate of object {obj_id} in frame {im_id}")
    poses = np.tile(np.eye(4, dtype=np.float32), (len(rows), 1, 1))
    for T, row in zip(poses, sorted(rows, key=lambda row: -float(row["score"]))):
        T[:3, :3] = np.array(row["R"].split(), float).reshape(3, 3)
        T[:3, 3] = np.array(row["t"].split(), float) / 1000
    return torch.from_numpy(poses)


def perturbed(poses, count, radians=0.03, metres=0.004):
    """`count` copies of each pose, turned about the object's origin and moved at random."""
    poses = poses.repeat(count, 1, 1)
    turn = torch.randn(len(poses), 3, 3) * radians / 2**0.5
    poses[:, :3, :3] @= torch.linalg.matrix_exp(turn - turn.mT)
    poses[:, :3, 3] += torch.randn(len(poses), 3) * metres
    return poses


def scores(found):
    """Stands in for ZePHyR's network: how much of the model agrees in depth, shade and normal."""
    *_, value, depth, cosine = found.features.unbind(-1)
    agreement = torch.exp(-((depth / 0.01) ** 2) - (value / 0.3) ** 2) * cosine.clamp(min=0)
    return (agreement * found.valid).mean(dim=1)


def refine(T, model, model_normals, depth, K):
    """Point-to-plane ICP, from the side of the model that faces the camera to the scene."""
    scene = points.from_depth(depth, K, organized=True)
    normals = points.depth_normals(depth, K)
    placed = points.transform(model, T)
    reach = model.norm(dim=1).max() + 0.02
    near = ((scene - T[:3, 3]).norm(dim=2) < reach) & normals.isfinite().all(dim=2)
    facing = (model_normals @ T[:3, :3].T * placed).sum(dim=1) < 0
    return points.icp(model[facing], scene[near], 0.01, init=T, target_normals=normals[near])


def add_error(vertices, T, truth):
    """ADD: the mean distance between the vertices under two poses."""
    return (points.transform(vertices, T) - points.transform(vertices, truth)).norm(dim=1).mean()


def draw(rgb, K, model, poses, path):
    """The frame once for each pose, with the model's points over it."""
    panels = []
    for label, T in poses.items():
        panel = Image.fromarray(rgb)
        pen = ImageDraw.Draw(panel)
        pen.point(points.project(points.transform(model, T), K).flatten().tolist(), "lime")
        pen.text((8, 8), label, "white", stroke_width=2, stroke_fill="black", font_size=20)
        panels.append(np.asarray(panel))
    Image.fromarray(np.hstack(panels)).save(path)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("root", help="a BOP dataset, such as LM-O")
    parser.add_argument("estimates", help="a CSV file in the BOP challenge's format")
    parser.add_argument("--scene", type=int, default=2)
    parser.add_argument("--frame", type=int, default=3)
    parser.add_argument("--object", type=int, default=5, help="its model needs normals and colours")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--out", default="poses.png")
    args = parser.parse_args(arguments)
    torch.manual_seed(0)

    def on_device(array):
        return torch.as_tensor(array, device=args.device)

    dataset = datasets.BOP(
        args.root, instances=True, complete_only=True, scenes=[args.scene], obj_ids=[args.object]
    )
    (wanted,) = np.nonzero(dataset.im_ids == args.frame)
    if not len(wanted):
        parser.error(f"object {args.object} is only in the frames {dataset.im_ids.tolist()}")
    sample, mesh = dataset[wanted[0]], dataset.model(args.object)
    rgb, depth, truth = (on_device(sample[key]) for key in ("rgb", "depth", "pose"))
    vertices, K = on_device(mesh.points), sample["K"]
    chosen = points.farthest_point_sample(vertices, min(2000, len(vertices)))
    model, normals, colors = (on_device(a)[chosen] for a in (vertices, mesh.normals, mesh.colors))

    estimates = read_estimates(args.estimates, args.scene, args.frame, args.object)
    hypotheses = on_device(torch.cat([estimates, perturbed(estimates, 1000 // len(estimates))]))
    blurred = image.gaussian_blur(rgb, 5)
    found = pose.hypothesis_features(blurred, depth, K, hypotheses, model, normals, colors)
    print(f"{len(found.kept)} of {len(hypotheses)} hypotheses fit the depth")
    if not len(found.kept):
        raise SystemExit("there is nothing to refine")
    best = hypotheses[found.kept[scores(found).argmax()]]
    refined = refine(best, model, normals, depth, K).transform

    poses = {"first estimate": hypotheses[0], "best hypothesis": best, "after ICP": refined}
    for label, T in poses.items():
        print(f"ADD {label}: {1000 * add_error(vertices, T, truth):.1f} mm")
    print(f"A tenth of the diameter: {100 * dataset.model_info(args.object).diameter:.1f} mm")
    draw(sample["rgb"], K, model, poses, args.out)
    print(f"Drew the poses in {args.out}")


if __name__ == "__main__":
    main()
