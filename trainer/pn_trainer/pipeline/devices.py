"""Where training runs."""

import torch

from pn_common.errors import InvalidInputError


def choose_device(name: str) -> torch.device:
    if name == "cuda" and not torch.cuda.is_available():
        cause = "finds no GPU" if torch.version.cuda else "is a build without CUDA"
        raise InvalidInputError(f"--device cuda cannot be used: torch {cause}; use --device cpu")
    return torch.device("cuda" if name != "cpu" and torch.cuda.is_available() else "cpu")
