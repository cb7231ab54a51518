"""usage: python -m tests.hosts.nerfstudio_command ns-train|ns-eval|ns-export ARGS...

Runs one of nerfstudio's commands on gsplat's emulated kernels. Large packages that it imports for other
methods are mocks. Two have small stand-ins: Open3D's reader of point clouds, and LPIPS, whose weights would
have to be downloaded.
"""

import os
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from importlib.metadata import entry_points
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import torch
from plyfile import PlyData

from tests.cuda import emulation

ABSENT = ("nerfacc", "nuscenes", "open3d", "pymeshlab", "rawpy", "torchvision", "xatlas", "mediapy", "plotly")


class Mocks(MetaPathFinder, Loader):
    def find_spec(self, name, path, target=None):
        return ModuleSpec(name, self, is_package=True) if name.partition(".")[0] in ABSENT else None

    def create_module(self, spec):
        return MagicMock(__name__=spec.name, __spec__=spec, __path__=[])

    def exec_module(self, module):
        pass


class NoLPIPS(torch.nn.Module):
    def __init__(self, normalize):
        super().__init__()

    def forward(self, first, second):
        return first.new_zeros(())


def read_point_cloud(path):
    rows = PlyData.read(path)["vertex"]
    points, colors = (np.stack([rows[key] for key in keys], 1) for keys in ("xyz", ("red", "green", "blue")))
    return SimpleNamespace(points=points, colors=colors / 255)


def main():
    os.environ["TORCHDYNAMO_DISABLE"] = "1"  # splatfacto compiles a small function for the GPU
    import torchmetrics.image.lpip

    torchmetrics.image.lpip.LearnedPerceptualImagePatchSimilarity = NoLPIPS
    sys.meta_path.insert(0, Mocks())
    import open3d

    open3d.io.read_point_cloud = read_point_cloud
    del sys.argv[0]
    (command,) = entry_points(group="console_scripts", name=sys.argv[0])
    run = command.load()
    emulation.install()
    run()


if __name__ == "__main__":
    main()
