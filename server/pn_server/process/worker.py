"""One worker: a gRPC server on an event loop, and the chores that run beside it."""

import asyncio
import gc
import logging
import os
import signal
import sys
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import uvloop
from grpc_health.v1 import health, health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from pn_core.auction_log.files import LogFolder
from pn_core.bundles.models import Models
from pn_core.bundles.runtime import use_device
from pn_core.labels.store import LabelStore
from pn_server.api.auction_service import AuctionService
from pn_server.api.label_service import LabelService
from pn_server.api.rpc import Router
from pn_server.api.security import Security
from pn_server.api.transport import Transport
from pn_server.engine.batcher import Batcher
from pn_server.engine.recorder import Recorder
from pn_server.engine.registry import Registry
from pn_server.engine.tally import Tally
from pn_server.process.address import Address, cannot_listen
from pn_server.process.metrics import REPORT_EVERY_S, Report
from pn_server.settings import DRAIN_S, MAX_MESSAGE_BYTES, Settings
from preferencenet.v1 import auction_pb2, labels_pb2

_log = logging.getLogger(__name__)
_AUCTIONS = auction_pb2.DESCRIPTOR.services_by_name["AuctionService"]
_LABELS = labels_pb2.DESCRIPTOR.services_by_name["LabelService"]
_HEALTH = health_pb2.DESCRIPTOR.services_by_name["Health"]
_REFLECTION = reflection_pb2.DESCRIPTOR.services_by_name["ServerReflection"]
_SERVING = health_pb2.HealthCheckResponse.SERVING
_NOT_SERVING = health_pb2.HealthCheckResponse.NOT_SERVING
_RELOAD_EVERY_S = 0.2
_LOADER_NICENESS = 10
_FLUSH_EVERY_S = 0.05
_PING_EVERY_S = 1.0
_PING_TIMEOUT_S = 3.0
_FIRST_PING_WAIT_S = 1.0
_CATCH_UP_S = 0.05


def serve(
    settings: Settings, address: Address, security: Security, report: Callable[[Report], object]
) -> None:
    """Serve until SIGTERM or SIGINT, or until nobody takes the reports, and then drain.

    The first report says that the worker is listening.
    """
    providers = use_device(settings.device)
    _log.info("starting", extra={"providers": providers})

    async def main() -> None:
        await _Worker(settings, security, report).run(address)

    uvloop.run(main())


def _give_way() -> None:
    """Loading a bundle takes as long as hundreds of calls, so it yields the core to them."""
    if sys.platform == "linux":  # Elsewhere, niceness belongs to the whole process.
        os.nice(_LOADER_NICENESS)


def _grpc_options(settings: Settings) -> list[tuple[str, int]]:
    open_calls = min(settings.max_queue, 2**30) + 1024
    return [
        ("grpc.so_reuseport", int(settings.workers > 1)),
        ("grpc.enable_channelz", 0),
        # Past this, a caller holds its calls back, so a flood cannot pile up in memory here.
        ("grpc.max_concurrent_streams", open_calls),
        ("grpc.http.overload_protection", 0),  # It resets calls that keep to that limit, too.
        # Calls that the loop has yet to take in. Past these, gRPC itself cancels new ones.
        ("grpc.server.max_pending_requests", open_calls),
        ("grpc.server.max_pending_requests_hard_limit", open_calls + 512),
        ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    ]


