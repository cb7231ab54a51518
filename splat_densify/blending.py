"""Sums of blend weight * map for each Gaussian, from a GPU's kernels, on one GPU or on shards."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from splat_densify.errors import InputError
from splat_densify.kernels.extension import gsplat_series
from splat_densify.kernels.upstream import gsplat

# The numbers of channels that every release of gsplat compiles. From 1.6 on, it refuses to pad to them.
_WIDTHS = (1, 2, 3, 4, 5, 8, 9, 16, 17, 32)


def gsplat_blend_weights(info: dict[str, Any], maps: Tensor, count: int) -> Tensor:
    """For each of `count` Gaussians, the sum over cameras and pixels of blend weight * `maps` [C, H, W, D].

    Nothing is projected or sorted again, and no gradient of the training graph is touched.

    After `rasterization(distributed=True)` every rank must call this, with the maps of its own cameras. Each
    gets the sums of its own Gaussians over all ranks' cameras.
    """
    if own := getattr(info.get("flatten_ids"), "weighted_sums", None):  # our Triton kernels rendered it
        sums = own(maps.detach().float()).view(*info["opacities"].shape, maps.shape[-1])
    else:
        means2d, conics, opacities = (info[key].detach() for key in ("means2d", "conics", "opacities"))
        sums = (_blend_on_shards if _is_distributed(info) else _blend)(info, means2d, conics, opacities, maps)
    ids = info.get("gaussian_ids")
    if ids is None:
        return sums.flatten(0, -3).sum(0)
    return sums.new_zeros(count, sums.shape[-1]).index_add_(0, ids, sums)


def _blend(info: dict[str, Any], means2d: Tensor, conics: Tensor, opacities: Tensor, maps: Tensor) -> Tensor:
    """The sums [..., D] of the splats that `info`'s tile lists refer to.

    A pixel is sum_i w_i * colour_i, so backpropagating a map from the image gives colour_i the gradient
    sum over pixels of w_i * map.
    """
    lists = [info[key] for key in ("width", "height", "tile_size", "isect_offsets", "flatten_ids")]
    packed = info.get("gaussian_ids") is not None
    parts = []
    for chunk in maps.detach().split(_WIDTHS[-1], -1):
        channels = chunk.shape[-1]
        width = next(width for width in _WIDTHS if width >= channels)
        padded = chunk if width == channels else torch.nn.functional.pad(chunk, (0, width - channels))
        with torch.enable_grad():
            colors = opacities.new_zeros((*opacities.shape, width), requires_grad=True)
            image, _ = gsplat.rasterize_to_pixels(means2d, conics, colors, opacities, *lists, packed=packed)
            (sums,) = torch.autograd.grad(image, colors, padded.to(image.dtype))
        parts.append(sums[..., :channels])
    return parts[0] if len(parts) == 1 else torch.cat(parts, -1)


def _is_distributed(info: dict[str, Any]) -> bool:
    """Whether the ranks exchanged splats to render `info`. It asks no other rank: replicas may not be here.

    gsplat does not record this, but its projections are from before the exchange and its tile lists from
    after it, so they disagree. The exception is a packed rank that neither sent nor received a splat, while
    two others did and would wait for it. `info["distributed"] = True` settles that case too.
    """
    if not (dist.is_available() and dist.is_initialized()) or dist.get_world_size() == 1:
        return False
    if "distributed" in info:
        return info["distributed"]
    if info.get("gaussian_ids") is None:
        return info["opacities"].shape[-2] != info["n_cameras"]
    if info["tiles_per_gauss"].numel() != len(info["opacities"]):
        return True
    listed_depths = info["isect_ids"].int()  # the low half of a sort key holds the bits of a depth
    own_depths = info["depths"].detach().float().view(torch.int32)[info["flatten_ids"]]
    owners = info["camera_ids"] // info["n_cameras"]
    sent_away = (owners > 0).any() & (owners != dist.get_rank()).any()
    return bool(sent_away | (listed_depths != own_depths).any())


@dataclass(frozen=True)
class _Route:
    """How many rows this rank sends to each rank, and receives from each."""

    sent: list[int]
    received: list[int]

    @classmethod
    def agree(cls, sent: Tensor) -> "_Route":
        received = torch.empty_like(sent)
        dist.all_to_all_single(received, sent)
        return cls(sent.tolist(), received.tolist())

    def carry(self, rows: Tensor) -> Tensor:
        arrived = rows.new_empty(sum(self.received), *rows.shape[1:])
        dist.all_to_all_single(arrived, rows.contiguous(), self.received, self.sent)
        return arrived

    def reversed(self) -> "_Route":
        return _Route(self.received, self.sent)


def _blend_on_shards(
    info: dict[str, Any], means2d: Tensor, conics: Tensor, opacities: Tensor, maps: Tensor
) -> Tensor:
    """Send each splat to the rank that owns its camera, in gsplat's order, and its sums back.

    A rank holds its splats for all ranks' cameras, sorted by camera. Packed, gsplat keeps the splats that
    arrive in the order of their senders. Unpacked, it joins the senders' [C, N_i] into [C, sum of N_i].
    """
    ranks, cameras, packed = dist.get_world_size(), info["n_cameras"], info.get("gaussian_ids") is not None
    if packed:
        route = _Route.agree(torch.bincount(info["camera_ids"] // cameras, minlength=ranks))
    else:
        route = _Route.agree(torch.full((ranks,), opacities.numel() // ranks, device=opacities.device))
    splats = route.carry(torch.cat([means2d, conics, opacities[..., None]], -1).flatten(0, -2))
    if not packed:
        splats = torch.cat([part.unflatten(0, (cameras, -1)) for part in splats.split(route.received)], 1)
    elif gsplat_series() == (1, 5):
        _check_cameras(info, route.carry(info["camera_ids"] % cameras))

    sums = _blend(info, splats[..., :2], splats[..., 2:5], splats[..., 5], maps)
    if not packed:
        shards = sums.split([rows // cameras for rows in route.received], 1)
        sums = torch.cat([shard.flatten(0, 1) for shard in shards])
    return route.reversed().carry(sums).unflatten(0, opacities.shape)


def _check_cameras(info: dict[str, Any], camera_ids: Tensor) -> None:
    """gsplat 1.5.3 bins the packed splats that it receives by the camera ids of those that it sent."""
    tile_bits = (info["tile_width"] * info["tile_height"]).bit_length()
    wrong = (info["isect_ids"] >> (32 + tile_bits) != camera_ids[info["flatten_ids"]]).count_nonzero()
    dist.all_reduce(wrong)
    if wrong:
        raise InputError(
            f"gsplat {gsplat.__version__} drew splats into the wrong cameras' pictures, as it does with "
            "packed=True and distributed=True together. Render with packed=False."
        )
