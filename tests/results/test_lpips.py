"""LPIPS. The default tests give VGG-16 random weights; the slow one takes the real ones."""

import json
import shutil
import sys
from importlib import import_module
from types import ModuleType

import pytest
import torch
from safetensors.torch import load_file, save_file

from splat_densify.data.dataset import load_dataset
from splat_densify.data.demo import write_demo_dataset
from splat_densify.errors import InputError
from splat_densify.train.evaluation import lpips
from splat_densify.train.evaluation.lpips import HUB_FILE, HUB_MODEL, Lpips, vgg_shapes


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vgg")
    dice = torch.Generator().manual_seed(0)
    tensors = {name: (torch.rand(shape, generator=dice) - 0.5) / 10 for name, shape in vgg_shapes().items()}
    save_file(tensors, folder / HUB_FILE)
    return folder


@pytest.fixture(scope="module")
def network(weights):
    return Lpips(weights)


def test_it_is_zero_for_equal_pictures_and_grows_with_noise(network):
    photo = torch.randint(256, (16, 20, 3), dtype=torch.uint8)
    noise = torch.randn(16, 20, 3)
    scores = [float(network(photo / 255 + amount * noise, photo)) for amount in (0, 0.05, 0.3)]
    assert 0 == scores[0] < scores[1] < scores[2]


def test_masked_pixels_neither_count_nor_dilute_the_mean(network):
    render, photo = torch.rand(2, 16, 128, 3)
    valid = (torch.arange(128) < 48).expand(16, -1)
    masked = network(render, photo, valid)
    assert network(render.where(valid[..., None], 1), photo, valid) == masked
    assert float(masked) == pytest.approx(float(network(render[:, :48], photo[:, :48])), rel=0.15)


def test_torchvisions_file_serves_too(network, weights, tmp_path):
    torch.save(load_file(weights / HUB_FILE), tmp_path / "vgg16-397923af.pth")
    pair = torch.rand(2, 16, 16, 3)
    assert Lpips(tmp_path)(*pair) == network(*pair)


@pytest.mark.parametrize(
    ("name", "write", "cause"),
    [
        ("absent", lambda path: None, "does not exist"),
        ("empty", lambda path: path.mkdir(), "holds no weights"),
        ("cut.safetensors", lambda path: path.write_bytes(b"\x40\0\0\0\0\0\0\0{"), "damaged"),
        ("page.pth", lambda path: path.write_text("<html>Sign in</html>"), "damaged"),
        ("empty.pth", lambda path: path.touch(), "damaged"),
        ("other.pth", lambda path: torch.save({"features.0.weight": torch.ones(1)}, path), "VGG-16"),
        ("tensor.pth", lambda path: torch.save([torch.ones(1)], path), "VGG-16"),
        ("lfs.safetensors", lambda path: path.write_text("version https://git-lfs.github.com/"), "Git LFS"),
    ],
)
def test_wrong_weights_are_named(tmp_path, name, write, cause):
    write(tmp_path / name)
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        Lpips(tmp_path / name)


def test_without_the_extra_or_the_hub_a_run_says_what_to_do_before_it_trains(
    cli, tiny_dataset, tmp_path, monkeypatch
):
    def unreachable(*_):
        raise ConnectionError

    monkeypatch.setattr("huggingface_hub.hf_hub_download", unreachable)
    status, _, err = cli("train", tiny_dataset, "--out", tmp_path, "--lpips", "--steps=1")
    assert (status, HUB_MODEL in err, "--lpips-weights" in err) == (1, True, True)
    assert not (tmp_path / "checkpoint.pt").exists()

    monkeypatch.setattr(lpips, "find_spec", lambda name: None)
    assert 'pip install ".[metrics]"' in cli("train", tiny_dataset, "--out", tmp_path, "--lpips")[2]


def test_photos_too_small_for_the_network_are_refused(cli, tiny_dataset, tiny_run):
    status, _, err = cli("eval", tiny_run, tiny_dataset, "--lpips", "--max-size=20")
    assert (status, "Raise --max-size" in err) == (1, True)


def test_a_finished_run_gets_the_lpips_that_eval_gives(cli, tiny_dataset, tiny_run, weights, tmp_path):
    run = shutil.copytree(tiny_run, tmp_path / "run")
    before = json.loads((run / "metrics.json").read_text())
    status, out, _ = cli("train", tiny_dataset, "--out", run, "--resume", "--lpips-weights", weights)
    after = json.loads((run / "metrics.json").read_text())
    assert status == 0
    assert "lpips" not in before
    assert all(after[key] == before[key] for key in ("psnr", "train_seconds", "compile_seconds"))
    assert f"LPIPS {after['lpips']:.4f}" in out
    assert f"LPIPS</dt><dd>{after['lpips']:.4f}" in (run / "report.html").read_text(encoding="utf-8")
    assert (run / "splats.ply").read_bytes() == (tiny_run / "splats.ply").read_bytes()

    scores = json.loads(cli("eval", run, tiny_dataset, "--json", "--lpips-weights", weights)[1])
    assert scores["lpips"] == pytest.approx(after["lpips"], rel=1e-3)
    assert all(photo["lpips"] > 0 for photo in scores["photos"].values())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_the_values_are_those_of_the_lpips_package(tmp_path, monkeypatch):
    # That module registers torchvision's compiled operators, which a CPU build of torch cannot load.
    monkeypatch.setitem(sys.modules, "torchvision._meta_registrations", ModuleType("unused"))
    theirs = import_module("lpips").LPIPS(net="vgg", pnet_rand=True, verbose=False)
    vgg = load_file(import_module("huggingface_hub").hf_hub_download(HUB_MODEL, HUB_FILE))
    theirs.net.load_state_dict(
        {key: vgg["features." + key.partition(".")[2]] for key in theirs.net.state_dict()}
    )
    ours = Lpips()

    write_demo_dataset(tmp_path / "scene", size=110, views=4)
    dataset = load_dataset(tmp_path / "scene")
    photo, other = (torch.tensor(dataset.photo(index).rgb) for index in (0, 1))
    clean = photo / 255
    for render in other / 255, clean.roll(1, 1), (clean + 0.05 * torch.randn_like(clean)).clamp(0, 1):
        with torch.no_grad():
            expected = float(theirs(*(picture.permute(2, 0, 1)[None] for picture in (render, clean))))
        assert expected > 0.02
        assert float(ours(render, photo)) == pytest.approx(expected, abs=1e-6)
