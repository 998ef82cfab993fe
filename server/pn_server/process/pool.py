"""Several workers that share the port. One that dies or freezes is replaced."""

import logging
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from queue import Empty, SimpleQueue

from pn_common.errors import PreferenceNetError
from pn_server.api.security import Security
from pn_server.engine import heap
from pn_server.process.address import Address
from pn_server.process.logs import configure_logs
from pn_server.process.metrics import SILENCE_S, MetricTotals, Report
from pn_server.settings import DRAIN_S, Settings

_log = logging.getLogger(__name__)
_RETRY_S = 1.0
"""The wait before replacing a worker that died while starting."""
_STARTING_S = 120
"""How long a worker may take to load its bundles and send its first report."""
_TICK_S = 0.25


@dataclass(eq=False)
class _Worker:
    number: int
    process: BaseProcess
    is_listening: bool = False
    silent_ticks: int = 0
    """Counted and not timed, so that a supervisor that was itself stopped blames nobody."""


def _work(settings: Settings, address: Address, security: Security, pipe: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Until it listens; Ctrl-C reaches the supervisor.
    heap.keep_freed_memory()
    configure_logs()
    try:
        from pn_server.process.worker import serve

        serve(settings, address, security, pipe.send)
    except (PreferenceNetError, OSError, ModuleNotFoundError) as error:
        pipe.send(error)
    finally:
        logging.shutdown()  # multiprocessing may end the process without flushing its logs.


class WorkerPool:
    """Each worker has a pipe for its reports, and the pipe's end means that it has died."""

    def __init__(
        self, settings: Settings, address: Address, security: Security, totals: MetricTotals
    ) -> None:
        self._settings, self._address, self._security = settings, address, security
        self._totals = totals
        self._workers: set[_Worker] = set()
        self._inbox: SimpleQueue[tuple[_Worker, Report | Exception | None]] = SimpleQueue()
        self._has_served = False
        self._stop_by_s: float | None = None

    def run(self, take: Callable[[int, Report], None]) -> None:
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, lambda *_: self._stop())
        try:
            for worker in range(self._settings.workers):
                self._start(worker)
            tick_s = time.monotonic()
            while self._workers and not (self._stop_by_s and time.monotonic() > self._stop_by_s):
                with suppress(Empty):
                    self._receive(*self._inbox.get(timeout=_TICK_S), take)
                if time.monotonic() > tick_s + _TICK_S:
                    tick_s = time.monotonic()
                    self._tick()
        finally:
            for each in self._workers:
                each.process.kill()

    def _receive(
        self,
        worker: _Worker,
        message: Report | Exception | None,
        take: Callable[[int, Report], None],
    ) -> None:
        if message is None:
            self._replace(worker)
        elif isinstance(message, Report):
            worker.is_listening, worker.silent_ticks = True, 0
            self._has_served |= all(each.is_listening for each in self._workers)
            take(worker.number, message)
        elif self._has_served:
            _log.error("a worker could not start", extra={"cause": str(message)})
        else:
            raise message

    def _tick(self) -> None:
        for worker in self._workers:
            worker.silent_ticks += 1
            if worker.silent_ticks * _TICK_S > (SILENCE_S if worker.is_listening else _STARTING_S):
                _log.error("worker is frozen", extra={"worker_pid": worker.process.pid})
                worker.process.kill()
                worker.silent_ticks = 0
        # SIGHUP stays blocked here, so that each worker inherits the block until it is ready.
        if signal.SIGHUP in signal.sigpending():
            signal.sigwait([signal.SIGHUP])
            self._security = self._security.reloaded(self._settings, self._address)
            for worker in self._workers:
                if worker.process.pid and worker.process.is_alive():
                    os.kill(worker.process.pid, signal.SIGHUP)

    def _start(self, number: int) -> None:
        spawn = multiprocessing.get_context("spawn")  # gRPC does not survive a fork.
        pipe, workers_end = spawn.Pipe(duplex=False)
        arguments = self._settings, self._address, self._security, workers_end
        worker = _Worker(number, spawn.Process(target=_work, args=arguments))
        worker.process.start()
        workers_end.close()
        self._workers.add(worker)
        threading.Thread(target=self._listen, args=(worker, pipe), daemon=True).start()
        if self._stop_by_s:
            worker.process.terminate()

    def _listen(self, worker: _Worker, pipe: Connection) -> None:
        """On a thread, because a worker can freeze in the middle of a message."""
        with pipe, suppress(EOFError, OSError):
            while True:
                self._inbox.put((worker, pipe.recv()))
        self._inbox.put((worker, None))

    def _replace(self, worker: _Worker) -> None:
        process = worker.process
        self._workers.remove(worker)
        process.join(SILENCE_S)
        process.kill()
        if self._stop_by_s:
            return
        if not self._has_served:
            raise PreferenceNetError(f"a worker died while starting, with code {process.exitcode}")
        _log.error("worker died", extra={"worker_pid": process.pid, "exit_code": process.exitcode})
        self._totals.count_death(worker.number)
        if not worker.is_listening:
            time.sleep(_RETRY_S)
        self._start(worker.number)

    def _stop(self) -> None:
        self._stop_by_s = self._stop_by_s or time.monotonic() + DRAIN_S + 5
        for worker in self._workers:
            worker.process.terminate()
