"""Writing one primitive of float32 attributes. Its axes are baked in, as some readers refuse a transform."""

import json
from typing import Any, BinaryIO

import numpy as np

from splat_densify.data.splats.arrays import Splats
from splat_densify.data.splats.comments import comments_for
from splat_densify.data.splats.glb import layout
from splat_densify.data.splats.horizon import within_horizon
from splat_densify.data.splats.losses import Losses
from splat_densify.data.splats.moving import moved
from splat_densify.data.splats.packing import MAX_LOG_SCALE, base_colors, opacity_column, unit_quats
from splat_densify.errors import InputError

_VERTEX_DATA = 34962
_CODES = {np.dtype(dtype): code for code, dtype in layout.COMPONENTS.items()}


def encode_glb(file: BinaryIO, splats: Splats, rows: np.ndarray) -> Losses:
    losses = Losses()
    if splats.offset.any():
        offset = tuple((splats.offset @ layout.TO_GLTF).tolist())
        losses.remarks.append(f"Other tools do not read the offset in a GLB: add {offset} to its positions.")
    degree = losses.degree(splats, 3)
    splats = within_horizon(splats, rows, losses)
    tables: dict[str, list[np.ndarray]] = {}
    for block in splats.blocks(rows):
        for name, values in _attributes(moved(block.with_sh_degree(degree), layout.TO_GLTF), losses).items():
            tables.setdefault(name, []).append(values)
    document = _document(tables, comments_for(splats))
    text, size = json.dumps(document, separators=(",", ":")).encode(), document["buffers"][0]["byteLength"]
    text += b" " * (-len(text) % 4)
    if (total := layout.HEADER.size + 2 * layout.CHUNK.size + len(text) + size) >= 2**32:
        raise InputError(f"A GLB holds at most 4 GB, and this needs {total / 1e9:.1f}. Crop it, or use .sog.")
    file.write(layout.HEADER.pack(layout.GLB_MAGIC, 2, total) + layout.CHUNK.pack(len(text), layout.JSON))
    file.write(text + layout.CHUNK.pack(size, layout.BINARY))
    for parts in tables.values():
        file.writelines(part.tobytes() for part in parts)
    return losses


def _attributes(splats: Splats, losses: Losses) -> dict[str, np.ndarray]:
    harmonics = np.hstack([splats.sh0, splats.shN]).transpose(1, 0, 2)
    floats = {
        "POSITION": splats.means,
        layout.ROTATION: unit_quats(splats.quats)[:, [1, 2, 3, 0]],
        layout.SCALE: np.exp(losses.clip(splats.log_scales, -np.inf, MAX_LOG_SCALE, "scale")),
        layout.OPACITY: opacity_column(splats),
        **dict(zip(layout.harmonic_names(splats.sh_degree), harmonics, strict=True)),
    }
    # A reader without the extension shows points in this colour, which glTF takes as linear light.
    linear = layout.linear_light(base_colors(splats).clip(0, 1))
    fallback = np.round(65535 * np.hstack([linear, opacity_column(splats)])).astype("<u2")
    return {name: values.astype("<f4") for name, values in floats.items()} | {"COLOR_0": fallback}


def _document(tables: dict[str, list[np.ndarray]], comments: list[str]) -> dict[str, Any]:
    """Each attribute has an accessor and a view of its own, in the order of `tables`."""
    accessors, views, size = [], [], 0
    for index, (name, parts) in enumerate(tables.items()):
        accessor = {
            "bufferView": index,
            "componentType": _CODES[parts[0].dtype],
            "type": layout.SHAPES[parts[0].shape[1]],
            "count": sum(map(len, parts)),
        }
        if name == "POSITION":
            positions = np.concatenate(parts)
            accessor |= {"min": positions.min(axis=0).tolist(), "max": positions.max(axis=0).tolist()}
        accessors.append(accessor | {"normalized": True} if name == "COLOR_0" else accessor)
        length = sum(part.nbytes for part in parts)
        views.append({"buffer": 0, "byteOffset": size, "byteLength": length, "target": _VERTEX_DATA})
        size += length
    primitive = {
        "mode": layout.POINTS,
        "attributes": {name: index for index, name in enumerate(tables)},
        "extensions": {layout.EXTENSION: {"kernel": "ellipse", "colorSpace": layout.SRGB}},
    }
    return {
        "asset": {"version": "2.0", "generator": "splat-densify", "extras": {layout.COMMENTS: comments}},
        "extensionsUsed": [layout.EXTENSION],
        "scene": 0,
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [primitive]}],
        "accessors": accessors,
        "bufferViews": views,
        "buffers": [{"byteLength": size}],
    }
