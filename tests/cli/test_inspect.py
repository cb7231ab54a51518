import numpy as np
import pytest

from splat_densify.cli.main import main
from tests.data.captures import NAMES, noise, save, small_model, write_capture


def test_shows_what_was_found_and_will_be_used(tmp_path, capsys):
    assert main(["inspect", str(write_capture(tmp_path)), "--max-size", "32", "--test-every", "2"]) == 0
    assert " ".join(capsys.readouterr().out.split()) == (
        f"Found model {tmp_path}/sparse/0 cameras PINHOLE 64x48 (1) photos 3 registered points 100 "
        f"Will use photos 3 in {tmp_path}/images sizes 32x24 (3) training 1 photo "
        "held out 2 photos: a.png, c.png points 100 lens 56 degrees across the longer side "
        "poses not checked: too few matches Nothing looks wrong."
    )


def test_shows_the_model_before_refusing_the_photos(tmp_path, capsys):
    (write_capture(tmp_path) / "images/b.png").unlink()
    assert main(["inspect", str(tmp_path)]) == 1
    out, err = capsys.readouterr()
    assert "3 registered" in out and "Will use" not in out
    assert "b.png" in err and "--skip-missing" in err
    assert main(["inspect", str(tmp_path), "--skip-missing"]) == 0
    assert "Skipped 1 missing photo: b.png" in capsys.readouterr().out


def test_names_stay_text(tmp_path, capsys):
    save(write_capture(tmp_path, small_model(["\x1b[2J[red]a.png"])) / "images/b\nc.png", noise())
    assert main(["inspect", str(tmp_path)]) == 0
    out = capsys.readouterr().out
    assert r"\x1b[2J[red]a.png" in out and r"b\nc.png" in out


def test_a_sample_from_another_tool(colmap_samples, capsys):
    assert main(["inspect", str(colmap_samples / "text_simple_pinhole")]) == 0
    assert "Merged 48 duplicate points" in capsys.readouterr().out


def repainted(root, paint):
    write_capture(root, small_model(points=400))
    for i, name in enumerate(NAMES):
        save(root / "images" / name, paint(i).astype(np.uint8))
    return str(root)


def framed(level):
    return np.pad(noise(size=(44, 28)), ((10, 10), (10, 10), (0, 0)), constant_values=level)


@pytest.mark.parametrize(
    ("paint", "note"),
    [
        (lambda i: (100 + noise() // 8) * (0.6, 1, 1.5)[i], "Exposure is unsteady"),
        (lambda i: framed(255), "--background white"),
        (lambda i: framed(90), "--background 90,90,90"),
        (lambda i: np.dstack([noise(), framed(0)[..., 0]]), "partly transparent"),
    ],
)
def test_says_what_training_will_do(tmp_path, capsys, paint, note):
    assert main(["inspect", repainted(tmp_path, paint), "--test-every", "0"]) == 0
    assert note in capsys.readouterr().out


def test_says_that_nothing_is_left_to_train_on(tmp_path, capsys):
    assert main(["inspect", str(write_capture(tmp_path)), "--test-every", "1"]) == 0
    assert "Every photo is held out" in capsys.readouterr().out
