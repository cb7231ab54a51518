"""A pytest plug-in, `-p tests.cuda.only_device`, that keeps the tests which take the `device` fixture.

A GPU machine may lack the packages that other tests compare with. A file that needs one is skipped by name.
"""

import re

import pytest

OPTIONAL = ("hypothesis", "pycolmap", "qpsolvers", "quadprog", "selenium", "torchjd", "viser", "yaml")
_MISSING = re.compile(rf"ModuleNotFoundError: No module named '({'|'.join(OPTIONAL)})\b")


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    report = yield
    if report.failed and (missing := _MISSING.search(str(report.longrepr))):
        report.outcome = "skipped"
        report.longrepr = str(collector.path), 1, f"needs {missing[1]}, which is not installed"
    return report


def pytest_collection_modifyitems(config, items):
    config.hook.pytest_deselected(items=[item for item in items if "device" not in item.fixturenames])
    items[:] = [item for item in items if "device" in item.fixturenames]
