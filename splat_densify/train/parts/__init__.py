"""What a run learns beside its Gaussians: the opacity head, exposure and poses."""

from splat_densify.train.parts.choosing import learned_parts

__all__ = ["learned_parts"]
