"""Reading all the Gaussians of a GLB's scene, where its nodes place them."""

import json
import logging
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation
from scipy.special import logit

from splat_densify.data.splats.arrays import Splats
from splat_densify.data.splats.comments import with_comments
from splat_densify.data.splats.glb import layout
from splat_densify.data.splats.moving import moved
from splat_densify.data.splats.packing import MAX_LOG_SCALE, base_colors, sh0_of
from splat_densify.data.wording import printable
from splat_densify.errors import InputError

_log = logging.getLogger(__name__)
_DAMAGED = "The file is cut short or damaged; copy or export it again."
_LINEAR = "lin_rec709_display"
_FAR = 10_000  # A node that is moved farther gives the offset, since float32 would lose its detail.
_NEARLY = 2.0**-24  # how near an opacity comes to 0 and 1, so that its logit is finite

Json = dict[str, Any]


def read_glb(path: Path) -> Splats:
    try:
        with np.errstate(all="ignore"):  # Rows that are not finite stay so.
            return _Asset(path).splats()
    except InputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError) as error:
        raise InputError(printable(f"{path} is not valid glTF ({error!r:.80}). {_DAMAGED}")) from error


class _Asset:
    def __init__(self, path: Path) -> None:
        self._path, data = path, memoryview(path.read_bytes())
        start = layout.HEADER.size + layout.CHUNK.size
        _, version, length = layout.HEADER.unpack_from(data) if len(data) >= start else (0, 2, start)
        if version != 2:
            raise self._error(f"is of glTF version {version}. Only version 2 can be read.")
        if length > len(data):
            raise self._error(f"has {len(data):,} of its {length:,} bytes. {_DAMAGED}")
        end = start + layout.CHUNK.unpack_from(data, layout.HEADER.size)[0]
        self._json: Json = json.loads(bytes(data[start:end]))
        self._binary = data[end + layout.CHUNK.size : length]

    def splats(self) -> Splats:
        placed = list(self._primitives())
        if not placed:
            raise self._error(
                f"holds no Gaussians: it is a mesh or a point cloud, without {layout.EXTENSION}."
            )
        first = placed[0][1][:3, 3]
        origin = first if np.linalg.norm(first) > _FAR else np.zeros(3)
        parts = [self._placed(self._decoded(primitive), matrix, origin) for primitive, matrix in placed]
        degree = max(part.sh_degree for part in parts)
        splats = Splats.joined(sum(map(len, parts)), (part.with_sh_degree(degree) for part in parts))
        extras = self._json["asset"].get("extras")
        comments = extras.get(layout.COMMENTS) if isinstance(extras, dict) else None
        splats = with_comments(
            splats, self._path, [*map(str, comments)] if isinstance(comments, list) else []
        )
        if all((matrix == np.eye(4)).all() for _, matrix in placed):
            return splats
        # Another tool has moved them since the comments were written.
        return replace(splats, offset=origin @ layout.TO_GLTF, first_view=(), viewpoint=())

    def _error(self, fault: str) -> InputError:
        return InputError(printable(f"{self._path} {fault}"))

    def _primitives(self) -> Iterator[tuple[Json, np.ndarray]]:
        """Those of the scene that hold Gaussians, each with its [4, 4] transform."""
        scene = (self._json.get("scenes") or [{}])[self._json.get("scene", 0)]
        pending, seen = [(index, np.eye(4)) for index in scene.get("nodes", ())], set()
        for index, parent in pending:
            if index in seen:
                raise self._error(f"holds node {index} twice. {_DAMAGED}")
            seen.add(index)
            node = self._json["nodes"][index]
            matrix = parent @ _transform(node)
            pending += [(child, matrix) for child in node.get("children", ())]
            for primitive in self._json["meshes"][node["mesh"]]["primitives"] if "mesh" in node else ():
                if layout.EXTENSION in primitive.get("extensions", ()):
                    yield primitive, matrix

    def _decoded(self, primitive: Json) -> Splats:
        settings, attributes = primitive["extensions"][layout.EXTENSION], primitive["attributes"]
        kernel, space = settings.get("kernel", "ellipse"), settings.get("colorSpace", layout.SRGB)
        if kernel != "ellipse" or space not in (layout.SRGB, _LINEAR):
            raise self._error(
                f"has the kernel {kernel!r:.40} in the colour space {space!r:.40}. "
                f"Only 'ellipse' can be read, in {layout.SRGB!r} or {_LINEAR!r}."
            )
        rows = self._table(primitive["indices"], 1)[:, 0] if "indices" in primitive else slice(None)

        def attribute(name: str, width: int) -> np.ndarray:
            if name not in attributes:
                raise self._error(f"lacks the attribute {name}. Export it with a newer version of its tool.")
            return self._table(attributes[name], width)[rows].astype(np.float32, copy=False)

        means, scales = attribute("POSITION", 3), attribute(layout.SCALE, 3)
        if (scales < 0).any():
            raise self._error(
                "has negative scales, which glTF forbids. Export it with a newer version of its tool."
            )
        degree = max(band for band in range(4) if not band or layout.harmonic_names(band)[-1] in attributes)
        harmonics = np.stack([attribute(name, 3) for name in layout.harmonic_names(degree)], axis=1)
        splats = Splats(
            means=means,
            quats=attribute(layout.ROTATION, 4)[:, [3, 0, 1, 2]],
            log_scales=np.where(scales == 0, -MAX_LOG_SCALE, np.log(scales)),
            opacity_logits=logit(attribute(layout.OPACITY, 1)[:, 0].clip(_NEARLY, 1 - _NEARLY)),
            sh0=harmonics[:, :1],
            shN=harmonics[:, 1:],
        )
        if space == layout.SRGB:
            return splats
        _log.warning(
            f"{self._path} is in linear light. Its colours are converted, and blend a little darker."
        )
        return _in_srgb(splats)

    def _table(self, index: int, width: int) -> np.ndarray:
        """[count, width]: an accessor's values. NumPy checks that they lie within their view."""
        accessor = self._json["accessors"][index]
        view = self._json["bufferViews"][accessor["bufferView"]] if "bufferView" in accessor else None
        if not view or "sparse" in accessor or view["buffer"] or "uri" in self._json["buffers"][0]:
            required = ", ".join(self._json.get("extensionsRequired", ()))
            raise self._error(
                "keeps its Gaussians compressed, sparse or in another file. Export it as one plain GLB"
                + (f", without {required}." if required else ".")
            )
        if accessor["type"] != layout.SHAPES[width]:
            raise self._error(f"has accessor {index} in the wrong shape. {_DAMAGED}")
        dtype, start = np.dtype(layout.COMPONENTS[accessor["componentType"]]), view.get("byteOffset", 0)
        strides = view.get("byteStride") or width * dtype.itemsize, dtype.itemsize
        data = self._binary[start : start + view["byteLength"]]
        values: np.ndarray = np.ndarray(
            (accessor["count"], width), dtype, data, accessor.get("byteOffset", 0), strides
        )
        return np.maximum(values / np.iinfo(dtype).max, -1) if accessor.get("normalized") else values

    def _placed(self, splats: Splats, matrix: np.ndarray, origin: np.ndarray) -> Splats:
        """Moved by a node's transform, less `origin`, and turned to a PLY's axes."""
        stretch = np.linalg.norm(matrix[:3, :3], axis=0)
        rotation = matrix[:3, :3] / stretch
        if not np.allclose(rotation.T @ rotation, np.eye(3), atol=1e-3):
            raise self._error(
                "shears or flattens its Gaussians, which glTF does not define. Undo that transform."
            )
        shift = (matrix[:3, 3] - origin) @ rotation
        return moved(_stretched(splats, stretch), layout.TO_GLTF @ rotation, -shift)


