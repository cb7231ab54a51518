import zipfile

import numpy as np
import pytest

from splat_densify.data.splats.ply import write_ply
from splat_densify.data.splats.reading import read_splats
from splat_densify.errors import InputError
from tests.splats.splat_samples import random_splats


def zipped(path, files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return path


@pytest.mark.parametrize("name", ["gs_Yard.ply", "Yard/Gärten.PLY", "../up.ply"])
def test_the_splat_file_in_a_zip_is_read(tmp_path, name):
    write_ply(tmp_path / "a.ply", splats := random_splats(50))
    files = {name: (tmp_path / "a.ply").read_bytes(), "__MACOSX/._gs_Yard.ply": b"\0", "meta.json": "{}"}
    np.testing.assert_array_equal(read_splats(zipped(tmp_path / "download.zip", files)).means, splats.means)


@pytest.mark.parametrize(
    ("files", "method", "message"),
    [
        ({"a.ply": "ply", "b.spz": "x"}, zipfile.ZIP_STORED, "several splat files: it holds a.ply, b.spz"),
        ({"mesh.obj": "v"}, zipfile.ZIP_STORED, "no splat file: it holds mesh.obj"),
        ({"a.ply": "ply\n"}, zipfile.ZIP_STORED, r"^a.ply in \S+download.zip has no end to its header"),
        ({"a.ply": "ply\n"}, zipfile.ZIP_BZIP2, "holds a.ply .* Unpack it"),
        ({"a.ply": bytes(2**24 + 1)}, zipfile.ZIP_DEFLATED, "holds a.ply .* Unpack it"),
    ],
    ids=["several", "none", "damaged", "bzip2", "swelling"],
)
def test_any_other_zip_is_refused_by_its_contents(tmp_path, files, method, message):
    with pytest.raises(InputError, match=message):
        read_splats(zipped(tmp_path / "download.zip", files, method))
