import tracemalloc
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from splat_densify.data.splats.ply import read_ply, write_ply
from splat_densify.errors import InputError
from tests.splats.splat_samples import assert_same, ply_bytes, properties, random_splats

FORMS = ("binary_little_endian", "binary_big_endian", "ascii")
SMALL = random_splats(3, degree=1)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return tmp_path_factory.mktemp("ply") / "splats.ply"


def read(path, data):
    path.write_bytes(data)
    return read_ply(path)


def test_writes_the_62_floats_of_the_original(path):
    splats = random_splats(5)
    write_ply(path, splats)
    columns = list(properties(splats).items())
    columns[3:3] = [(name, np.zeros(5, np.float32)) for name in ("nx", "ny", "nz")]
    assert len(columns) == 62
    assert path.read_bytes() == ply_bytes(dict(columns))


@settings(max_examples=25)
@given(st.sampled_from([0, 1, 7, 5000]), st.integers(0, 4), st.tuples(*[st.floats(-1e9, 1e9)] * 3))
def test_round_trip_is_exact(path, count, degree, offset):
    splats = random_splats(count, degree, offset=offset)
    write_ply(path, splats)
    loaded = read_ply(path)
    assert loaded.sh_degree == max(degree, 3)
    assert not loaded.shN[:, splats.shN.shape[1] :].any()
    assert_same(loaded.with_sh_degree(degree), splats)


@settings(max_examples=60)
@given(st.integers(0, 4), st.sampled_from(FORMS), st.sampled_from(["\n", "\r\n"]), st.randoms())
def test_reads_any_degree_order_width_and_encoding(path, degree, form, newline, random):
    splats = random_splats(4, degree)
    extras = {"nx": np.ones(4, "f4"), "red": np.ones(4, "u1"), "filter_3D": np.ones(4, "f4")}
    columns = [
        (name, column.astype(random.choice(["f4", "f8"]))) for name, column in properties(splats).items()
    ]
    columns += list(extras.items())[: random.randint(0, 3)]
    random.shuffle(columns)
    faces = ["element face 0", "property list uchar int vertex_indices"]
    data = ply_bytes(dict(columns), form, newline, before=["comment element vertex 99999999"], after=faces)
    assert_same(read(path, data), splats)


def test_reads_what_gsplat_exports(path):
    exporter = pytest.importorskip("gsplat.exporter")
    splats = random_splats(9)
    arrays = splats.means, splats.log_scales, splats.quats, splats.opacity_logits, splats.sh0, splats.shN
    assert_same(read(path, exporter.export_splats(*map(torch.from_numpy, arrays))), splats)


@pytest.mark.parametrize("form", FORMS)
def test_rows_that_cannot_be_drawn_are_kept_and_marked(path, form):
    splats = random_splats(7)
    splats.means[0, 1], splats.shN[1, 4, 2], splats.quats[2] = np.nan, np.inf, 0
    splats.opacity_logits[3:6] = np.nan, np.inf, -np.inf
    loaded = read(path, ply_bytes(properties(splats), form))
    assert_same(loaded, splats)
    assert loaded.drawable().tolist() == [False] * 4 + [True] * 3


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "shift_jis"])
def test_a_comment_may_be_in_any_encoding(path, form, encoding):
    name = ("庭" if encoding == "shift_jis" else "Scène…").encode(encoding)
    data = ply_bytes(properties(SMALL), form, before=["comment NAME", "obj_info NAME"])
    assert_same(read(path, data.replace(b"NAME", name)), SMALL)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("start", "end"), [(b"\xef\xbb\xbf", b""), (b"", b"\n"), (b"", b"\r\n")])
def test_a_byte_order_mark_or_a_last_line_break_does_no_harm(path, form, start, end):
    assert_same(read(path, start + ply_bytes(properties(SMALL), form) + end), SMALL)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_a_header_that_was_edited_by_hand_is_read(path, form, newline):
    splats = SMALL.select([0, 1, 2])
    splats.means[0, 0] = np.frombuffer(b"\n\0\0\n", "f4")[0]  # so that a binary body starts with a LF
    comments = ["comment one \t\r\n  comment two\ncomment three"]
    data = ply_bytes(properties(splats), form, newline, before=comments)
    assert_same(read(path, data.replace(b"ply", b"ply ", 1).replace(b"end_header", b"end_header ")), splats)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("declared", [0, 2])
def test_rows_beyond_the_declared_count_are_named(path, form, newline, declared):
    data = ply_bytes(properties(SMALL), form, newline).replace(b"vertex 3", b"vertex %d" % declared)
    with pytest.raises(InputError, match=f"declares {declared} rows but holds 3"):
        read(path, data)


