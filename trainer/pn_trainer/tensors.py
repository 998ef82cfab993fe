"""Tensor operations that several mechanisms share, written so that they export to ONNX."""

import torch
from torch import Tensor


def one_hot(index: Tensor, size: int) -> Tensor:
    """Booleans with a new axis 1 of length `size`, true at `index`."""
    positions = torch.arange(size, device=index.device)
    return index.unsqueeze(1) == positions.view(size, *[1] * (index.dim() - 1))


def leader(scores: Tensor) -> Tensor:
    """Booleans like `scores`, true at the first maximum along axis 1."""
    return one_hot(scores.max(1).indices, scores.shape[1])


def best_rival(scores: Tensor) -> Tensor:
    """For each entry along axis 1, the highest of the others, or 0. Scores are not negative."""
    leads = leader(scores).to(scores.dtype)
    first = scores.amax(1, keepdim=True)
    second = (scores * (1 - leads)).amax(1, keepdim=True)
    return first - leads * (first - second)
