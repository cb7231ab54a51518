import gzip
import struct
import tracemalloc

import numpy as np
import pytest
import zstandard
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from splat_densify.data.splats.export import export_splats
from splat_densify.data.splats.moving import moved
from splat_densify.data.splats.ply import read_ply, write_ply
from splat_densify.data.splats.reading import read_splats
from splat_densify.errors import InputError
from tests.splats.splat_samples import (
    LFS_POINTER,
    assert_decodes_to,
    assert_same,
    random_splats,
    splat_transform,
    splat_transform_axes,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
SPLATS = random_splats(20, degree=1)
WIDTHS = 9, 1, 3, 3, 4, 9
NAMES = "a.splat", "a.compressed.ply", "a.spz", "v4.spz"


def spz_header(version=3, count=20, degree=1, flags=0, fraction_bits=12, streams=0):
    return struct.pack("<4sIIBBBB", b"NGSP", version, count, degree, fraction_bits, flags, streams)


def version_4(header, streams, extensions=b"", sizes=None):
    packed = [zstandard.compress(stream) for stream in streams]
    sizes = map(len, streams) if sizes is None else sizes
    table = b"".join(struct.pack("<QQ", len(part), size) for part, size in zip(packed, sizes, strict=True))
    return header + struct.pack("<I12x", 32 + len(extensions)) + extensions + table + b"".join(packed)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """The bytes of `SPLATS` in each format."""
    folder = tmp_path_factory.mktemp("formats")
    for name in NAMES[:3]:
        export_splats(folder / name, SPLATS)
    found = {path.name: path.read_bytes() for path in folder.iterdir()}
    plain = gzip.decompress(found["a.spz"])
    streams = [
        part.tobytes() for part in np.split(np.frombuffer(plain[16:], "u1"), 20 * np.cumsum(WIDTHS[:-1]))
    ]
    v4 = version_4(spz_header(4, fraction_bits=plain[13], streams=6), streams)
    return found | {"v4.spz": v4, "plain": plain, "streams": streams}


@pytest.fixture
def read(tmp_path):
    def read(name, data):
        (tmp_path / name).write_bytes(data)
        return read_splats(tmp_path / name)

    return read


@pytest.mark.parametrize(
    ("name", "degree", "flags"),
    [("a.compressed.ply", 3, []), ("a.spz", 2, ["--spz-version=3"]), ("a.spz", 3, []), ("a.spz", 0, [])],
)
def test_files_of_splat_transform_read_as_it_reads_them(tmp_path, name, degree, flags):
    splats, ending = random_splats(700, degree), name[1:]
    write_ply(tmp_path / "a.ply", splats)
    theirs = splat_transform(tmp_path / "a.ply", tmp_path / name, f"--filter-harmonics={degree}", *flags)
    coarser = {"means": 2**-13, "shN": 0.07} if ending == ".spz" else {}
    ours = read_splats(theirs, splat_transform_axes() if ending == ".spz" else None)
    assert_decodes_to(ours, splats, ending, **coarser)
    exact = dict.fromkeys(("means", "log_scales", "sh0", "shN"), 1e-5)
    assert_decodes_to(ours, read_ply(splat_transform(theirs, tmp_path / "b.ply")), ending, **exact)


def test_version_2_has_three_bytes_of_rotation(files, read):
    expected = read("a.spz", files["a.spz"])
    xyz = expected.quats[:, 1:] * np.sign(expected.quats[:, :1]) * [1, -1, -1]
    streams = [
        *files["streams"][:4],
        np.round(127.5 + 127.5 * xyz).astype("u1").tobytes(),
        files["streams"][5],
    ]
    old = read("a.spz", gzip.compress(spz_header(2, fraction_bits=files["plain"][13]) + b"".join(streams)))
    assert_decodes_to(old, expected, ".spz", rotation=12)
    assert np.median(np.abs((old.quats * expected.quats).sum(axis=1))) > 0.9999


@pytest.mark.parametrize("version", [3, 4])
@pytest.mark.parametrize(
    ("number", "from_usual"),
    [
        (4, np.eye(3)),
        (6, np.diag([1, -1, -1])),
        (8, np.diag([1, 1, -1])),
        (12, [[1, 0, 0], [0, 0, 1], [0, -1, 0]]),
    ],
    ids=["RUB", "RDF", "RUF", "RFU"],
)
def test_the_extension_for_axes_is_followed_and_others_are_skipped(files, read, version, number, from_usual):
    records = struct.pack("<II3sIII", 0x12340001, 3, b"abc", 0xADBE0003, 4, number)
    header = spz_header(version, flags=2, fraction_bits=files["plain"][13])
    data = gzip.compress(header + files["plain"][16:] + records)
    found = read("a.spz", data if version == 3 else version_4(header, files["streams"], records))
    assert_decodes_to(found, moved(SPLATS, np.array(from_usual, float)), ".spz")


def test_an_spz_without_its_gzip_is_read(files, read):
    assert_same(read("a.spz", files["plain"]), read("a.spz", files["a.spz"]))


@pytest.mark.parametrize("name", ["a.ply", "a.sog", "meta.json", *NAMES[:3]])
def test_a_git_lfs_pointer_is_named(read, name):
    with pytest.raises(InputError, match=f"{name} .*git lfs pull"):
        read(name, LFS_POINTER)


def test_degree_4_is_read(read):
    splats = read("a.spz", gzip.compress(spz_header(count=1, degree=4) + bytes(20) + bytes([192] * 72)))
    assert splats.shN[0, 15:, 0].tolist() == [0.5 * sign for sign in (-1, 1, -1, 1, 1, -1, 1, -1, 1)]


def test_an_early_compressed_ply_has_no_ranges_of_colour(files, read):
    header, body = files["a.compressed.ply"].split(b"end_header\n")
    lines = [line for line in header.splitlines(True) if not line.endswith((b"_r\n", b"_g\n", b"_b\n"))]
    early = read("a.ply", b"".join(lines) + b"end_header\n" + body[:48] + body[72:])
    assert_same(
        early,
        read(
            "a.ply",
            header + b"end_header\n" + body[:48] + np.repeat([0, 1], 3).astype("<f4").tobytes() + body[72:],
        ),
    )


def test_the_content_decides_and_a_folder_gives_its_run(files, read, tmp_path):
    assert_same(read("misnamed.ply", files["v4.spz"]), read("misnamed", files["a.spz"]))
    (tmp_path / "checkpoint.pt").touch()
    with pytest.raises(InputError, match="has not finished"):
        read_splats(tmp_path)
    write_ply(tmp_path / "splats.ply", SPLATS)
    assert_same(read_splats(tmp_path), SPLATS.with_sh_degree(3))


ZEROS = bytes(2**25)
REFUSED = {
    "is empty": lambda _: ("a.splat", b""),
    "is a web page": lambda _: ("a.html", b"<!doctype html><html>"),
    "not a PLY, SOG, SPZ or .splat": lambda _: ("a.ksplat", b"\0\1\0\0"),
    "gzipped PLY": lambda f: ("a.ply.gz", gzip.compress(f["a.compressed.ply"])),
    "is no SPZ": lambda _: ("a.spz", gzip.compress(ZEROS, 1)),
    "version 5": lambda _: ("a.spz", spz_header(5) + bytes(16)),
    "version 1": lambda _: ("a.spz", gzip.compress(spz_header(1))),
    "SH degree 9": lambda _: ("a.spz", gzip.compress(spz_header(degree=9))),
    "claims 4,294,967,295": lambda _: ("a.spz", gzip.compress(spz_header(count=2**32 - 1))),
    "claims 1,000,000": lambda _: ("a.spz", gzip.compress(spz_header(count=10**6) + ZEROS[: 29 * 10**6], 1)),
    "more than the 20 Gaussians": lambda _: ("a.spz", gzip.compress(spz_header(flags=2) + ZEROS, 1)),
    "more than its header": lambda _: (
        "a.spz",
        version_4(spz_header(4), [ZEROS] * 6, sizes=20 * np.array(WIDTHS)),
    ),
    "size that its header": lambda f: ("a.spz", f["v4.spz"] + b"x"),
    "cannot be unpacked": lambda f: ("a.spz", f["a.spz"][:-8] + bytes(8)),
    "has 639 bytes": lambda f: ("a.splat", f["a.splat"][:-1]),
    "not a .splat file": lambda _: ("a.splat", np.random.default_rng(0).bytes(3200)),
    "claims 2,000,000,000 rows": lambda f: ("a.ply", f["a.compressed.ply"].replace(b"x 20", b"x 2000000000")),
    "packed_color as uint32": lambda f: (
        "a.ply",
        f["a.compressed.ply"].replace(b"uint packed_c", b"float packed_c"),
    ),
    "`chunk` rows": lambda f: ("a.ply", f["a.compressed.ply"].replace(b"chunk", b"other")),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_a_bad_file_is_named_and_takes_little_memory(files, read, cause):
    name, data = REFUSED[cause](files)
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=f"{name} .*{cause}"):
            read(name, data)
        assert tracemalloc.get_traced_memory()[1] < 2**23
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", NAMES[1:])
def test_a_file_cut_anywhere_is_refused(files, read, name):
    for length in [*range(40), *range(40, len(files[name]), 17), len(files[name]) - 1]:
        with pytest.raises(InputError):
            read(name, files[name][:length])


@pytest.mark.parametrize("name", [*NAMES, "plain"])
@settings(max_examples=60, deadline=None, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(data=st.data())
def test_damage_gives_gaussians_or_an_input_error(files, read, name, data):
    damaged = bytearray(files[name])
    places = st.integers(0, 48) | st.integers(0, len(damaged))
    for place, bytes_, resize in data.draw(
        st.lists(st.tuples(places, st.binary(max_size=4), st.booleans()), max_size=3)
    ):
        damaged[place : place + (1 if resize else len(bytes_))] = bytes_
    try:
        splats = read(name, gzip.compress(damaged) if name == "plain" else damaged)
    except InputError as error:
        assert name in str(error)
    else:
        assert len(splats.drawable()) <= 32
