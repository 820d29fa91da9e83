"""PLY: vertices, faces as triangles, and texture coordinates."""

from __future__ import annotations

import numpy as np

from pyrobust.io._cloud import Parsed, assemble, check_count
from pyrobust.io._cloud_formats.ply_body import Lists, Table, ranks, read_tables
from pyrobust.io._cloud_formats.ply_header import parse_header
from pyrobust.io._source import Refusal

_END_OF_STRIP = -1
_UV_NAMES = [("texture_u", "texture_v"), ("s", "t"), ("u", "v"), ("texture_s", "texture_t")]


def parse(data: bytes, max_points: int) -> Parsed:
    header = parse_header(data)
    count = next((element.rows for element in header.elements if element.name == "vertex"), None)
    if count is None:
        raise Refusal("its PLY header describes no vertex element")
    check_count(count, max_points)
    tables = read_tables(data, header)
    columns = {
        name: values if isinstance(values, np.ndarray) else _by_point(values)
        for name, values in tables["vertex"].items()
    }
    faces = uv = None
    if polygons := _indices(tables.get("face", {}), 0, count):
        faces = fans(polygons)
        uv = _corner_uv(tables["face"].get("texcoord"), polygons)
    elif strips := _indices(tables.get("tristrips", {}), _END_OF_STRIP, count):
        faces = _strip_triangles(strips)
    if faces is not None and uv is None:
        uv = _vertex_uv(tables["vertex"], faces)
    return Parsed(assemble(columns, faces=faces, uv=uv), header.textures)


def _by_point(lists: Lists) -> np.ndarray:
    """(N, K) if all the lists are as long, or else N arrays."""
    lengths, values = lists
    if (lengths == lengths[:1]).all():
        return values.reshape(len(lengths), lengths.max(initial=0))
    values = values.astype(values.dtype.newbyteorder("="))
    return np.array(np.split(values, lengths.cumsum()[:-1]), object)


def _corner_uv(lists: np.ndarray | Lists | None, polygons: Lists) -> np.ndarray | None:
    if not isinstance(lists, Lists) or not len(lists.values):
        return None
    is_mapped = lists.lengths > 0
    if (wrong := is_mapped & (lists.lengths != 2 * polygons.lengths)).any():
        face = wrong.argmax()
        raise Refusal(
            f"face {face} has {polygons.lengths[face]} corners, "
            f"but {lists.lengths[face]} texcoord values"
        )
    uv = np.zeros((len(polygons.values), 2), np.float32)
    uv[np.repeat(is_mapped, polygons.lengths)] = lists.values.reshape(-1, 2)
    return uv[fans(Lists(polygons.lengths, np.arange(len(uv))))]


def _vertex_uv(vertices: Table, faces: np.ndarray) -> np.ndarray | None:
    for names in _UV_NAMES:
        u, v = map(vertices.get, names)
        if isinstance(u, np.ndarray) and isinstance(v, np.ndarray):
            return np.stack([u, v], axis=1).astype(np.float32).take(faces, axis=0)
    return None


def _indices(table: Table, lowest: int, count: int) -> Lists | None:
    if not any(len(v.lengths if isinstance(v, Lists) else v) for v in table.values()):
        return None
    all_lists = {name: v for name, v in table.items() if isinstance(v, Lists)}
    names = [name for name in all_lists if name.startswith("vertex_ind")] or list(all_lists)
    if len(names) != 1:
        raise Refusal(f"its faces have no vertex_indices list, only: {', '.join(table)}")
    lists = all_lists[names[0]]
    values = lists.values.astype(np.int64)
    wrong = (values < lowest) | (values >= count) | (values != lists.values)
    if wrong.any():
        raise Refusal(f"a face uses vertex {lists.values[wrong][0]}, but there are {count}")
    return Lists(lists.lengths, values)


def fans(polygons: Lists) -> np.ndarray:
    lengths, values = polygons
    if (lengths == 3).all():
        return values.reshape(-1, 3)
    triangles = np.maximum(lengths - 2, 0)
    first = np.repeat(lengths.cumsum() - lengths, triangles)
    second = first + 1 + ranks(triangles)
    return values[np.stack([first, second, second + 1], axis=1)]


def _strip_triangles(strips: Lists) -> np.ndarray:
    values = np.insert(strips.values, strips.lengths.cumsum(), _END_OF_STRIP)
    position = np.arange(len(values))
    last_end = np.maximum.accumulate(np.where(values == _END_OF_STRIP, position, -1))
    third = position[position - last_end >= 3]
    swap = (third - last_end[third] + 1) % 2  # every other triangle is wound the other way
    a, b, c = values[third - 2 + swap], values[third - 1 - swap], values[third]
    return np.stack([a, b, c], axis=1)[(a != b) & (b != c) & (a != c)]
