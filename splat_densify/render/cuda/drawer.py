"""`render.in_view` on a GPU: one step of autograd from the stored parameters to the picture."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from splat_densify.kernels.launch import blocks, by_name, launch
from splat_densify.render.cuda import in_view
from splat_densify.render.cuda.harmonics import term_table
from splat_densify.render.cuda.raster import SUMS, Pictures, Raster, new_table
from splat_densify.render.cuda.tile_lists import Boxes, Room, tile_lists
from splat_densify.render.in_view import Model, Picture, Shot


def draw(model: Model, shot: Shot, guesses: Room | None = None) -> Picture:
    job = _Job(model, shot, guesses)
    image, depth, alpha = _Draw.apply(job.info["means2d"], shot.viewmat, job)
    return Picture(image.squeeze(0), None if depth is None else depth.squeeze(0), alpha, job.info)


class _Job:
    """One view. It is projected, shaded and sorted at once, and then waits to be blended."""

    def __init__(self, model: Model, shot: Shot, guesses: Room | None) -> None:
        count, new, size = len(model.seen), model.seen.new_empty, (shot.width, shot.height)
        params = {name: param.detach().contiguous() for name, param in model.params.items()}
        self.info: dict[str, Any] = {
            "radii": new(1, count, 2, dtype=torch.int32),
            "means2d": new(1, count, 2),
            "depths": new(1, count),
            "opacities": new(1, count),
        }
        self._shot, self._programs, self._spent = shot, blocks(count, in_view.BLOCK.value), False
        boxes = Boxes(*(new(count, dtype=torch.int32) for _ in Boxes._fields))
        self._terms = {
            "USED": (shot.sh_degree + 1) ** 2,
            "STORED": params["shN"].shape[1] * (shot.sh_degree > 0),
        }
        self._values: dict[str, Any] = {
            **params,
            **{f"{name}_sums": sums for name, sums in model.grads.items()},
            **{name: values.detach() for name, values in self.info.items()},
            **{"logits": params["opacities"], "seen": model.seen, "count": count},
            **{"viewmat": shot.viewmat.detach().contiguous(), "K": shot.K.detach().contiguous()},
            **{"width": shot.width, "height": shot.height},
            **{"near": float(shot.near), "blur": float(shot.blur)},
            **{"d_means2d": new(1, count, 2), "abs_means2d": new(1, count, 2), "d_opacities": new(1, count)},
            "table": new_table(model.seen, count),
            "sums": new(self._programs * in_view.BLOCK.value, SUMS),
            "terms": term_table(model.seen.device),
        }
        self._launch(in_view.project_and_shade, boxes._asdict())
        lists = tile_lists(self.info["depths"][0], boxes, 1, *size, guesses)
        self._raster = Raster(lists, 1, *size)
        self.info |= {"gaussian_ids": None, "camera_ids": None, "flatten_ids": lists.ids.detach()}
        self.info |= {"width": shot.width, "height": shot.height, "n_cameras": 1}
        self.info["flatten_ids"].weighted_sums = self._raster.weighted_sums
        self.info["means2d"].requires_grad_()
        self.info["opacities"].requires_grad_()

    def forward(self) -> Pictures:
        return self._raster.forward(self._values["table"], self._shot.depth)

    def backward(self, pictures: Pictures, d: Pictures, posed: bool) -> Tensor | None:
        """Returns the gradient of the view matrix."""
        sums, means2d, opacities = self._values["sums"], self.info["means2d"], self.info["opacities"]
        if self._spent:  # by an earlier backward pass
            sums.zero_()
        self._spent = True
        self._raster.backward(self._values["table"], pictures, d, sums, self._shot.absgrad)
        d_view = sums.new_zeros(self._programs, 4, 4) if posed else sums
        self._launch(in_view.add_gradients, {"d_view": d_view}, POSED=posed)
        means2d.grad, opacities.grad = self._values["d_means2d"], self._values["d_opacities"]
        means2d.absgrad = self._values["abs_means2d"] if self._shot.absgrad else None
        return d_view.sum(0, keepdim=True) if posed else None

    def _launch(self, kernel: Any, values: dict[str, Any], **options: bool) -> None:
        arguments = by_name(kernel, self._values | values)
        launch(kernel, self._programs, *arguments, **self._terms, **options, num_warps=1)


class _Draw(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, means2d: Tensor, viewmat: Tensor, job: _Job) -> Any:
        """`means2d` only makes autograd call `backward`."""
        ctx.set_materialize_grads(False)
        ctx.job, pictures = job, job.forward()
        ctx.save_for_backward(*pictures)
        return tuple(pictures)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_images: Tensor | None, *rest: Tensor | None) -> tuple[Tensor | None, ...]:
        pictures = Pictures(*ctx.saved_tensors)
        d = Pictures(torch.zeros_like(pictures.images) if d_images is None else d_images, *rest)
        return None, ctx.job.backward(pictures, d, ctx.needs_input_grad[1]), None