def _transform(node: Json) -> np.ndarray:
    if "matrix" in node:
        return np.array(node["matrix"], float).reshape(4, 4).T
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_quat(node.get("rotation", (0, 0, 0, 1))).as_matrix() * node.get("scale", 1)
    matrix[:3, 3] = node.get("translation", 0)
    return matrix


def _stretched(splats: Splats, stretch: np.ndarray) -> Splats:
    """By a factor along each of x, y and z. Unequal ones give each Gaussian new axes."""
    means = splats.means * stretch
    if np.allclose(stretch, stretch[0]):
        return replace(splats, means=means, log_scales=splats.log_scales + np.log(stretch[0]))
    good, quats, log_scales = splats.drawable(), splats.quats.copy(), splats.log_scales.copy()
    axes = Rotation.from_quat(quats[good][:, [1, 2, 3, 0]]).as_matrix() * np.exp(log_scales[good, None])
    turns, scales, _ = np.linalg.svd(stretch[:, None] * axes)
    quats[good] = Rotation.from_matrix(turns * np.linalg.det(turns)[:, None, None]).as_quat()[:, [3, 0, 1, 2]]
    log_scales[good] = np.log(scales).clip(-MAX_LOG_SCALE)
    return replace(splats, means=means, quats=quats, log_scales=log_scales)


def _in_srgb(splats: Splats) -> Splats:
    """The base colour exactly, and the higher bands by the curve's slope there."""
    linear, knee = base_colors(splats), 0.0031308
    curve = 1.055 * np.maximum(linear, knee) ** (1 / 2.4)
    slope = np.where(linear < knee, 12.92, curve / 2.4 / np.maximum(linear, knee))
    shown = np.where(linear < knee, 12.92 * linear, curve - 0.055)
    return replace(splats, sh0=sh0_of(shown), shN=splats.shN * slope[:, None])
