import importlib.util
import resource
import sys

import numba
import pytest

from splat_densify.kernels import jit

SOURCE = "from splat_densify.kernels.jit import kernel\n@kernel\ndef twice(x):\n    return 2 * x\n"


def cache_hits(folder, monkeypatch):
    """Of a fresh import and one call, as in a new process."""
    jit._digest.cache_clear()
    spec = importlib.util.spec_from_file_location("cached_kernel", folder / "cached_kernel.py")
    module = importlib.util.module_from_spec(spec)
    monkeypatch.setitem(sys.modules, spec.name, module)
    spec.loader.exec_module(module)
    assert module.twice(21) == 42
    return sum(module.twice.stats.cache_hits.values())


@pytest.fixture
def read_only(tmp_path, monkeypatch):
    """A file in the place of __pycache__ stops root too."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", "")
    for name in "XDG_CACHE_HOME", "HOME":
        monkeypatch.setenv(name, str(tmp_path / "home"))
    (tmp_path / "cached_kernel.py").write_text(SOURCE)
    (tmp_path / "__pycache__").touch()
    return tmp_path


def test_a_read_only_install_compiles_once_and_again_when_a_neighbour_changes(read_only, monkeypatch):
    assert [cache_hits(read_only, monkeypatch) for _ in range(2)] == [0, 1]
    (read_only / "helper.py").write_text("WIDTH = 8\n")
    assert cache_hits(read_only, monkeypatch) == 0


def test_kernels_run_with_no_writable_folder_at_all(read_only, monkeypatch):
    (read_only / "home").touch()
    assert [cache_hits(read_only, monkeypatch) for _ in range(2)] == [0, 0]


def zeroed_code(data):
    """As after a power cut. The file still unpickles."""
    at = max(data.find(b"\x7fELF"), len(data) // 8) + 64
    return data[:at] + bytes(256) + data[at + 256 :]


@pytest.mark.parametrize(
    ("ending", "damage"),
    [
        ("nbi", lambda data: b""),
        ("nbi", lambda data: data[:-9]),
        ("nbc", lambda data: b""),
        ("nbc", zeroed_code),
    ],
    ids=["empty index", "short index", "empty code", "zeroed code"],
)
def test_a_damaged_cache_is_compiled_again_and_mended(read_only, monkeypatch, ending, damage):
    cache_hits(read_only, monkeypatch)
    (path,) = read_only.rglob(f"*.{ending}")
    path.write_bytes(damage(path.read_bytes()))
    assert [cache_hits(read_only, monkeypatch) for _ in range(2)] == [0, 1]


def test_an_index_that_can_be_neither_read_nor_replaced_only_costs_time(read_only, monkeypatch):
    cache_hits(read_only, monkeypatch)
    (index,) = read_only.rglob("*.nbi")
    index.unlink()
    index.mkdir()
    assert [cache_hits(read_only, monkeypatch) for _ in range(2)] == [0, 0]


def test_a_full_disk_only_costs_time(read_only, monkeypatch):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1]))
    try:
        assert cache_hits(read_only, monkeypatch) == 0
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [cache_hits(read_only, monkeypatch) for _ in range(2)] == [0, 1]
