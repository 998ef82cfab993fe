"""Inside a side process: a few threads that each do one step of work when the worker asks."""

import ctypes
import os
import signal
import threading
from contextlib import suppress
from multiprocessing.connection import Connection
from pkgutil import resolve_name
from typing import Protocol

from pn_common.processes import end_with_parent
from pn_server.process.logs import configure_logs

_STARTING_NICENESS = 3
"""Imports take as long as many auctions, and the first caller is waiting."""
_NICENESS = 10


class _Interrupted(BaseException):
    """Raised inside a step whose caller has gone."""


class Session(Protocol):
    def perform(self, name: str, arguments: tuple[object, ...]) -> object:
        """What the step of this name gives, or its error."""

    def forget(self) -> None:
        """Called after a step was interrupted."""


def main(session: str, arguments: tuple[object, ...], pipes: list[Connection]) -> None:
    """Takes a pipe for each thread, and last the one that names steps to interrupt."""
    os.nice(_STARTING_NICENESS)
    for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:  # The worker ends this process.
        signal.signal(number, signal.SIG_IGN)
    end_with_parent()
    configure_logs()
    new_session = resolve_name(session)
    *own_pipes, interruptions = pipes
    threads = [_Thread(pipe, new_session(*arguments)) for pipe in own_pipes]
    os.nice(_NICENESS - _STARTING_NICENESS)
    for thread in threads:
        thread.start()
    with suppress(EOFError, OSError):
        while True:
            index, ticket = interruptions.recv()
            threads[index].interrupt(ticket)


class _Thread(threading.Thread):
    def __init__(self, pipe: Connection, session: Session) -> None:
        super().__init__(daemon=True)
        self._pipe, self._session = pipe, session
        self._guard = threading.Lock()
        self._running: int | None = None
        self._unwanted = 0
        """The last step to be interrupted, which may not have arrived yet."""

    def run(self) -> None:
        try:
            with suppress(EOFError, OSError):
                while True:
                    self._pipe.send(self._perform(*self._pipe.recv()))
        finally:
            os._exit(1)  # So that the worker does not wait for this thread, and starts afresh.

    def interrupt(self, ticket: int) -> None:
        """Raise inside the step, at its next line of Python. No search has to watch a clock."""
        with self._guard:
            self._unwanted = ticket
            if self._running == ticket:
                self._running = None
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(self.ident or 0), ctypes.py_object(_Interrupted)
                )

    def _perform(self, ticket: int, name: str, arguments: tuple[object, ...]) -> object:
        try:
            try:
                with self._guard:
                    if self._unwanted == ticket:
                        raise _Interrupted
                    self._running = ticket
                return self._session.perform(name, arguments)
            finally:
                # Python raises a pending interruption as soon as this thread runs again, so
                # once the lock has been taken none can reach the pipe's code.
                with self._guard:
                    self._running = None
        except _Interrupted:
            self._session.forget()
            return None
