"""Writers of small files in every format, independent of the readers."""

import io
import re
import struct
import zlib

import numpy as np
import OpenEXR
import tifffile
from PIL import Image

OLD_NAMES = {"i1": "char", "u1": "uchar", "i2": "short", "u2": "ushort"}
OLD_NAMES |= {"i4": "int", "u4": "uint", "f4": "float", "f8": "double"}
PLY_ENCODINGS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
PCD_ENCODINGS = ["ascii", "binary", "binary_compressed"]


def picture(height=40, width=56):
    noise = np.random.default_rng(0).integers(0, 256, (height // 4, width // 4, 3), np.uint8)
    return Image.fromarray(noise).resize((width, height), Image.Resampling.BICUBIC)


def encoded(image, format, **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    stream = io.BytesIO()
    image.save(stream, format, **options)
    return stream.getvalue()


def tiff(values, **options):
    stream = io.BytesIO()
    tifffile.imwrite(stream, values, **options)
    return stream.getvalue()


def npy(values):
    stream = io.BytesIO()
    np.save(stream, values)
    return stream.getvalue()


def exr(channels, **header):
    stream = io.BytesIO()
    OpenEXR.File(header, {name: np.array(v, order="C") for name, v in channels.items()}).write(
        stream
    )
    return stream.getvalue()


def padded(jpeg, padding):
    """With `padding` before each marker that follows picture data."""
    start = jpeg.index(b"\xff\xda") + 2
    markers = rb"(?=\xff[\xc4\xd0-\xd7\xd9\xda])"
    return jpeg[:start] + re.sub(markers, lambda _: padding, jpeg[start:])


def restarting_jpeg(progressive=False, picture_size=(40, 56)):
    import cv2

    options = [cv2.IMWRITE_JPEG_RST_INTERVAL, 3, cv2.IMWRITE_JPEG_PROGRESSIVE, int(progressive)]
    return cv2.imencode(".jpg", np.array(picture(*picture_size)), options)[1].tobytes()


def png(width, height, rows, bits=8, colour=0, extra=()):
    return png_of_pieces(width, height, [zlib.compress(rows)], bits, colour, extra)


def png_of_pieces(width, height, pieces, bits=8, colour=0, extra=()):
    header = struct.pack(">IIBBBBB", width, height, bits, colour, 0, 0, 0)
    chunks = [(b"IHDR", header), *extra, *((b"IDAT", each) for each in pieces), (b"IEND", b"")]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        for kind, body in chunks
    )


def ply(columns, faces=(), encoding="ascii", newline="\n", gap=" ", old=True, faces_first=False):
    order = PLY_ENCODINGS[encoding]

    def row(values):
        if not order:
            return (gap.join(repr(value.item()) for value in values) + newline).encode()
        return b"".join(np.array(v, v.dtype.newbyteorder(order)).tobytes() for v in values)

    def name(dtype):
        return OLD_NAMES[dtype.str[1:]] if old else dtype.name

    rows = list(zip(*columns.values()))
    vertex = [f"element vertex {len(rows)}"]
    vertex += [f"property {name(values.dtype)} {key}" for key, values in columns.items()]
    face = [f"element face {len(faces)}", "property list uchar int vertex_indices"]
    face += ["property short material"]
    parts = [
        (vertex, [row(values) for values in rows]),
        (face, [row([np.uint8(len(f)), *np.array(f, np.int32), np.int16(7)]) for f in faces]),
    ]
    first, second = reversed(parts) if faces_first else parts
    lines = ["ply", f"format {encoding} 1.0", "comment no end_header yet: café"]
    lines += [*first[0], *second[0], "end_header", ""]
    return newline.join(lines).replace(" ", gap).encode() + b"".join(first[1] + second[1])


def pcd(columns, encoding="ascii", height=1, newline="\n"):
    arrays = [values[:, None] if values.ndim == 1 else values for values in columns.values()]
    count = len(arrays[0])
    lines = [
        "# .PCD v0.7",
        "VERSION 0.7",
        "FIELDS " + " ".join(columns),
        "SIZE " + " ".join(str(a.itemsize) for a in arrays),
        "TYPE " + " ".join(a.dtype.kind.upper() for a in arrays),
        "COUNT " + " ".join(str(a.shape[1]) for a in arrays),
        f"WIDTH {count // height}",
        f"HEIGHT {height}",
        f"POINTS {count}",
        f"DATA {encoding}",
    ]
    body = b""
    if encoding == "ascii":
        lines += [" ".join(repr(v) for a in arrays for v in a[i].tolist()) for i in range(count)]
    elif encoding == "binary":
        body = b"".join(a[i].tobytes() for i in range(count) for a in arrays)
    else:
        planes = b"".join(a.tobytes() for a in arrays)
        runs = [planes[i : i + 32] for i in range(0, len(planes), 32)]
        packed = b"".join(bytes([len(run) - 1]) + run for run in runs)  # LZF, literals only
        body = struct.pack("<II", len(packed), len(planes)) + packed
    return newline.join([*lines, ""]).encode() + body


def xyz(count=12, dtype="f4"):
    values = np.random.default_rng(1).normal(size=(3, count)).astype(dtype)
    return dict(zip("xyz", values))


def images():
    photo = picture()
    depth = np.asarray(photo)[..., 0].astype(np.uint16) * 200
    return {
        "jpeg": encoded(photo, "JPEG"),
        "progressive jpeg": encoded(photo, "JPEG", progressive=True),
        "cmyk jpeg": encoded(photo.convert("CMYK"), "JPEG"),
        "grey jpeg": encoded(photo.convert("L"), "JPEG"),
        "png": encoded(photo, "PNG"),
        "alpha png": encoded(photo.convert("RGBA"), "PNG"),
        "palette png": encoded(photo.quantize(9), "PNG"),
        "16-bit png": encoded(depth, "PNG"),
        "tiff": encoded(photo, "TIFF"),
        "16-bit tiff": encoded(depth, "TIFF"),
        "lzw tiff": encoded(photo, "TIFF", compression="tiff_lzw"),
        "webp": encoded(photo, "WEBP"),
        "lossless webp": encoded(photo, "WEBP", lossless=True),
        "extended webp": encoded(photo, "WEBP", xmp=b"<x/>"),
        "bmp": encoded(photo, "BMP"),
        "gif": encoded(photo, "GIF"),
    }


def clouds():
    columns = xyz() | {name: np.arange(12, dtype="u1") for name in ("red", "green", "blue")}
    packed = xyz() | {"rgb": np.arange(12, dtype="u4"), "histogram": np.ones((12, 2), "f4")}
    files = {f"{encoding} pcd": pcd(packed, encoding, 3) for encoding in PCD_ENCODINGS}
    for encoding in PLY_ENCODINGS:
        files[f"{encoding} ply"] = ply(columns, [[0, 1, 2], [3, 4, 5]], encoding)
        files[f"{encoding} polygon ply"] = ply(columns, [[0, 1, 2], [3, 4, 5, 6]], encoding)
    return files


OBJ = b"""# a square and a triangle
mtllib square.mtl
o square
v 0 0 0
v 1 0 0
v 1 1 0
v 0 1 0  # the last corner
vt 0 0
vt 1 0
vt 1 1 0
vn 0 0 2
usemtl paint
f 1/1/1 2/2/1 3/3/1 4/1/1
v 5 5 5.5
f -1//1 1//1 2//1
"""


def more_formats():
    """Files that Pillow or Open3D cannot check, by a name that ends as the fuzzer expects."""
    photo = np.array(picture(16, 24))
    depth = photo[..., 0].astype(np.uint16) * 200
    table = np.stack(list(xyz().values()), axis=1)
    coloured = clouds()["ascii ply"]
    return {
        "padded jpeg": padded(restarting_jpeg(), bytes(20)),
        "padded progressive jpeg": padded(restarting_jpeg(True), bytes(20)),
        "tiled tiff": tiff(depth, tile=(16, 16), compression="zlib", predictor=True, byteorder=">"),
        "planar tiff": tiff(photo.transpose(2, 0, 1), photometric="rgb", planarconfig="separate"),
        "float tiff": tiff(depth.astype("f8"), compression="zstd", bigtiff=True),
        "bool tiff": tiff(depth > 9000),
        "palette tiff": encoded(picture().quantize(9), "TIFF", compression="packbits"),
        "pgm": b"P5 24 16 65535\n" + depth.astype(">u2").tobytes(),
        "ascii ppm": b"P3\n# two pixels\n2 1\n15\n0 1 2 13 14 15\n",
        "pfm": b"Pf\n24 16\n-1.0\n" + depth.astype("<f4").tobytes(),
        "exr": exr({"RGB": photo.astype("f2"), "Z": depth.astype("f4")}),
        "image npy": npy(depth),
        "points npy": npy(table),
        "obj": OBJ,
        "xyz": b"# scan\n1 2 3\n4.5 -5 6e2\n",
        "titled xyz": b"x,y,z,red,green,blue\n1,2,3,4,5,6\n7,8,9,10,11,12\n",
        "bin": table.tobytes(),
        "two-line ply": re.sub(rb"(\.\d+) (\d+ \d+ \d+\n)", rb"\1\n\2", coloured),
        "textured ply": ply(xyz() | {"s": table[:, 0], "t": table[:, 1]}, [[0, 1, 2, 3]]),
    }
