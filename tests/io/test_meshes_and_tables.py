import codecs

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from pyrobust import io
from tests.io.samples import OBJ, clouds, more_formats, npy, pcd, picture, ply, xyz

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
TABLE = np.arange(24, dtype="f4").reshape(6, 4) / 4


def test_ascii_rows_may_span_lines():
    data = more_formats()["two-line ply"]
    assert data.count(b"\n") == clouds()["ascii ply"].count(b"\n") + 12
    np.testing.assert_equal(vars(io.read_points(data)), vars(io.read_points(clouds()["ascii ply"])))
    for wrong in (data[:-10], data.replace(b"vertex 12", b"vertex 11"), data + b"1 2 3\n"):
        with pytest.raises(io.BadFileError, match="header"):
            io.read_points(wrong)


@pytest.mark.parametrize(
    "stamps", [np.array([2**64 - 1, 2**53 + 1, 7], "u8"), np.array([-(2**63), 2**63 - 1, -7])]
)
def test_64_bit_integers_in_text_stay_exact(stamps):
    columns = xyz(3) | {"t": stamps}
    for data in (pcd(columns), ply(columns, old=False)):
        assert io.read_points(data).attributes["t"].tolist() == stamps.tolist()
        with pytest.raises(io.BadFileError, match="where its header says"):
            io.read_points(data.replace(b"%d" % stamps.max(), b"%d" % (int(stamps.max()) + 1)))
    text = io.read_points(b"1 2 3 1700000000123456789", columns="x y z t")
    assert text.attributes["t"].tolist() == [1700000000123456789]


@pytest.mark.parametrize("seen", [[[1, 2], [3, 4]], [[1, 2, 3], []]])
def test_lists_on_vertices_are_kept(seen):
    header = "ply\nformat ascii 1.0\nelement vertex 2\nproperty list uchar int seen\n"
    header += "".join(f"property float {axis}\n" for axis in "xyz") + "end_header\n"
    rows = "".join(" ".join(map(str, [len(each), *each, 7, 8, 9])) + "\n" for each in seen)
    cloud = io.read_points((header + rows).encode())
    assert [each.tolist() for each in cloud.attributes["seen"]] == seen


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b" \t\n\n"])
def test_obj_keeps_its_vertices_in_order(newline):
    mesh = io.read_points(codecs.BOM_UTF8 + OBJ.replace(b"\n", newline), scale=2)
    assert mesh.points[[2, 4]].tolist() == [[2, 2, 0], [10, 10, 11]]
    assert mesh.faces.tolist() == [[0, 1, 2], [0, 2, 3], [4, 0, 1]]
    assert mesh.uv[:2].tolist() == [[[0, 0], [1, 0], [1, 1]], [[0, 0], [1, 1], [0, 0]]]
    assert mesh.normals.tolist() == [[0, 0, 1]] * 5
    assert io.read_points(b"v 0 0 0 1 0.2 0").colors.tolist() == [[255, 51, 0]]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b"f 1 2 6", "vertex 6, but there are 5"),
        (b"f 0 1 2", "vertex 0"),
        (b"f 1/4 2/1 3/1", "texture coordinate 4"),
        (b"f 1 2", "three or more"),
        (b"v 1 2", "3 values"),
        (b"v 1,5 2 3", "decimal point"),
        (b"surf 0 1 0 1 1 2 3 4", "polygon mesh"),
    ],
)
def test_a_bad_line_of_an_obj_is_named(line, cause):
    with pytest.raises(io.BadFileError, match=f"line 16 .*{cause}"):
        io.read_points(OBJ + line)


def test_an_objs_texture_is_found_through_its_material(tmp_path):
    path = tmp_path / "square.obj"
    path.write_bytes(OBJ)
    with pytest.warns(UserWarning, match=r"square\.mtl is missing"):
        assert io.read_points(path).texture is None
    assert io.read_points(path, texture=False).uv is not None
    picture().save(tmp_path / "my paint.png")
    library = "newmtl paint\r\nmap_Kd -s 1 1 1 C:\\art\\my paint.png\r\nnewmtl bare\r\nKd 1 0 0"
    (tmp_path / "square.mtl").write_text(library)
    assert_array_equal(io.read_points(path).texture, picture())
    path.write_bytes(OBJ + b"usemtl bare\nf 1 2 3")
    with pytest.warns(UserWarning, match="only one can be held"):
        assert io.read_points(path).texture is None


