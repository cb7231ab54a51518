"""Writing a mesh. A .glb has glTF's axes, as one of Gaussians does, and the others a splat PLY's."""

from pathlib import Path
from typing import Any

import numpy as np
from trimesh import Trimesh

from splat_densify.data.splats.glb.layout import TO_GLTF, linear_light
from splat_densify.files import atomic_write
from splat_densify.present.meshing.surface import Mesh

_UNLIT = "KHR_materials_unlit"


def write_mesh(path: Path, ending: str, mesh: Mesh, *, overwrite: bool = False) -> int:
    """Returns the file's size."""
    data: Any  # text for an OBJ, and otherwise bytes
    if ending == ".glb":
        colors: dict[str, Any] = {"_COLOR": linear_light(mesh.colors / 255).clip(0, 1).astype(np.float32)}
        shape = Trimesh(mesh.vertices @ TO_GLTF.T, mesh.faces, vertex_attributes=colors, process=False)
        data = shape.export(file_type="glb", include_normals=True, tree_postprocessor=_show_colors)
    else:
        shape = Trimesh(
            mesh.vertices, mesh.faces, vertex_colors=mesh.colors.round().astype(np.uint8), process=False
        )
        data = shape.export(file_type=ending[1:])
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_write(path, overwrite=overwrite) as file:
        return file.write(data.encode() if isinstance(data, str) else data)


def _show_colors(document: dict[str, Any]) -> None:
    """trimesh's own colours have 8 bits, too few for linear light. They hold the photos' light already."""
    (primitive,) = document["meshes"][0]["primitives"]
    primitive["attributes"]["COLOR_0"], primitive["material"] = primitive["attributes"].pop("_COLOR"), 0
    document["materials"] = [{"pbrMetallicRoughness": {"metallicFactor": 0}, "extensions": {_UNLIT: {}}}]
    document["extensionsUsed"] = [_UNLIT]
