"""One worker: a gRPC server on an event loop, and the chores that run beside it."""

import asyncio
import gc
import logging
import signal
import sys
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import uvloop
from grpc_health.v1 import health, health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from pn_core.auction_log.retention import Retention
from pn_core.auction_log.writing import LogWriter
from pn_core.bundles.models import Models
from pn_core.bundles.runtime import use_device
from pn_core.labels.store import LabelStore
from pn_server.api.arrivals import Arrivals
from pn_server.api.auction_service import AuctionService
from pn_server.api.delivery_service import DeliveryService
from pn_server.api.label_service import LabelService
from pn_server.api.rpc import Router
from pn_server.api.security import Security
from pn_server.api.transport import Transport
from pn_server.engine import heap
from pn_server.engine.delivery import Delivery
from pn_server.engine.delivery_metrics import DeliveryMetrics
from pn_server.engine.engine import Engine
from pn_server.engine.log_queue import LogQueue
from pn_server.engine.memory import WATCH_EVERY_S, ArrivalGuard, Memory
from pn_server.engine.meter import Meter
from pn_server.engine.queues import Queues
from pn_server.engine.reader import Reader
from pn_server.engine.recorder import Recorder
from pn_server.engine.registry import Registry
from pn_server.engine.side_process import SideProcess
from pn_server.engine.slowness import Slowness
from pn_server.engine.store_process import STORE_DUTIES
from pn_server.process.address import Address, cannot_listen
from pn_server.process.grpc_options import grpc_options
from pn_server.process.metrics import REPORT_EVERY_S, Report
from pn_server.process.reporter import Reporter
from pn_server.settings import DRAIN_S, Settings
from preferencenet.v1 import auction_pb2, labels_pb2

_log = logging.getLogger(__name__)
_AUCTIONS = auction_pb2.DESCRIPTOR.services_by_name["AuctionService"]
_LABELS = labels_pb2.DESCRIPTOR.services_by_name["LabelService"]
_HEALTH = health_pb2.DESCRIPTOR.services_by_name["Health"]
_REFLECTION = reflection_pb2.DESCRIPTOR.services_by_name["ServerReflection"]
_SERVING = health_pb2.HealthCheckResponse.SERVING
_NOT_SERVING = health_pb2.HealthCheckResponse.NOT_SERVING
_RELOAD_EVERY_S = 0.2
_JUDGE_EVERY_S = 1.0
_TRIAL_EVERY_S = 1.0
_RETAIN_EVERY_S = 2.0
_LAST_WRITES_S = 2.0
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


