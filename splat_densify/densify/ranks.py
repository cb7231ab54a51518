"""Decisions that span the ranks of torch.distributed. In one process, every method is plain and local."""

from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor

from splat_densify.choices import RankMode


@dataclass(frozen=True)
class Spread:
    """How the Gaussians are spread over processes.

    - sharded, as in gsplat's multi-GPU trainer: each rank owns other rows. Counts and rankings are global.
    - replicated, as under DDP: each rank owns all rows and sees other views. Statistics are pooled.
    """

    sharded: bool = False
    replicas: int = 1

    @classmethod
    def find(cls, mode: RankMode, means: Tensor) -> "Spread":
        """In "auto" mode, ranks that hold the same positions are replicas and any others are shards."""
        size = dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1
        if size == 1 or mode == "independent":
            return cls()
        if mode == "auto":
            bits = means.detach().float().contiguous().view(torch.int32).sum(dtype=torch.int64)
            marks = _all_gather(torch.stack([bits, torch.full_like(bits, len(means))]))
            mode = "replicated" if all(torch.equal(mark, marks[0]) for mark in marks) else "sharded"
        return cls(sharded=True) if mode == "sharded" else cls(replicas=size)

    def count(self, mask: Tensor) -> int:
        """The number of marked rows in the whole model."""
        total = mask.count_nonzero()
        if self.sharded:
            dist.all_reduce(total)
        return int(total)

    def gather(self, values: Tensor) -> tuple[Tensor, int]:
        """The values [N] of all shards in a row, and where this shard's begin."""
        if not self.sharded:
            return values, 0
        lengths = [int(n) for n in _all_gather(torch.tensor([len(values)], device=values.device))]
        parts = _all_gather(torch.nn.functional.pad(values, (0, max(*lengths, 1) - len(values))))
        whole = torch.cat([part[:length] for part, length in zip(parts, lengths, strict=True)])
        return whole, sum(lengths[: dist.get_rank()])

    def top(self, values: Tensor, among: Tensor, k: int) -> Tensor:
        """Mask of the k highest values of the whole model `among` the marked rows; earlier rows win ties."""
        local = values[among]
        pool, offset = self.gather(local)
        if k >= len(pool):
            return among
        if k <= 0:
            return torch.zeros_like(among)
        cut = pool.topk(k, sorted=False).values.min()
        above, tied = pool > cut, pool == cut
        chosen = above | (tied & (tied.cumsum(0) <= k - above.count_nonzero()))
        return torch.zeros_like(among).masked_scatter_(among, chosen[offset : offset + len(local)])

    def share(self, amount: int, mask: Tensor) -> int:
        """This shard's part of `amount`, in proportion to its marked rows. The parts add up exactly."""
        own = mask.count_nonzero()
        counts, rank = self.gather(own[None])
        before, total = int(counts[:rank].sum()), max(int(counts.sum()), 1)
        return amount * (before + int(own)) // total - amount * before // total

    def average_(self, values: Tensor) -> None:
        if self.replicas > 1:
            dist.all_reduce(values)
            values /= self.replicas

    def maximum_(self, values: Tensor) -> Tensor:
        if self.replicas > 1:
            dist.all_reduce(values, dist.ReduceOp.MAX)
        return values

    def agree(self, values: Tensor) -> Tensor:
        """The first replica's values, so that even replicas which have drifted make the same change."""
        if self.replicas == 1:
            return values
        sent = values.to(torch.uint8 if values.dtype == torch.bool else values.dtype, copy=True)
        dist.broadcast(sent, 0)
        return sent.to(values.dtype)


Ranks = Spread  # pickle looks for this name in a state that a host stored whole with version 0.1.0


def _all_gather(values: Tensor) -> list[Tensor]:
    parts = [torch.empty_like(values) for _ in range(dist.get_world_size())]
    dist.all_gather(parts, values)
    return parts
