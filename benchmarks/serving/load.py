"""A load generator for unary gRPC calls that checks every reply.

It writes HTTP/2 frames itself. A grpcio client costs more per call than the server under test, and
h2load can neither check replies nor space its arrivals evenly.
"""

import os
import re
import select
import socket
import struct
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from time import perf_counter

import grpc
import numpy as np

_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _GO_AWAY, _WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
_END_STREAM = _ACK = 1
_END_HEADERS = 4
_MAX_FRAME = 16_384
_WINDOW = 2**30
_CODES = {code.value[0]: code.name for code in grpc.StatusCode}
_STATUS = re.compile(rb"grpc-status[\x01\x02](\d+)")


@dataclass(frozen=True)
class Traffic:
    """Request bodies, sent in turn, and whether a reply is right for the body of that number."""

    path: str
    bodies: Sequence[bytes]
    is_right: Callable[[int, bytes], bool]
    auctions_a_call: int = 1


@dataclass
class Run:
    seconds: float = 0.0
    """From the first call to the last reply."""
    latencies_s: list[float] = field(default_factory=list)
    """Of the good answers, from when each call was due."""
    failures: Counter[str] = field(default_factory=Counter)

    @property
    def good(self) -> int:
        return len(self.latencies_s)

    def ms(self, percentile: float) -> float:
        return float(np.percentile(self.latencies_s, percentile)) * 1e3


def _frame(kind: int, flags: int, stream: int, payload: bytes) -> bytes:
    return struct.pack(">IBI", len(payload) << 8 | kind, flags, stream) + payload


@contextmanager
def _ahead_of_other_programs() -> Iterator[None]:
    """Or the milliseconds that they take from this core would count as the server's latency.

    It needs the right to real-time scheduling, which root has. The server never gets it.
    """
    with suppress(PermissionError):
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    try:
        yield
    finally:
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


