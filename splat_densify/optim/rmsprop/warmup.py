"""The factor that keeps a new row's first RMSprop steps small."""

import math

from torch import Tensor


def log_of(alpha: float) -> float:
    return math.log(alpha) if alpha else -math.inf


def warmup_boost(age: Tensor, alpha: float, warmup: float) -> Tensor:
    """`(1 - alpha^age)^(-warmup / 2)`, the factor on sqrt(v), through expm1, which keeps its digits."""
    return (age * log_of(alpha)).expm1_().neg_().pow_(-warmup / 2)
