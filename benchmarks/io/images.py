"""Reading colour and depth images.

pyrobust verifies both checksums of a PNG. kornia-rs leaves out the Adler-32 of its pixels.
"""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from benchmarks.harness import Options, Peer, Row, compare, optional, within
from pyrobust import io


def rows(options: Options) -> Iterator[Row]:
    if options.device != "cpu":
        return
    kornia = optional("kornia_rs")

    def row(work: str, path: Path, kornias: str, target: float | None = None) -> Row:
        """`kornias` names its reader for this kind of file, which spares it a look at the file."""
        read, flag, mode = io.read_image, cv2.IMREAD_COLOR_RGB, "rgb"
        if kornias.endswith("u16"):
            read, flag, mode = io.read_raw_depth, cv2.IMREAD_UNCHANGED, "mono"
        peers = {
            "OpenCV": Peer(lambda: cv2.imread(str(path), flag), within(0)),
            "Pillow": Peer(lambda: np.asarray(Image.open(path)), within(0)),
        }
        if kornia:
            theirs = getattr(kornia.io, f"read_image_{kornias}")
            arguments = [str(path)] if kornias == "jpegturbo" else [str(path), mode]
            peers["kornia-rs"] = Peer(lambda: theirs(*arguments).squeeze(), within(0))
        return compare(work, options, lambda: read(path), peers, target=target)

    scene = options.data / "bop/lmo/test/000002"
    photo, depth = options.data / "rgbd/redwood/color/00000.jpg", scene / "depth/000003.png"
    yield row("read a colour PNG, 480x640", scene / "rgb/000003.png", "png_u8", target=1)
    simple = options.data / "rgbd/tum/TUM_color.png"
    yield row("read a colour PNG with only the Sub filter, 480x640", simple, "png_u8")
    yield row("read a depth PNG, 480x640", depth, "png_u16")
    yield row("read a JPEG, 480x640", photo, "jpegturbo")
    with tempfile.TemporaryDirectory() as folder:
        crop, packed = Path(folder, "crop.jpg"), Path(folder, "depth.tif")
        Image.open(photo).resize((64, 128)).save(crop)
        yield row("read a JPEG, 128x64", crop, "jpegturbo")
        Image.open(depth).save(packed, compression="tiff_adobe_deflate")
        yield row("read a depth TIFF, 480x640", packed, "tiff_u16")
