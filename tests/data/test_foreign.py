"""What lies among a capture's photos, and is neither a photo to use nor a model to read."""

import pytest

from splat_densify.data.capture.footage import find_footage
from splat_densify.data.dataset import load_dataset
from splat_densify.errors import InputError
from tests.data.captures import noise, save
from tests.prepare.test_footage import relative, touch

POSES = {
    "cameras.xml": ("Metashape", '<?xml version="1.0"?>\n<document version="2.0.0">\n  <chunk label="1">'),
    "opk.txt": ("Metashape", "# Cameras (3)\n# PhotoID, X, Y, Z, Omega, Phi, Kappa, r11"),
    "Yard.PSX": ("Metashape", ""),
    "images/a.xmp": ("RealityScan", "<x:xmpmeta><xcr:Position>0 1 2</xcr:Position>"),
    "cameras.csv": ("RealityScan", "#name,x,y,alt,heading,pitch,roll,f,px,py"),
    "resaved.csv": ("RealityScan", '"#name";"x";"y";"alt";"yaw"'),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize("name", POSES)
def test_another_programs_poses_are_named_with_the_way_out(tmp_path, name, encoding):
    program, text = POSES[name]
    save(tmp_path / "images/a.jpg", noise())
    (tmp_path / name).write_text(text, encoding=encoding)
    for path, model in (tmp_path, None), (tmp_path / name, None), (tmp_path, tmp_path / name):
        with pytest.raises(InputError, match=rf"(?i){name}: {program}'s poses.*Export.*colmap"):
            load_dataset(path, model=model)
    assert [f for why, f in find_footage(tmp_path).left_out.items() if program in why] == [[tmp_path / name]]


def test_an_editors_sidecar_holds_no_poses(tmp_path):
    save(tmp_path / "a.jpg", noise())
    (tmp_path / "a.xmp").write_text('<x:xmpmeta crs:Exposure2012="0.5"/>')
    with pytest.raises(InputError, match="Find the poses with this command"):
        load_dataset(tmp_path)


BANDS = {  # what is used, and what is not
    "Mavic 3T, a second apart": ("DJI_20260101120001_0002_V.JPG", "DJI_20260101120000_0002_T.JPG"),
    "a named waypoint": ("DJI_20260101120000_0002_W_point7.JPG", "DJI_20260101120000_0002_T_point7.JPG"),
    "H20T": ("DJI_0001_WIDE.jpg DJI_0001_ZOOM.jpg", "DJI_0001_THRM.jpg"),
    "Mavic 3M": ("DJI_20260101120000_0001_D.JPG", "DJI_20260101120000_0001_MS_G.TIF"),
    "Autel": ("MAX_0001.JPG", "IRX_0001.JPG"),
    "folders": ("rgb/001.jpg rgb/002.jpg", "thermal/001.jpg thermal/002.jpg"),
    "video": ("DJI_20260101120000_0003_V.MP4", "DJI_20260101120000_0003_T.MP4"),
    "only thermal": ("DJI_20260101120000_0001_T.JPG DJI_20260101120002_0002_T.JPG", ""),
    "top and bottom": ("vase_01_T.jpg vase_01_B.jpg", ""),
    "a subject's name": ("thermal_bath/01.jpg garden/01.jpg stair/01.jpg", ""),
}


@pytest.mark.parametrize("layout", BANDS)
def test_thermal_twins_are_left_out(tmp_path, layout):
    used, twins = BANDS[layout]
    footage = find_footage(touch(tmp_path, f"{used} {twins}"))
    assert relative(tmp_path, footage.photos + footage.videos) == sorted(used.split())
    named = [path for reason, paths in footage.left_out.items() if "Thermal" in reason for path in paths]
    assert relative(tmp_path, named) == twins.split()
