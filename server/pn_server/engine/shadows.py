"""Running served requests again on a shadow version, while nothing else waits."""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

from pn_core.bundles.bundle import Bundle
from pn_core.records import Request
from pn_server.engine.jobs import Auction
from pn_server.engine.reader import LOOP_US
from pn_server.engine.recorder import Recorder

_SLICE_US = 1000.0
"""Short, because a real call may arrive meanwhile."""
_BACKLOG_US = 150_000.0


class _Shadow(NamedTuple):
    bundle: Bundle
    request: Request
    arrived_s: float
    cost_us: float


class Shadows:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._waiting: deque[_Shadow] = deque()
        self._waiting_us = 0.0

    def add(self, served: Sequence[Auction]) -> None:
        for auction in served:
            if auction.shadow is None or auction.request.dry_run:
                continue
            cost_us = max(auction.shadow.cost_us(auction.request), auction.cost_us)
            if cost_us > LOOP_US or self._waiting_us > _BACKLOG_US:
                self._recorder.meter.add("pn_shadow_dropped", ())
            else:
                arrived_s = auction.job.arrived_s
                self._waiting.append(_Shadow(auction.shadow, auction.request, arrived_s, cost_us))
                self._waiting_us += cost_us

    def run_some(self) -> bool:
        """Says whether any were waiting."""
        groups: dict[Bundle, list[_Shadow]] = {}
        spent_us = 0.0
        while self._waiting and spent_us < _SLICE_US:
            shadow = self._waiting.popleft()
            groups.setdefault(shadow.bundle, []).append(shadow)
            spent_us += shadow.cost_us
        self._waiting_us -= spent_us
        for bundle, group in groups.items():
            requests = [shadow.request for shadow in group]
            self._recorder.shadow(bundle, requests, [shadow.arrived_s for shadow in group])
        return bool(groups)
