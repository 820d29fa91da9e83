"""Makes the training samples of a dense pose network from a BOP dataset, and draws some.

python examples/pose_sample.py data/lmo [--split train_pbr] [--backgrounds photos/]
"""

import argparse
import functools

import numpy as np
import torch
from PIL import Image, ImageDraw

import pyrobust
from pyrobust import augment, datasets, image, points, pose

SIDE, CLOUD_POINTS = 128, 1024


class TrainingSample:
    """A dataset's transform: from an instance to what a network is given and must learn."""

    def __init__(self, read_mesh, backgrounds=None):
        self.read_mesh, self.models = read_mesh, {}
        self.recipe = augment.Compose(
            [
                augment.ZoomCrop(SIDE),
                *([augment.RandomBackground(backgrounds)] if backgrounds else []),
                augment.ColorJitter(0.3, 0.3, 0.3, 0.05),
                augment.DepthNoise(0.001, dropout=0.02, patch=3),
                augment.ToTensor(),
            ]
        )

    def model(self, obj_id):
        """The mesh, and the width of a ball about its origin that holds it."""
        if obj_id not in self.models:
            mesh = self.read_mesh(obj_id)
            self.models[obj_id] = mesh, 2 * float(np.linalg.norm(mesh.points, axis=1).max())
        return self.models[obj_id]

    def __call__(self, instance):
        obj_id, T = int(instance["obj_id"]), torch.from_numpy(instance["pose"])
        (mesh, size), depth, K = self.model(obj_id), instance["depth"], instance["K"]
        mask = instance["mask"] if "mask" in instance else visible_part(mesh, T.numpy(), K, depth)
        crop = self.recipe(
            instance["rgb"],
            depth=points.fill_depth(depth, max_distance=3),
            mask=mask,
            boxes=image.mask_boxes(mask),
            K=K,
        )
        # The crop's K draws the labels straight into the crop, at its full resolution.
        drawn = pose.render(mesh, T, crop.K, (SIDE, SIDE), outputs=("mask", "xyz"))
        inner = image.erode(crop.mask, 3)  # depth is least reliable at an outline
        return {
            "rgb": crop.images,
            "depth": crop.depth,
            "cloud": points.sample_depth(crop.depth, crop.K, CLOUD_POINTS, mask=inner).points,
            "K": crop.K,
            "obj_id": obj_id,
            "pose": T,
            "mask": crop.mask,
            "amodal_mask": drawn.mask,
            "coordinates": (drawn.xyz / size + 0.5) * drawn.mask[..., None],
        }


def visible_part(mesh, T, K, depth, tolerance=0.015):
    """For a dataset without masks: BOP's rule, that nothing was measured in front of the object."""
    drawn = pose.render(mesh, T, K, depth.shape, outputs="mask")
    return drawn.mask & ((depth == 0) | (drawn.depth < depth + tolerance))


def depth_picture(depth, distance, size):
    shade = (0.5 + (distance - depth) / (2 * size)).clamp(0.1, 1) * (depth > 0)
    return shade[..., None].expand(-1, -1, 3)


def cloud_picture(sample, mesh, size):
    """The cloud in yellow on the model, seen from 40 degrees to the side."""
    turn = torch.linalg.matrix_exp(torch.tensor([[0, 0, 0.7], [0, 0, 0], [-0.7, 0, 0]]))
    aside, centre = torch.eye(4), sample["pose"][:3, 3]
    aside[:3, :3], aside[:3, 3] = turn, torch.tensor([0, 0, 4.5 * size]) - turn @ centre
    K = [[4 * SIDE, 0, SIDE / 2], [0, 4 * SIDE, SIDE / 2], [0, 0, 1]]
    normals = pose.render(mesh, aside @ sample["pose"], K, (SIDE, SIDE), outputs="normals").normals
    picture = (normals[..., 2:].abs() * 0.6).repeat(1, 1, 3)
    pixels = points.project(points.transform(sample["cloud"], aside), K).round()
    u, v = pixels[((pixels >= 0) & (pixels < SIDE)).all(1)].long().T
    picture[v, u] = torch.tensor([1, 0.9, 0])
    return picture


def panels(sample, maker):
    mesh, size = maker.model(int(sample["obj_id"]))
    masks = (sample["mask"] * 0.65 + sample["amodal_mask"] * 0.35)[..., None].expand(-1, -1, 3)
    return {
        "colour": sample["rgb"].movedim(0, -1),
        "depth": depth_picture(sample["depth"], sample["pose"][2, 3], size),
        "mask, amodal mask": masks,
        "model coordinates": sample["coordinates"],
        "cloud on the model": cloud_picture(sample, mesh, size),
    }


def draw(samples, maker, path):
    """A row for each sample."""
    rows = [panels(sample, maker) for sample in samples]
    grid = torch.cat([torch.cat(list(row.values()), dim=1) for row in rows])
    sheet = Image.fromarray((grid * 255).round().byte().numpy())
    sheet = sheet.resize((2 * sheet.width, 2 * sheet.height), Image.Resampling.NEAREST)
    for column, title in enumerate(rows[0]):
        place = 2 * SIDE * column + 6, 4
        ImageDraw.Draw(sheet).text(place, title, "white", stroke_width=2, stroke_fill="black")
    sheet.save(path)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("root", help="a BOP dataset with depth, such as LM-O")
    parser.add_argument("--split", default="test")
    parser.add_argument("--models", default="models_eval", help="the folder of the meshes")
    parser.add_argument("--backgrounds", help="a folder of pictures to put behind the objects")
    parser.add_argument("--count", type=int, default=4, help="how many samples to draw")
    parser.add_argument("--out", default="samples.png")
    args = parser.parse_args(arguments)

    dataset = datasets.BOP(
        args.root, args.split, instances=True, min_visible=0.5, complete_only=True
    )
    maker = TrainingSample(functools.partial(dataset.model, folder=args.models), args.backgrounds)
    dataset.transform = maker
    loader = pyrobust.DataLoader(dataset, args.count, shuffle=True, num_workers=2, seed=0)

    batch = next(iter(loader))
    for key, value in batch.items():
        print(f"{key:12} {str(value.dtype).removeprefix('torch.'):8} {tuple(value.shape)}")
    draw([dict(zip(batch, values)) for values in zip(*batch.values())], maker, args.out)
    print(f"Drew {len(batch['rgb'])} of {len(dataset)} samples in {args.out}")


if __name__ == "__main__":
    main()
