"""Tensor operations that several mechanisms share, written so that they export to ONNX.

Inside a mechanism or scorer, the auctions are the last axis. The other axes are short, and both
torch and ONNX Runtime are several times as fast when the innermost one is long.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor


def seed(*purpose: object) -> None:
    """Each part of a run seeds itself, so a resumed run ends as an unbroken one would."""
    torch.manual_seed(int.from_bytes(hashlib.sha256(repr(purpose).encode()).digest()[:7]))


@contextmanager
def denormals_as_zero() -> Iterator[None]:
    """Have this thread round numbers under 1e-38 to 0. A CPU is many times slower on them."""
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(False)


def auctions_last(table: Tensor) -> Tensor:
    return table.movedim(0, -1).contiguous()


def auctions_first(table: Tensor) -> Tensor:
    return table.movedim(-1, 0)


def indicator(condition: Tensor, like: Tensor) -> Tensor:
    """Booleans as the zeros and ones of another tensor's type."""
    return condition.to(like.dtype)


def leader(scores: Tensor, best: Tensor) -> Tensor:
    """Zeros, with a 1 at the first place along axis 0 that reaches `best`. None exceeds it."""
    # Arithmetic throughout: neither runtime vectorises argmax, nor torch its comparisons.
    reaches = (scores.detach() - best.detach()).sign() + 1
    size = scores.shape[0]
    if isinstance(size, int) and size == 1:
        return reaches
    rank = torch.arange(size, 0, -1, dtype=scores.dtype, device=scores.device)
    ranked = reaches * rank.view(size, *[1] * (scores.dim() - 1))
    return (ranked - (ranked.amax(0) - 1).relu()).relu()


def at_most(length: int, limit: int) -> int:
    """A fixed bound on the lesser of the two. In an exported graph, `length` may vary."""
    return min(length, limit) if isinstance(length, int) else limit


def best_rival(scores: Tensor) -> Tensor:
    """For each entry along axis 0, the highest of the others, or 0. Scores are not negative."""
    first = scores.amax(0)
    leads = leader(scores, first)
    second = (scores - scores * leads).amax(0)
    return first - leads * (first - second)
