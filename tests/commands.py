"""Fixtures for the tests that run commands or open their pages. `conftest.py` loads them."""

import os
import shutil

import pytest

from splat_densify.cli.main import main
from splat_densify.data.demo import write_demo_dataset
from splat_densify.train.config import TrainConfig
from splat_densify.train.run import train

CHROMIUM_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--enable-unsafe-swiftshader",  # WebGL in software
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=800,560",
)


@pytest.fixture(scope="session")
def tiny_dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli") / "dataset"
    write_demo_dataset(folder, size=48, views=10)
    return folder


@pytest.fixture(scope="session")
def tiny_run(tiny_dataset):
    out = tiny_dataset.with_name("run")
    assert (
        main(["train", str(tiny_dataset), f"--out={out}", "--steps=120", "--budget=600", "--device=cpu"]) == 0
    )
    return out


@pytest.fixture(scope="session")
def scored(tiny_dataset, tmp_path_factory):
    """A short run's first and last events, with five photos held out."""
    out = tmp_path_factory.mktemp("report") / "my run"
    started, *_, finished = train(
        TrainConfig(dataset=tiny_dataset, out=out, steps=8, budget=500, test_every=2)
    )
    return started, finished


@pytest.fixture
def cli(capsys):
    """Run a command in this process; returns its exit status, stdout and stderr."""

    def call(*arguments):
        capsys.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return call


@pytest.fixture(scope="session")
def chromium(tmp_path_factory):
    webdriver = pytest.importorskip("selenium.webdriver")
    program = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    driver = shutil.which("chromedriver")
    if not (program and driver):
        pytest.skip("needs chromium and chromedriver on PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = program
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    for flag in (*CHROMIUM_FLAGS, f"--user-data-dir={tmp_path_factory.mktemp('chromium')}"):
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")  # Chromium does not start as root without it.
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


@pytest.fixture
def browser(chromium):
    chromium.get_log("browser")
    yield chromium
    chromium.get("about:blank")
