"""Blocking work, kept off the event loop."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from pn_server.errors import OverloadedError

_MAX_WAITING_CALLS = 256


class Threads:
    """A few threads behind a bounded queue."""

    def __init__(self, purpose: str, threads: int = 4) -> None:
        self._purpose = purpose
        self._pool = ThreadPoolExecutor(threads, purpose)
        self._waiting = 0

    async def run[**P, R](
        self,
        work: Callable[P, R],
        *args: P.args,
        **kwargs: P.kwargs,
    ) -> R:
        if self._waiting >= _MAX_WAITING_CALLS:
            raise OverloadedError(
                f"too many calls are waiting to {self._purpose}; try again shortly"
            )
        self._waiting += 1
        try:
            return await asyncio.wrap_future(self._pool.submit(work, *args, **kwargs))
        finally:
            self._waiting -= 1
