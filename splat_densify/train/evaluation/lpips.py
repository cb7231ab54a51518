"""LPIPS (Zhang, Isola, Efros, Shechtman and Wang, 2018): the distance between two pictures' VGG-16 features.

The network is fed values from 0 to 1, as in the tables of 3D Gaussian Splatting and of gsplat's
`--lpips-net vgg`. The metric's authors feed it -1 to 1, which gives higher figures.
"""

import pickle
from collections.abc import Mapping
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, conv2d, max_pool2d

from splat_densify.data.dataset import Dataset
from splat_densify.errors import InputError
from splat_densify.files import refuse_lfs_pointer
from splat_densify.train.evaluation.metrics import Metric

HUB_MODEL, HUB_FILE = "timm/vgg16.tv_in1k", "model.safetensors"
SMALLEST_SIDE = 16  # the network halves a picture four times

# The convolutions of each stage, by their place in torchvision's `vgg16().features`, and their width.
STAGES = (((0, 2), 64), ((5, 7), 128), ((10, 12, 14), 256), ((17, 19, 21), 512), ((24, 26, 28), 512))
_SHIFT, _SCALE = (-0.030, -0.088, -0.188), (0.458, 0.448, 0.450)
_WHERE_FROM = (
    f"Download {HUB_FILE} of the Hugging Face model {HUB_MODEL}, or torchvision's vgg16-397923af.pth, and "
    "give it as --lpips-weights."
)


class Lpips:
    """Call it as `psnr` is called. `weights` is a file of VGG-16 or its folder; None takes the hub's."""

    def __init__(self, weights: Path | None = None, device: torch.device | str = "cpu") -> None:
        if missing := [
            name for name in ("huggingface_hub", "safetensors", "torchmetrics") if not find_spec(name)
        ]:
            raise InputError(
                f"--lpips needs {', '.join(missing)}. In this project's checkout, run:\n"
                '  pip install ".[metrics]"'
            )
        vgg = _read_vgg(_download() if weights is None else _weights_file(weights))
        self._vgg = {name: t.to(device, torch.float32) for name, t in vgg.items()}
        self._heads = [head.to(device) for head in _channel_weights()]

    @torch.no_grad()
    def __call__(self, render: Tensor, photo: Tensor, valid: Tensor | None = None) -> Tensor:
        """Pixels that are not valid are black in both pictures, and are left out of the mean."""
        photo = photo / 255 if photo.dtype == torch.uint8 else photo
        counted = (torch.ones_like(render[..., 0]) if valid is None else valid.float())[None]
        shift, scale = (render.new_tensor(values).view(3, 1, 1) for values in (_SHIFT, _SCALE))
        pair = [(picture.permute(2, 0, 1) * counted - shift) / scale for picture in (render, photo)]
        total = render.new_zeros(())
        for stage, head in enumerate(self._heads):
            if stage:
                pair, counted = [max_pool2d(x, 2) for x in pair], avg_pool2d(counted, 2)
            pair = [self._features(x, stage) for x in pair]
            first, second = (x / (x.square().sum(0).sqrt() + 1e-10) for x in pair)
            distances = conv2d(first.sub_(second).square_(), head)
            total += (distances * counted).sum() / counted.sum().clamp(min=1e-10)
        return total

    def _features(self, x: Tensor, stage: int) -> Tensor:
        for layer in STAGES[stage][0]:
            weight, bias = (self._vgg[f"features.{layer}.{kind}"] for kind in ("weight", "bias"))
            x = conv2d(x, weight, bias, padding=1).relu_()
        return x


def lpips_metric(dataset: Dataset, weights: Path | None = None, device: torch.device | str = "cpu") -> Metric:
    """LPIPS as a metric for `evaluate`. Raises InputError if it cannot score this dataset's photos."""
    if not dataset.test:
        raise InputError("--lpips scores held-out photos, and --test-every 0 holds out none.")
    for camera in (dataset.cameras[index] for index in dataset.test):
        if min(camera.width, camera.height) < SMALLEST_SIDE:
            raise InputError(
                f"--lpips needs photos of at least {SMALLEST_SIDE} pixels each way, but {camera.name} is "
                f"used at {camera.width} by {camera.height}. Raise --max-size."
            )
    network = Lpips(weights, device)
    return Metric("lpips", lambda image, view: network(image, view.rgb, view.valid))


def vgg_shapes() -> dict[str, tuple[int, ...]]:
    """The tensors that LPIPS takes from VGG-16."""
    shapes: dict[str, tuple[int, ...]] = {}
    before = 3
    for layers, width in STAGES:
        for layer in layers:
            shapes |= {f"features.{layer}.weight": (width, before, 3, 3), f"features.{layer}.bias": (width,)}
            before = width
    return shapes


def _download() -> Path:
    from huggingface_hub import hf_hub_download

    try:
        return Path(hf_hub_download(HUB_MODEL, HUB_FILE))
    except Exception as error:  # the hub passes on the errors of its HTTP client, which vary with its version
        raise InputError(
            f"--lpips cannot download VGG-16's weights ({type(error).__name__}). {_WHERE_FROM}"
        ) from error


def _weights_file(path: Path) -> Path:
    if path.is_file():
        return path
    if not path.is_dir():
        raise InputError(f"--lpips-weights {path} does not exist. {_WHERE_FROM}")
    for pattern in HUB_FILE, "vgg16-*.pth", "pytorch_model.bin":
        if found := sorted(path.glob(pattern)):
            return found[0]
    raise InputError(f"--lpips-weights {path} holds no weights of VGG-16. {_WHERE_FROM}")


def _read_vgg(path: Path) -> Mapping[str, Tensor]:
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    refuse_lfs_pointer(path)
    try:
        if path.suffix.lower() == ".safetensors":
            tensors = load_file(path)
        else:
            tensors = torch.load(path, map_location="cpu", weights_only=True)
        if all(tensors[name].shape == shape for name, shape in vgg_shapes().items()):
            return {name: tensors[name].clone() for name in vgg_shapes()}
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, LookupError, TypeError):
        pass
    raise InputError(f"{path} is damaged, or does not hold the weights of VGG-16. {_WHERE_FROM}")


def _channel_weights() -> list[Tensor]:
    """What LPIPS's authors learned for each stage, [1, width, 1, 1]. torchmetrics ships their file."""
    file = distribution("torchmetrics").locate_file("torchmetrics/functional/image/lpips_models/vgg.pth")
    learned = torch.load(str(file), map_location="cpu", weights_only=True)
    return [learned[f"lin{stage}.model.1.weight"] for stage in range(len(STAGES))]
