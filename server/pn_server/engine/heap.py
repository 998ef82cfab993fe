"""Memory for messages that the worker has already used once.

The first write to a page makes the kernel find and clear it, and in a virtual machine the host too.
That takes 1 to 10 ms for each megabyte, many times as long as the copy itself. gRPC and protobuf
copy a message several times on the event loop, so one of 8 MiB would hold up every other call.

These are glibc's calls. With another C library, they do nothing.
"""

import ctypes
from contextlib import suppress

RESERVE_BYTES = 96 * 2**20
_BLOCK_BYTES = 2**20
_OWN_PAGES_BYTES = 32 * 2**20
"""A larger block gets new pages, and gives them back when it is freed. glibc allows no more."""
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8

_libc = ctypes.CDLL(None)


def keep_freed_memory() -> None:
    """Let what one thread frees serve any other. It must be called before a thread starts."""
    with suppress(AttributeError):
        _libc.mallopt(_M_ARENA_MAX, 1)
        _libc.mallopt(_M_MMAP_THRESHOLD, _OWN_PAGES_BYTES)
        _libc.mallopt(_M_TRIM_THRESHOLD, 2 * RESERVE_BYTES)


def reserve() -> None:
    blocks = [b"\xff" * _BLOCK_BYTES for _ in range(RESERVE_BYTES // _BLOCK_BYTES)]
    blocks.clear()


def trim() -> None:
    """Give freed memory back to the system."""
    with suppress(AttributeError):
        _libc.malloc_trim(RESERVE_BYTES)
