"""A pytest plug-in, `-p tests.cuda.only_device`, that keeps the tests which take the `device` fixture.

A file that cannot be imported is skipped, with the reason, if it has no such test or lacks only a package
that a GPU machine can do without.
"""

import re

import pytest

OPTIONAL = ("pycolmap", "qpsolvers", "quadprog", "selenium", "torchjd", "viser", "yaml")
_MISSING = re.compile(rf"ModuleNotFoundError: No module named '({'|'.join(OPTIONAL)})\b")
_NAMES_A_DEVICE = re.compile(r"\b(device|gpu)\b")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    if report.failed and isinstance(collector, pytest.Module):
        if missing := _MISSING.search(str(report.longrepr)):
            _skip(report, collector, f"needs {missing[1]}, which is not installed")
        elif not _NAMES_A_DEVICE.search(collector.path.read_text("utf-8")):
            _skip(report, collector, "cannot be imported here, and has no device test")
    return report


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if "device" not in item.fixturenames])
    items[:] = [item for item in items if "device" in item.fixturenames]


def _skip(report, collector, reason):
    report.outcome, report.longrepr = "skipped", (str(collector.path), 1, reason)
