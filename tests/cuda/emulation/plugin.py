"""A pytest plug-in, `-p tests.cuda.emulation.plugin`, under which `device` is the pretend GPU."""

import os

import pytest

from tests.cuda.emulation import EmulationError, install


def pytest_load_initial_conftests() -> None:
    """Before a conftest imports gsplat, because 1.6 binds its kernels then."""
    try:
        install()
    except EmulationError as error:
        raise pytest.UsageError(str(error)) from error
    os.environ["SPLAT_DENSIFY_TEST_DEVICE"] = "cuda"


def pytest_report_header() -> str:
    return "cuda: gsplat's kernels, emulated on the host"
