"""Starting the server: one worker in this process, or several that are replaced when they die."""

import logging
import multiprocessing
import os
import signal
import time
from collections.abc import Callable
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import cast

from pn_common.errors import PreferenceNetError
from pn_server.api.security import Security
from pn_server.process.address import Address, claim
from pn_server.process.logs import configure_logs
from pn_server.process.metrics import Report, Totals, serve_metrics
from pn_server.settings import DRAIN_S, Settings

_log = logging.getLogger(__name__)
_RETRY_S = 1.0
"""The wait before replacing a worker that died while starting."""


def supervise(settings: Settings) -> None:
    configure_logs()
    # Each worker is meant to fill one core; BLAS would start a thread for every core in each.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    address = Address.resolve(settings.listen, "--listen")
    security = Security.load(settings, address)
    totals = Totals()
    with claim(address, shared=settings.workers > 1) as address:
        fields = {"address": str(address), "workers": settings.workers}
        if settings.metrics:
            metrics_address = Address.resolve(settings.metrics, "--metrics")
            fields["metrics"] = str(serve_metrics(metrics_address, totals))
        reported: set[int] = set()

        def take(worker: int, report: Report) -> None:
            totals.add(worker, report)
            if worker not in reported:
                reported.add(worker)
                if len(reported) == settings.workers:
                    _log.info("listening", extra=fields)

        if settings.workers == 1:
            from pn_server.process.worker import serve

            serve(settings, address, security, lambda report: take(0, report))
        else:
            _Crew(settings, address, security, totals).run(take)
    _log.info("stopped")


def _work(settings: Settings, address: Address, security: Security, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Until it listens; Ctrl-C reaches the supervisor.
    configure_logs()
    try:
        from pn_server.process.worker import serve

        serve(settings, address, security, pipe.send)
    except (PreferenceNetError, OSError, ModuleNotFoundError) as error:
        pipe.send(error)


class _Crew:
    """Workers that share the port. Each has a pipe for its reports, whose end means its death."""

    def __init__(
        self, settings: Settings, address: Address, security: Security, totals: Totals
    ) -> None:
        self._arguments = settings, address, security
        self._totals = totals
        self._size = settings.workers
        self._running: dict[Connection, tuple[int, BaseProcess]] = {}
        self._listening: set[Connection] = set()
        self._has_served = False
        self._stop_by_s: float | None = None

    def run(self, take: Callable[[int, Report], None]) -> None:
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, lambda *_: self._stop())
        try:
            for worker in range(self._size):
                self._start(worker)
            while self._running and not (self._stop_by_s and time.monotonic() > self._stop_by_s):
                for pipe in cast(list[Connection], wait(self._running, timeout=1)):
                    self._receive(pipe, take)
        finally:
            for _, process in self._running.values():
                process.kill()

    def _receive(self, pipe: Connection, take: Callable[[int, Report], None]) -> None:
        try:
            message = pipe.recv()
        except (EOFError, OSError):
            self._replace(pipe)
            return
        if isinstance(message, Report):
            self._listening.add(pipe)
            self._has_served |= len(self._listening) == self._size
            take(self._running[pipe][0], message)
        elif self._has_served:
            _log.error("a worker could not start", extra={"cause": str(message)})
        else:
            raise message

    def _start(self, worker: int) -> None:
        spawn = multiprocessing.get_context("spawn")  # gRPC does not survive a fork.
        pipe, workers_end = spawn.Pipe(duplex=False)
        process = spawn.Process(target=_work, args=(*self._arguments, workers_end))
        process.start()
        workers_end.close()
        self._running[pipe] = worker, process
        if self._stop_by_s:
            process.terminate()

    def _replace(self, pipe: Connection) -> None:
        worker, process = self._running.pop(pipe)
        pipe.close()
        process.join()
        if self._stop_by_s:
            return
        if not self._has_served:
            raise PreferenceNetError(f"a worker died while starting, with code {process.exitcode}")
        _log.error("worker died", extra={"worker_pid": process.pid, "exit_code": process.exitcode})
        self._totals.count_death(worker)
        if pipe not in self._listening:
            time.sleep(_RETRY_S)
        self._listening.discard(pipe)
        self._start(worker)

    def _stop(self) -> None:
        self._stop_by_s = self._stop_by_s or time.monotonic() + DRAIN_S + 5
        for _, process in self._running.values():
            process.terminate()
