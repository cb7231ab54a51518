"""The processes of one run under torchrun."""

from splat_densify.train.ranks.group import ALONE, LostContact, Ranks, gist

__all__ = ["ALONE", "LostContact", "Ranks", "gist"]
