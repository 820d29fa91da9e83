"""Masks from COCO's run-length encoding."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from benchmarks.harness import Options, Peer, Row, compare, optional, within
from pyrobust import image

SIZE = 480, 640


def rows(options: Options) -> Iterator[Row]:
    coco = optional("pycocotools.mask")
    if options.device != "cpu" or coco is None:
        return
    y, x = np.mgrid[: SIZE[0], : SIZE[1]]
    discs = np.dstack([np.hypot(y - 240, x - 150 - 40 * n) < 40 + 10 * n for n in range(8)])
    records = coco.encode(np.asfortranarray(discs, np.uint8))
    changes = np.flatnonzero(np.diff(discs[..., 4].T.ravel())) + 1
    plain = {"counts": np.diff([0, *changes, y.size]).tolist(), "size": list(SIZE)}
    for work, rle, peer in [
        ("a compressed mask", records[4], lambda: coco.decode(records[4])),
        ("a plain mask", plain, lambda: coco.decode(coco.frPyObjects(plain, *SIZE))),
        ("8 compressed masks", records, lambda: coco.decode(records).transpose(2, 0, 1)),
    ]:
        yield compare(
            f"decode_rle {work}, 480x640",
            options,
            lambda rle=rle: image.decode_rle(rle).view(np.uint8),
            {"pycocotools": Peer(peer, within(0))},
            target=1,
        )
