"""Where training runs."""

import warnings

import torch

from pn_common.errors import InvalidInputError


def choose_device(name: str) -> torch.device:
    """With "auto", the GPU only if this torch can really compute on it."""
    obstacle = None if name == "cpu" else _cuda_obstacle()
    if name == "cuda" and obstacle:
        raise InvalidInputError(f"--device cuda cannot be used: {obstacle}; use --device cpu")
    return torch.device("cpu" if name == "cpu" or obstacle else "cuda")


def _cuda_obstacle() -> str | None:
    if not torch.cuda.is_available():
        return "torch finds no GPU" if torch.version.cuda else "torch is a build without CUDA"
    # That only counted the cards. A build may have no kernels for an old one.
    try:
        with warnings.catch_warnings(action="ignore"):
            ones = torch.ones(2, 2, 1, device="cuda")
            (ones @ ones.mT).sum().item()
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip().partition("\n")[0]
        return f"this build of torch cannot compute on the GPU ({cause})"
    return None
