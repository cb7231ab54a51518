import pytest

from splat_densify.data.dataset import load_dataset
from splat_densify.data.demo import write_demo_dataset
from splat_densify.kernels.threads import reserve_cores


@pytest.fixture(scope="session")
def demo(tmp_path_factory):
    """The demo scene in 16 photos, with its exact depth. Do not change it."""
    folder = tmp_path_factory.mktemp("depth")
    write_demo_dataset(folder, size=64, views=16)
    return load_dataset(folder)


@pytest.fixture(autouse=True)
def one_thread():
    with reserve_cores(1):
        yield