class _Worker:
    def __init__(
        self, settings: Settings, security: Security, report: Callable[[Report], object]
    ) -> None:
        self._settings, self._security = settings, security
        self._stopping = asyncio.Event()
        self._pinged = asyncio.Event()
        self._meter = Meter()
        # Without a supervisor, a worker must not hold the port alone.
        self._reporter = Reporter(self._meter, report, self._stopping.set)
        self._loader = ThreadPoolExecutor(1, "loader")
        self._health = health.aio.HealthServicer()
        self._healthy: dict[str, bool] = {}
        self._store = LabelStore(settings.labels, create=True)
        loop = asyncio.get_running_loop()
        self._registry = Registry(
            Models(settings.models),
            lambda name: loop.call_soon_threadsafe(self._meter.add, "pn_load_failures", (name,)),
        )
        self._stores = SideProcess(STORE_DUTIES, settings)
        self._retention = Retention(settings.auction_log_days, settings.auction_log_mb)
        self._log = None
        if settings.auction_log:
            writer = LogWriter(settings.auction_log, self._retention.file_bytes)
            self._log = LogQueue(writer, self._meter)
        self._delivery = Delivery(settings.delivery, self._stores)
        self._goals = DeliveryMetrics(self._delivery)
        recorder = Recorder(self._meter, self._log, self._delivery)
        memory, slowness = Memory(), Slowness()
        self._slowness = slowness
        queues = Queues(settings.max_wait_ms * 1000, settings.max_queue, slowness)
        reader = Reader(self._registry, slowness)
        self._router = Router(security.tokens, self._meter, memory, Arrivals(memory, slowness))
        self._transport = Transport(grpc_options(settings), self._router.accept)
        self._engine = Engine(reader, recorder, queues, memory, self._transport)
        self._auctions = AuctionService(self._registry, self._engine)
        self._add_services(self._router)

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
        await self._delivery.start(self._registry.routes)
        guard = ArrivalGuard(self._transport, self._delivery.size_bytes)
        heap.reserve()
        gc.freeze()  # Otherwise a full collection walks every imported module in mid-call.
        gc.set_threshold(20_000)  # More than a batch of small auctions allocates.
        sys.setswitchinterval(0.0002)  # How long a background thread can keep the GIL from a call.
        self._transport.start(self._engine.pacer.wake)
        asyncio.get_running_loop().add_signal_handler(signal.SIGHUP, self._renew, address)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGHUP])
        chores = [
            pinging,
            self._repeat(self._reload, _RELOAD_EVERY_S),
            self._repeat(self._send_report, REPORT_EVERY_S),
            self._repeat(self._judge_goals, _JUDGE_EVERY_S),
            self._repeat(self._slowness.time_trial, _TRIAL_EVERY_S),
            self._repeat(guard.watch, WATCH_EVERY_S),
            self._repeat(self._delete_old_logs, _RETAIN_EVERY_S),
        ]
        await self._stopping.wait()
        await self._drain()
        for chore in chores:
            chore.cancel()
        self._engine.helper.close()
        self._stores.close()
        await self._delivery.close()
        if self._log:
            await self._log.close(_LAST_WRITES_S)
        self._reporter.report_last(1.0)
        self._store.close()

    async def _drain(self) -> None:
        _log.info("draining")
        await self._health.enter_graceful_shutdown()
        self._auctions.end_streams()
        # Stopping cancels the calls that gRPC has not handed over yet. With answers held back, the
        # loop catches up, and callers that wait for an answer send no more before they are told.
        with self._engine.pacer.paused():
            await asyncio.sleep(_CATCH_UP_S)
            stopped = asyncio.create_task(self._transport.stop(DRAIN_S))
            await asyncio.sleep(_CATCH_UP_S / 10)
        self._router.end_public_streams()
        await stopped

    def _renew(self, address: Address) -> None:
        self._security = self._security.reloaded(self._settings, address)
        self._router.tokens = self._security.tokens
        if self._security.key_and_certificate:
            self._transport.renew(self._security.key_and_certificate)

    async def _delete_old_logs(self) -> None:
        def delete(folder: Path) -> int:
            count = 0
            try:
                for path, size_bytes, cause in self._retention.enforce(folder):
                    fields = {"file": str(path), "bytes": size_bytes, "cause": cause}
                    _log.info("deleted a file of the auction log", extra=fields)
                    count += 1
            except OSError as error:
                _log.error("cannot delete from the auction log", extra={"cause": str(error)})
            return count

        if self._settings.auction_log and any(self._retention):
            deleted = await asyncio.to_thread(delete, self._settings.auction_log)
            self._meter.add("pn_auction_log_deleted_files", (), deleted)

    def _add_services(self, router: Router) -> None:
        delivery = DeliveryService(self._registry, self._delivery, self._stores)
        router.add(_AUCTIONS, self._auctions, delivery, checks=self._auctions.checks)
        router.add(_LABELS, LabelService(self._stores, self._store.health, self._registry))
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
        await self._delivery.follow(self._registry.routes)
        await self._report_auction_health()

    async def _judge_goals(self) -> None:
        await self._goals.update(self._registry.routes)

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
        self._reporter.report(self._registry.routes, serving=serving, gauges=self._goals.gauges)
