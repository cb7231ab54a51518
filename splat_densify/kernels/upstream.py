"""gsplat, and the names that this package takes from it. They all pass through `import_gsplat`."""

from splat_densify.kernels.extension import import_gsplat

import_gsplat()

import gsplat  # noqa: E402
from gsplat.strategy import DefaultStrategy, MCMCStrategy, mcmc, ops  # noqa: E402
from gsplat.utils import normalized_quat_to_rotmat  # noqa: E402

__all__ = ["DefaultStrategy", "MCMCStrategy", "gsplat", "mcmc", "normalized_quat_to_rotmat", "ops"]
