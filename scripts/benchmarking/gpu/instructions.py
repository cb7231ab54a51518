"""The warp instructions that a view costs gsplat and us: each loop's length, times its turns on a real model.

It needs no GPU, and shows nothing of memory, latency or occupancy. Sorting counts on neither side. Our side
includes shading and filling the lists. gsplat's has neither, and the shortest way through its projection.
"""

from collections import Counter
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarking.gpu.disassembly import ARCHITECTURE, Code, gsplat_kernel
from benchmarking.gpu.steps import ResizedFeed
from benchmarking.runs import markdown
from splat_densify.data.dataset import Dataset
from splat_densify.data.splats.reading import read_splats
from splat_densify.densify.evidence.view_sums import add_evidence
from splat_densify.densify.rows.ordering import spatial_order
from splat_densify.kernels.paths import load
from splat_densify.optim.rmsprop.seen_rows import seen_rows_step
from splat_densify.render.cpu.constants import MAX_ALPHA, MIN_ALPHA, MIN_TRANSMITTANCE, TILE
from splat_densify.render.cuda import drawer, in_view, tile_lists
from splat_densify.render.in_view import trial_model, trial_shot
from splat_densify.train.frame import evenly_spaced, frame_of
from splat_densify.train.model import draw, from_splats
from tests.fused.compiling import compiled_for

_VIEWS, _EVERY_TILE = 3, 17  # which of the tiles are blended; a prime, so that they form no column
_CPU, _WARP, _EXP = torch.device("cpu"), 32, "MUFU.EX2"
_GSPLAT_TILE, _GSPLAT_BATCH = 16, 256


def _any(mask: Tensor, high: int, wide: int) -> Tensor:
    """From [entries, rows, columns] to [entries, warps], each of which has `high` by `wide` pixels."""
    return mask.unflatten(2, (-1, wide)).any(3).unflatten(1, (-1, high)).any(2).flatten(1)


def _reach(splats: list[Tensor], left: int, top: int, wide: int, high: int) -> Tensor:
    """Which splats reach the cut anywhere between these pixels' centres."""
    (x, y), _, (a, b, c), opacities = (t.T if t.dim() > 1 else t for t in splats)
    across, down = (left + 0.5 - x, left + wide - 0.5 - x), (top + 0.5 - y, top + high - 0.5 - y)
    dx, dy = (0 * x).clamp(*across), (0 * y).clamp(*down)
    places = ((-b / a * dy).clamp(*across), dy), (dx, (-b / c * dx).clamp(*down))
    fall = torch.minimum(*((a * u * u + c * v * v) / 2 + b * u * v for u, v in places))
    return opacities * (-fall).exp() >= MIN_ALPHA


def _in_box(splats: list[Tensor], left: int, top: int, side: int) -> Tensor:
    offsets = splats[0] - torch.tensor([left, top])
    return ((offsets + splats[1] > 0) & (offsets - splats[1] < side)).all(1)


