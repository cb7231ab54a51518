"""What `eval` writes and prints beside its scores."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from splat_densify.data.dataset import load_dataset
from splat_densify.render import psnr, ssim
from splat_densify.train.evaluation.renders import _file_names


def picture(path):
    return torch.from_numpy(np.array(Image.open(path)))


@pytest.fixture(scope="module")
def halves(tiny_dataset, tmp_path_factory):
    """Masks that are white on the left."""
    folder = tmp_path_factory.mktemp("masks")
    for camera in load_dataset(tiny_dataset).cameras:
        left = np.tile(np.arange(camera.width) < camera.width // 2, (camera.height, 1))
        Image.fromarray(left * np.uint8(255)).save((folder / camera.name).with_suffix(".png"))
    return folder


@pytest.mark.parametrize("masked", [False, True])
def test_the_saved_pictures_give_the_scores_again(cli, tiny_dataset, tiny_run, halves, tmp_path, masked):
    flags = ["--masks", halves] if masked else []
    _, out, _ = cli("eval", tiny_run, tiny_dataset, "--json", "--save-renders", tmp_path / "new", *flags)
    photos = json.loads(out)["photos"]
    renders = sorted((tmp_path / "new/renders").iterdir())
    assert len(renders) == len(photos) == 2
    assert (tmp_path / "new/masks").exists() == masked
    for file, scores in zip(renders, photos.values(), strict=True):
        valid = picture(tmp_path / "new/masks" / file.name) > 0 if masked else None
        pair = picture(file) / 255, picture(tmp_path / "new/gt" / file.name)
        assert psnr(*pair, valid) == pytest.approx(scores["psnr"], abs=0.02)
        assert ssim(*pair, valid) == pytest.approx(scores["ssim"], abs=0.002)
        assert not masked or not any(image[~valid].any() for image in pair)


def test_nothing_is_overwritten(cli, tiny_dataset, tiny_run, tmp_path):
    (tmp_path / "gt").mkdir()
    places = {tmp_path: "already holds gt", tiny_dataset / "new": "inside the dataset"}
    for place, cause in (places | {tiny_run / "splats.ply": "is a file"}).items():
        status, _, err = cli("eval", tiny_run, tiny_dataset, "--save-renders", place)
        assert (status, cause in err) == (1, True)


def test_every_photo_gets_a_file_of_its_own_inside_the_folder():
    names = ["a.jpg", "A.png", "left/a.b.jpg", "left_a.b.tif", "../up.jpg", "/root.jpg", "rig\\1.jpg"]
    dataset = SimpleNamespace(test=range(len(names)), cameras=[SimpleNamespace(name=name) for name in names])
    expected = ["a.png", "A-2.png", "left_a.b.png", "left_a.b-2.png", "up.png", "root.png", "rig_1.png"]
    assert list(_file_names(dataset).values()) == expected


def test_eval_prints_the_subjects_psnr(cli, tiny_dataset, tiny_run, halves):
    expected = json.loads(cli("eval", tiny_run, tiny_dataset, "--json", "--masks", halves)[1])["psnr"]
    assert f"subject {expected:.2f} dB" in cli("eval", tiny_run, tiny_dataset, "--importance", halves)[1]