class _Worker:
    def __init__(
        self, settings: Settings, security: Security, report: Callable[[Report], object]
    ) -> None:
        self._settings, self._security = settings, security
        self._report = report
        self._stopping = asyncio.Event()
        self._pinged = asyncio.Event()
        self._tally = Tally()
        self._loader = ThreadPoolExecutor(1, "loader", _give_way)
        self._health = health.aio.HealthServicer()
        self._healthy: dict[str, bool] = {}
        self._store = LabelStore(settings.labels, create=True)
        loop = asyncio.get_running_loop()
        self._registry = Registry(
            Models(settings.models),
            lambda name: loop.call_soon_threadsafe(self._tally.add, "pn_load_failures", (name,)),
        )
        log = None
        if settings.auction_log:
            log = LogFolder(settings.auction_log, int(settings.auction_log_mb * 2**20))
        self._recorder = Recorder(self._tally, log)
        router = Router(security.tokens, self._tally)
        self._transport = Transport(_grpc_options(settings), router.accept)
        self._batcher = Batcher(self._recorder, self._transport)
        self._auctions = AuctionService(
            self._registry, self._recorder, self._batcher, settings.max_queue
        )
        self._add_services(router)

    async def run(self, address: Address) -> None:
        for number in signal.SIGINT, signal.SIGTERM:
            asyncio.get_running_loop().add_signal_handler(number, self._stopping.set)
        if not self._transport.bind(str(address), self._security.key_and_certificate):
            raise cannot_listen(address, "the port is taken")
        await self._report_auction_health()
        await self._health.set(_LABELS.full_name, _NOT_SERVING)
        pinging = self._repeat(self._ping, _PING_EVERY_S)
        with suppress(TimeoutError):  # Auctions do not wait long for a database that hangs.
            await asyncio.wait_for(self._pinged.wait(), _FIRST_PING_WAIT_S)
        gc.freeze()  # Otherwise a full collection walks every imported module in mid-call.
        gc.set_threshold(20_000)  # More than a batch of small auctions allocates.
        sys.setswitchinterval(0.0005)  # How long a background thread can keep the GIL from a call.
        self._transport.start(self._batcher.pacer.wake)
        chores = [
            pinging,
            self._repeat(self._reload, _RELOAD_EVERY_S),
            self._repeat(self._recorder.flush, _FLUSH_EVERY_S),
            self._repeat(self._send_report, REPORT_EVERY_S),
        ]
        await self._stopping.wait()

        _log.info("draining")
        await self._health.enter_graceful_shutdown()
        self._auctions.end_streams()
        # Stopping cancels the calls that gRPC has not handed over yet. With answers held back, the
        # loop catches up, and callers that wait for an answer send no more before they are told.
        with self._batcher.paused():
            await asyncio.sleep(_CATCH_UP_S)
            stopped = asyncio.create_task(self._transport.stop(DRAIN_S))
            await asyncio.sleep(_CATCH_UP_S / 10)
        await stopped
        for chore in chores:
            chore.cancel()
        await self._recorder.flush()
        await self._send_report()
        self._auctions.close()
        self._store.close()

    def _add_services(self, router: Router) -> None:
        router.add(_AUCTIONS, self._auctions, self._auctions.checks)
        router.add(_LABELS, LabelService(self._store, self._registry), {})
        router.add_public(_HEALTH, self._health)
        names = [each.full_name for each in (_AUCTIONS, _LABELS, _HEALTH, _REFLECTION)]
        router.add_public(_REFLECTION, reflection.aio.ReflectionServicer(names))

    def _repeat(self, chore: Callable[[], Awaitable[None]], every_s: float) -> asyncio.Task[None]:
        async def loop() -> None:
            while True:
                try:
                    await chore()
                except Exception:
                    _log.exception("a background task failed", extra={"task": chore.__name__})
                await asyncio.sleep(every_s)

        return asyncio.create_task(loop())

    async def _reload(self) -> None:
        await asyncio.get_running_loop().run_in_executor(self._loader, self._registry.refresh)
        await self._report_auction_health()

    async def _report_auction_health(self) -> None:
        missing = f"no promoted mechanism loads from {self._settings.models}; see pn-trainer train"
        await self._set_health(_AUCTIONS.full_name, None if self._registry.routes else missing)

    async def _ping(self) -> None:
        ping = asyncio.ensure_future(asyncio.to_thread(self._store.ping))
        done, _ = await asyncio.wait([ping], timeout=_PING_TIMEOUT_S)
        if not done:
            await self._set_health(_LABELS.full_name, "the label store does not answer")
        await self._set_health(_LABELS.full_name, None if await ping else "no label store")
        self._pinged.set()

    async def _set_health(self, service: str, trouble: str | None) -> None:
        if self._healthy.get(service) != (trouble is None):
            self._healthy[service] = trouble is None
            if trouble is None:
                _log.info("healthy", extra={"service": service})
            else:
                _log.warning("unhealthy", extra={"service": service, "cause": trouble})
            await self._health.set(service, _NOT_SERVING if trouble else _SERVING)

    async def _send_report(self) -> None:
        serving = bool(self._registry.routes) and not self._stopping.is_set()
        try:
            self._report(Report(self._tally.take(), serving))
        except OSError:  # The supervisor is gone, and a worker must not hold the port alone.
            self._stopping.set()