@pytest.mark.parametrize(
    ("comments", "marked"),
    [
        (["SplatRenderMode: mip"], True),
        (["splatrendermode: MIP"], True),
        (["antialiased 1"], True),
        (["SplatRenderMode: default"], False),
        (["antialiased 1", "antialiased 0"], False),
        (["not antialiased 1"], False),
    ],
)
@pytest.mark.parametrize("place", ["before", "after"])
def test_the_antialiased_mark_is_read_and_written_again(path, comments, marked, place):
    splats = read(path, ply_bytes(properties(SMALL), **{place: [f"comment {text}" for text in comments]}))
    assert splats.antialiased == marked
    write_ply(path.with_name("again.ply"), splats)
    assert read_ply(path.with_name("again.ply")).antialiased == marked


def without(*prefixes):
    return {name: column for name, column in properties(SMALL).items() if not name.startswith(prefixes)}


CLOUD = without("f_", "opacity", "scale", "rot") | {"red": np.ones(3, "u1")}
REFUSED = {
    "a plain point cloud": ply_bytes(CLOUD),
    "a mesh": ply_bytes(CLOUD, "ascii", after=["element face 1", "property list uchar int v"]) + b"3 0 1 2\n",
    "compressed PLY": ply_bytes({"packed_position": np.ones(3, "u1")}),
    "2D Gaussians": ply_bytes(without("scale_2")),
    "lacks opacity": ply_bytes(without("opacity")),
    "8 f_rest properties": ply_bytes(without("f_rest_8")),
    "lacks f_rest_0": ply_bytes(without("f_rest_0") | {"f_rest_9": SMALL.opacity_logits}),
    "opacity as floats": ply_bytes(without() | {"opacity": np.ones(3, "u1")}),
    "no vertices": b"ply\nformat ascii 1.0\nend_header\n",
    "not a PLY": b"\x1f\x8b\x08\x00",
    "no end to its header": ply_bytes(without())[:60],
    "cut short": ply_bytes(without())[:-1],
    "longer than its header declares, by 5 bytes": ply_bytes(without()) + bytes(5),
    "three numbers": ply_bytes(without(), before=["comment splat-densify offset 1 nan 3"]),
}


@pytest.mark.parametrize("cause", REFUSED)
def test_other_files_are_named_for_what_they_are(path, cause):
    with pytest.raises(InputError, match=rf"splats\.ply .*{cause}"):
        read(path, REFUSED[cause])


def test_a_missing_file_or_a_folder_is_named(tmp_path):
    for path in (tmp_path / "none.ply", tmp_path):
        with pytest.raises(InputError, match=f"Cannot read .*{path.name}"):
            read_ply(path)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "claim",
    [
        b"element vertex 50000000",
        b"element vertex -1",
        b"element vertex " + b"9" * 40,
        b"element empty 10000000000\nelement vertex 3",
        b"element face 50000000\nproperty list uchar int v\nelement vertex 3",
    ],
)
def test_a_header_that_claims_too_much_allocates_nothing(path, form, claim):
    path.write_bytes(ply_bytes(without(), form).replace(b"element vertex 3", claim))
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=r"claims .* rows"):
            read_ply(path)
        assert tracemalloc.get_traced_memory()[1] < 2e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("form", FORMS)
def test_every_truncation_is_refused(path, form):
    data = ply_bytes(without("f_rest"), form)
    # Text that ends within its last number is a valid file, since the final newline is optional.
    for length in range(data.rindex(b" ") + 2 if form == "ascii" else len(data)):
        with pytest.raises(InputError):
            read(path, data[:length])


@settings(max_examples=400)
@given(st.sampled_from(FORMS), st.data())
def test_a_mutated_file_is_read_or_raises_our_error(path, form, data):
    content = bytearray(ply_bytes(without("f_rest"), form, before=["comment splat-densify offset 1 2 3"]))
    words = [
        b"\n",
        b"\r",
        b" ",
        b"9",
        b"-",
        b"list uchar ",
        b"element a 1\n",
        b"property float x\n",
        b"1e999",
    ]
    for _ in range(data.draw(st.integers(1, 3))):
        at = data.draw(st.integers(0, len(content)))
        content[at : at + data.draw(st.integers(0, 6))] = data.draw(
            st.sampled_from(words) | st.binary(max_size=3)
        )
    with suppress(InputError):
        assert read(path, content).means.dtype == np.float32


@pytest.mark.parametrize(
    "change", [{"quats": np.ones((3, 3))}, {"shN": np.ones((3, 4, 3))}, {"sh0": np.ones((2, 1, 3))}]
)
def test_splats_refuse_arrays_that_do_not_fit(change):
    with pytest.raises(InputError, match=f"{next(iter(change))} must have shape"):
        replace(SMALL, **change)


def test_the_background_is_recorded_and_a_damaged_record_is_named(path):
    write_ply(path, replace(random_splats(3, 0), background=(255, 128, 0)))
    assert read_ply(path).background == (255, 128, 0)
    path.write_bytes(path.read_bytes().replace(b"255 128 0", b"256 128 0"))
    with pytest.raises(InputError, match="three whole numbers"):
        read_ply(path)