@pytest.mark.filterwarnings("ignore::UserWarning:trimesh")
@pytest.mark.parametrize("name", ["fuze", "cube_blender_uv_meshlab"])
def test_real_textured_meshes_read_as_in_trimesh(data_dir, tmp_path, name):
    trimesh = pytest.importorskip("trimesh")
    path = data_dir / f"formats/ply/trimesh/{name}.ply"
    theirs = trimesh.load(path, process=False)
    theirs.export(tmp_path / "mesh.obj")
    for mesh in (io.read_points(path), io.read_points(tmp_path / "mesh.obj")):
        assert_allclose(mesh.points[mesh.faces], theirs.triangles, atol=1e-6)
        assert_allclose(mesh.uv, theirs.visual.uv[theirs.faces], atol=1e-4)
    if name == "fuze":
        assert_array_equal(io.read_points(path).texture, io.read_image(path.parent / "fuze uv.jpg"))


@pytest.mark.parametrize(
    "text",
    [
        "1 2 3\n4 5 6.5",
        "\ufeff# scan 1\r\n1\t2\t3\r\n\r\n4\t5\t6.5\r\n",
        '# scan\nz,id,y,x,\n"3","7","2","1",\n,,,,\n6.5,8,5,4,',
        "# x y z in metres\n1 2 3 # first\n4 5 6.5",
        "1, 2, 3\n4, 5, 6.5\n",
        "//X Y Z Intensity\n2\n1 2 3 9\n4 5 6.5 9\n",
        '"x";"y";"z"\n1;2;3\n4;5;6.5',
    ],
)
def test_xyz_text(text):
    assert io.read_points(text.encode()).points.tolist() == [[1, 2, 3], [4, 5, 6.5]]


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (TABLE.tobytes(), {"dtype": "float32"}),
        (npy(TABLE), {}),
        ("\n".join(" ".join(map(str, row)) for row in TABLE).encode(), {}),
    ],
    ids=["bin", "npy", "xyz"],
)
def test_a_bare_table_is_never_guessed(data, options):
    with pytest.raises(io.BadFileError, match="columns='x y z intensity'"):
        io.read_points(data)
    cloud = io.read_points(data, columns="x y z intensity", scale=2, **options)
    assert_array_equal(cloud.points, 2 * TABLE[:, :3])
    assert_array_equal(cloud.attributes["intensity"], TABLE[:, 3])
    with pytest.raises(io.BadFileError, match="5"):
        io.read_points(data, columns=["x", "y", "z", "_", "_"], **options)


def test_npy_clouds_that_say_what_they_hold():
    assert io.read_points(npy(TABLE.reshape(2, 4, 3))).grid == (2, 4)
    cloud = io.read_points(npy(np.rec.fromarrays(TABLE.T, names="ring,X,Y,Z")))
    assert_array_equal(cloud.points, TABLE[:, 1:])


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        (b"1,5 2,5 3,5\n", {}, "decimal point"),
        (b"1,5;2,5;3,5\n", {}, "decimal point"),
        (b"1,2,3\n#N/A,2,3\n", {}, "line 2"),
        (b"1 2 1.#QNAN\n", {}, "line 1"),
        (b"1,,2,3\n", {}, "empty cell"),
        (b"1 2 3\n4 5\n", {}, "line 2"),
        (b"3\n1 2 3\n4 5 6\n", {}, "number of its points"),
        (npy(np.zeros((3, 50))), {}, "transposed"),
        (b"version https://git-lfs" + b" " * 73, {"columns": "x y z", "dtype": "f4"}, "git lfs"),
    ],
    ids=range(9),
)
def test_bad_tables(data, options, cause):
    with pytest.raises(io.BadFileError, match=cause):
        io.read_points(data, **options)