def _turns_in_tile(splats: list[Tensor], left: int, top: int, size: tuple[int, int]) -> Counter[str]:
    """Of each loop, over the warps of one of our tiles and of gsplat's four."""
    splats = [t[_in_box(splats, left, top, TILE)] for t in splats]
    (x, y), (a, b, c) = splats[0].T[..., None, None], splats[2].T[..., None, None]
    columns, rows = left + torch.arange(TILE), top + torch.arange(TILE)[:, None]
    dx, dy, inside = columns + 0.5 - x, rows + 0.5 - y, (columns < size[0]) & (rows < size[1])
    alphas = splats[3][:, None, None] * (-(a * dx * dx + c * dy * dy) / 2 - b * dx * dy).exp()
    alphas = alphas.clamp(max=MAX_ALPHA) * (alphas >= MIN_ALPHA)
    behind = (1 - alphas).cumprod(0) * inside
    live, blends = behind / (1 - alphas) > MIN_TRANSMITTANCE, (alphas > 0) & (behind > MIN_TRANSMITTANCE)
    turns = Counter[str](entries=len(alphas))
    for patch, open_ in enumerate(_any(live, 8, 16).T):
        batches = -(-int(open_.sum()) // _WARP)
        reached = _reach(splats, left + patch % 2 * 16, top + patch // 2 * 8, 16, 8)[: batches * _WARP]
        turns.update(patches=1, batches=batches, splats=int(reached.sum()))
    for i, j in (0, 0), (0, 16), (16, 0), (16, 16):
        own, own_blends = (_any(mask[:, i : i + 16, j : j + 16], 2, 16) for mask in (live, blends))
        until_last = own_blends.flip(0).cumsum(0).flip(0) > 0
        boxed = _in_box(splats, left + j, top + i, _GSPLAT_TILE) & inside[i, j]
        for lists, listed in ("boxes", boxed), ("exact", boxed & _reach(splats, left + j, top + i, 16, 16)):
            found = {"hits": own_blends[listed], "forward": own[listed], "backward": until_last[listed]}
            turns.update({f"{lists} {name}": int(mask.sum()) for name, mask in found.items()})
            for name, entries in ("forward", own[listed].any(1)), ("backward", listed):
                turns[f"{lists} {name} batches"] += 8 * -(-int(entries.sum()) // _GSPLAT_BATCH)
    return turns


@torch.no_grad()
def _turns(dataset: Dataset, gaussians: dict[str, Tensor], size: tuple[int, int]) -> dict[str, float]:
    """In the mean view."""
    views, sampled, whole = ResizedFeed(dataset, _CPU, size), Counter[str](), Counter[str]()
    corners = [(left, top) for top in range(0, size[1], TILE) for left in range(0, size[0], TILE)]
    for number, index in enumerate(evenly_spaced(dataset.train, _VIEWS)):
        info = draw(gaussians, views.read(index), sh_degree=0).info
        seen = info["radii"][0, :, 0] > 0
        whole.update(busy=sum(bool(rows.any()) for rows in seen.split(_WARP)), warps=len(seen.split(_WARP)))
        order = seen.nonzero()[:, 0][info["depths"][0, seen].argsort()]
        splats = [info[key][0, order] for key in ("means2d", "radii", "conics", "opacities")]
        for corner in corners[number::_EVERY_TILE]:
            sampled.update(_turns_in_tile(splats, *corner, size), tiles=1)
    scaled = {name: count * len(corners) / sampled["tiles"] for name, count in sampled.items()}
    return scaled | {name: count / _VIEWS for name, count in whole.items()}


def _our_kernels() -> dict[str, tuple[Code, Any]]:
    """Of a step at degree 3 with absgrad, each with its launch's metadata."""
    with compiled_for(ARCHITECTURE) as kernels:
        shot = trial_shot(_CPU, depth=False)
        drawer.draw(trial_model(_CPU), shot._replace(viewmat=shot.viewmat.detach())).image.sum().backward()
        for operation in seen_rows_step, add_evidence:
            operation.trial(load(operation.triton), _CPU)
    return {kernel.name: (Code(kernel.asm["cubin"]), kernel.metadata) for kernel in reversed(kernels)}


def instructions(dataset: Dataset, model: Path, size: tuple[int, int]) -> str:
    gaussians = from_splats(read_splats(model), frame_of(dataset), _CPU)
    order = spatial_order(gaussians["means"])  # as a run keeps its rows
    turns, kernels = _turns(dataset, {name: t[order] for name, t in gaussians.items()}, size), _our_kernels()
    code = {name: own for name, (own, _) in kernels.items()}
    busy = {name: len(own) for name, own in code.items()}
    busy["add_gradients"] += (in_view.BLOCK.value // in_view.CHUNK.value - 1) * len(
        code["add_gradients"].loops()[0]
    )

    loops, totals = [], dict.fromkeys(("ours", "boxes", "exact"), 0.0)
    for name, short in ("forward", "Fwd"), ("backward", "Bwd"):
        ours = code[name]
        theirs = gsplat_kernel(
            f"RasterizeToPixels3DGS{short}.cu", f"rasterize_to_pixels_3dgs_{short.lower()}_kernel", "3, float"
        )
        (inner, outer), search = map(len, ours.loops(_EXP)), len(ours.loops()[0])
        setup = len(ours) - outer + search * int(turns["entries"]).bit_length()
        totals["ours"] += (
            turns["splats"] * inner + turns["batches"] * (outer - inner) + turns["patches"] * setup
        )
        hit, batch = theirs.loops(_EXP)[0], theirs.loops(_EXP)[-1]
        miss = theirs.shortest(hit[0], theirs.find(_EXP, hit)[0], hit[-1])
        for lists in "boxes", "exact":
            totals[lists] += turns[f"{lists} hits"] * (len(hit) - miss) + turns[f"{lists} {name}"] * miss
            totals[lists] += turns[f"{lists} {name} batches"] * (len(batch) - len(hit))
        loops.append([name, str(len(hit)), str(miss), str(inner), str(outer - inner)])

    projection = 0.0
    for short, mark in ("fwd", "MUFU.LG2"), ("bwd", "RED"):
        theirs = gsplat_kernel(
            "ProjectionEWA3DGSFused.cu", f"projection_ewa_3dgs_fused_{short}_kernel", "float"
        )
        projection += turns["busy"] * theirs.shortest(0, theirs.find(mark)[0])
    for name in "project_and_shade", "add_gradients":
        totals["ours"] += turns["busy"] * busy[name] + (turns["warps"] - turns["busy"]) * code[name].idle
    fill = busy["_fill"] + len(code["_fill"].loops()[0]) * len(order).bit_length()
    totals["ours"] += tile_lists.SPARE * turns["entries"] / _WARP * fill

    sides = {
        "gsplat": totals["boxes"] + projection,
        "gsplat, if its lists were exact": totals["exact"] + projection,
    }
    views = [
        [name, f"{n / 1e6:,.0f}", f"{n / totals['ours']:.2f}"]
        for name, n in (sides | {"ours": totals["ours"]}).items()
    ]
    header = (
        "blend",
        "gsplat, 32 pixels that a splat reaches",
        "or misses",
        "ours, 128 pixels",
        "ours, for 32 entries",
    )
    tables = (
        f"Counted for sm_{ARCHITECTURE}: {len(order):,} Gaussians, {size[0]} x {size[1]}. No GPU ran this.",
        markdown(header, loops),
        markdown(["projection and blending", "million warp instructions a view", "times ours"], views),
        _by_row(kernels, busy),
    )
    return "\n\n".join(tables)


def _by_row(kernels: dict[str, tuple[Code, Any]], busy: dict[str, int]) -> str:
    """Where all of a program's rows are in view, and where none is."""
    from splat_densify.densify.evidence import triton_view_sums
    from splat_densify.optim.rmsprop.cuda import seen_rows

    rows = dict.fromkeys(("project_and_shade", "add_gradients"), in_view.BLOCK.value)
    rows |= {
        "_add_evidence": triton_view_sums._BLOCK,
        "_step_geometry": seen_rows._BLOCK,
        "_step_colors": seen_rows._COLOR_ROWS,
    }
    costs = {}
    for name, count in rows.items():
        code, metadata = kernels[name]
        idle = busy[name] if name == "_add_evidence" else code.idle  # which only masks its work
        costs[name] = busy[name] * metadata.num_warps / count, idle * metadata.num_warps / count
    costs["all"] = sum(shown for shown, _ in costs.values()), sum(hidden for _, hidden in costs.values())
    table = [
        [name, f"{shown:.1f}", f"{hidden:.1f}", f"{shown / hidden:.1f}"]
        for name, (shown, hidden) in costs.items()
    ]
    return markdown(["kernel", "warp instructions a row in view", "out of view", "ratio"], table)
