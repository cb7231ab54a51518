"""The terms of the training loss. A new term is a small `Term`, and a line in `loss_terms`."""

from splat_densify.train.terms.choosing import loss_terms
from splat_densify.train.terms.term import Sample, Term

__all__ = ["Sample", "Term", "loss_terms"]