class Connection:
    def __init__(self, address: str, traffic: Traffic) -> None:
        self._address, self._traffic = address, traffic
        self._messages = [struct.pack(">BI", 0, len(body)) + body for body in traffic.bodies]
        self._open: dict[int, tuple[float, list[bytes]]] = {}
        self._run = Run()
        self._connect()

    def _connect(self) -> None:
        address, traffic, self._is_ending = self._address, self._traffic, False
        host, port = address.rsplit(":", 1)
        self._socket = socket.create_connection((host, int(port)))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        fields = {":method": "POST", ":scheme": "http", ":path": traffic.path}
        fields |= {":authority": address, "content-type": "application/grpc", "te": "trailers"}
        # Like any gRPC client, it spells its headers out once and then sends their indices.
        self._headers = "".join(f"@{len(k):c}{k}{len(v):c}{v}" for k, v in fields.items()).encode()
        self._indexed = bytes(range(0x80 + 61 + len(fields), 0x80 + 61, -1))
        # With no header table for replies, each status can be read without decoding HPACK.
        settings = struct.pack(">HIHI", 1, 0, 4, _WINDOW)
        self._outbox = [b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", _frame(_SETTINGS, 0, 0, settings)]
        self._outbox.append(_frame(_WINDOW_UPDATE, 0, 0, struct.pack(">I", _WINDOW)))
        self._inbox = b""
        self._window, self._received, self._stream = 65_535, 0, -1
        self._first_window = self._own_window = 65_535
        self._unsent, self._most_open = memoryview(b""), 2**31
        self._exchange(1.0)

    def __enter__(self) -> Connection:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def in_flight(self, calls: int, seconds: float, pause_s: float = 0.0) -> Run:
        """Keep this many calls open. With a pause, the server goes idle between them."""
        self._exchange(0)
        self._run, started_s = Run(), perf_counter()
        while perf_counter() < started_s + seconds:
            if pause_s and not self._open:
                self._exchange(pause_s)
            while len(self._open) < calls and self._send(perf_counter()):
                pass
            self._exchange(0.1)
        return self._finish(started_s)

    @_ahead_of_other_programs()
    def at_rate(self, calls_per_s: float, seconds: float) -> Run:
        """Send at fixed times, whatever comes back. A call that is sent late counts as waiting."""
        self._exchange(0)
        self._run, started_s, sent = Run(), perf_counter(), 0
        while (now_s := perf_counter()) < started_s + seconds:
            while (due_s := started_s + sent / calls_per_s) <= now_s and self._send(due_s):
                sent += 1
            self._exchange(max(0.0, due_s - perf_counter()))
        if (unsent := int(calls_per_s * seconds) - sent) > calls_per_s / 10:
            self._run.failures["held back by flow control"] = unsent
        return self._finish(started_s)

    def _finish(self, started_s: float) -> Run:
        give_up_s = perf_counter() + 60
        while self._open:
            assert perf_counter() < give_up_s, f"{len(self._open)} calls got no answer"
            self._exchange(0.1)
        self._run.seconds = perf_counter() - started_s
        return self._run

    def _send(self, due_s: float) -> bool:
        message = self._messages[(self._stream + 2) // 2 % len(self._messages)]
        if self._unsent or self._is_ending or len(self._open) >= self._most_open:
            return False
        self._stream += 2
        self._open[self._stream] = due_s, []
        self._outbox.append(_frame(_HEADERS, _END_HEADERS, self._stream, self._headers))
        self._headers = self._indexed
        self._unsent, self._own_window = memoryview(message), self._first_window
        self._send_more()
        return True

    def _send_more(self) -> None:
        """As much of the newest call's message as the connection's and its own window allow."""
        while (size := min(len(self._unsent), self._window, self._own_window, _MAX_FRAME)) > 0:
            piece, self._unsent = bytes(self._unsent[:size]), self._unsent[size:]
            self._window, self._own_window = self._window - size, self._own_window - size
            self._outbox.append(_frame(_DATA, not self._unsent, self._stream, piece))

    def _exchange(self, wait_s: float) -> None:
        if self._outbox:
            self._socket.sendall(b"".join(self._outbox))
            self._outbox.clear()
        if not select.select([self._socket], [], [], wait_s)[0]:
            return
        if not (arrived := self._socket.recv(1 << 18)):
            raise ConnectionError("the server closed the connection")
        data, at, now_s = self._inbox + arrived, 0, perf_counter()
        while at + 9 <= len(data):
            head, flags, stream = struct.unpack_from(">IBI", data, at)
            if (end := at + 9 + (head >> 8)) > len(data):
                break
            self._take(head & 255, flags, stream, data[at + 9 : end], now_s)
            at = end
        self._inbox = data[at:]
        if self._stream not in self._open:  # It was refused before all of it was sent.
            self._unsent = memoryview(b"")
        self._send_more()
        if self._is_ending and not self._open:
            self._socket.close()
            self._connect()

    def _take(self, kind: int, flags: int, stream: int, payload: bytes, now_s: float) -> None:
        if kind == _DATA:
            self._open[stream][1].append(payload)
            self._received += len(payload)
            if self._received > _WINDOW // 2:
                self._outbox.append(_frame(_WINDOW_UPDATE, 0, 0, struct.pack(">I", self._received)))
                self._received = 0
        elif kind == _HEADERS and flags & _END_STREAM:
            due_s, pieces = self._open.pop(stream)
            status = _CODES[int(_STATUS.findall(payload)[0])]
            number = stream // 2 % len(self._messages)
            if status == "OK" and self._traffic.is_right(number, b"".join(pieces)[5:]):
                self._run.latencies_s.append(now_s - due_s)
            else:
                self._run.failures["WRONG ANSWER" if status == "OK" else status] += 1
        elif kind == _RESET and self._open.pop(stream, None):
            self._run.failures[f"reset with code {int.from_bytes(payload)}"] += 1
        elif kind in (_SETTINGS, _PING) and not flags & _ACK:
            self._outbox.append(_frame(kind, _ACK, 0, payload if kind == _PING else b""))
            settings = dict(struct.iter_unpack(">HI", payload)) if kind == _SETTINGS else {}
            self._most_open = settings.get(3, self._most_open)
            self._first_window = settings.get(4, self._first_window)
        elif kind == _WINDOW_UPDATE and stream == 0:
            self._window += int.from_bytes(payload)
        elif kind == _WINDOW_UPDATE and stream == self._stream:
            self._own_window += int.from_bytes(payload)
        elif kind == _GO_AWAY:
            if int.from_bytes(payload[4:8]):
                raise ConnectionError(f"the server sent GOAWAY: {payload[8:]!r}")
            self._is_ending = True  # It has reached its age. Open calls are still answered.
