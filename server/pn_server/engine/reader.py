"""From one message of a job to an auction: its request, its versions and its cost."""

from pn_common.errors import PreferenceNetError
from pn_core.bundles.bundle import Bundle
from pn_server.api.framing import outline, parse
from pn_server.api.wire import read_request
from pn_server.engine.jobs import BYTE_US, Auction, Job
from pn_server.engine.registry import Registry
from pn_server.engine.slowness import Slowness
from pn_server.engine.threads import Threads
from preferencenet.v1 import auction_pb2 as pb

LOOP_US = 10_000.0
"""An auction that costs more than this does not run on the event loop."""
_READ_BYTE_US = 0.04
"""Nor is a message read there that would cost more than that, at this much for each byte."""
_BIDS_TIMES = 4
"""Bids take so many times as long to read as candidates."""


class Unloaded(Exception):
    """The request pins a version that has to be looked up. Gives its mechanism and name."""


class Reader:
    def __init__(self, registry: Registry, slowness: Slowness) -> None:
        self._registry, self._slowness = registry, slowness
        self._loaders = Threads("load a version")

    @property
    def loop_us(self) -> float:
        """The estimate of an auction that takes LOOP_US on this machine."""
        return LOOP_US / self._slowness.factor

    def read(self, job: Job, position: int, size_us: float) -> Auction:
        """The request of a message that is too long has only the fields that choose a version."""
        content = job.messages[position]
        most_bytes = self.loop_us / _READ_BYTE_US
        message = parse(pb.RunAuctionRequest, content) if len(content) <= most_bytes else None
        if message is None or (len(content) * _BIDS_TIMES > most_bytes and message.bids):
            message, size_us = outline(content), LOOP_US + len(content) * BYTE_US
        request = read_request(message)
        if version := message.mechanism_version:
            bundle, shadow = self._pinned(job, request.mechanism, version), None
        elif route := job.routes.get(request.mechanism):
            bundle = route.choose(request.seed) if route.canary else route.current
            shadow = route.shadow
        else:
            raise self._registry.not_served(request.mechanism)
        cost_us = bundle.cost_us(request)
        cost_us = cost_us if cost_us > size_us else size_us
        return Auction(request, bundle, shadow, cost_us, job, position)

    async def load(self, job: Job, name: str, version: str) -> None:
        found: Bundle | PreferenceNetError
        try:
            found = await self._loaders.run(self._registry.pinned, name, version)
        except PreferenceNetError as error:
            found = error
        job.pinned = (name, version), found

    def _pinned(self, job: Job, name: str, version: str) -> Bundle:
        if bundle := self._registry.in_service(name, version):
            return bundle
        if job.pinned is None or job.pinned[0] != (name, version):
            raise Unloaded(name, version)
        if isinstance(found := job.pinned[1], PreferenceNetError):
            raise found.with_traceback(None)
        return found
