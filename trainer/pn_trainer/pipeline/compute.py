"""How a training process uses its cores and its memory."""

import ctypes
import platform

import torch

_threads = [torch.get_num_threads()]


def share_cores(processes: int) -> None:
    """Have this process use only its part of the cores, where a recipe can use several."""
    _threads[0] = max(1, _threads[0] // processes)


def use_threads(*, several: bool) -> None:
    torch.set_num_threads(_threads[0] if several else 1)


def keep_freed_memory() -> None:
    """By default glibc hands large tensors back to the system, and faults them in at each step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 2**28)
        ctypes.CDLL(None).mallopt(mmap_threshold, 2**25)
