"""What the two clients share: channels, credentials, deadlines, retries and errors."""

import itertools
import json
import ssl
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypedDict

import grpc

from pn_common.errors import InvalidInputError, PreferenceNetError
from preferencenet.v1.auction_pb2 import RunAuctionRequest
from preferencenet.v1.auction_pb2_grpc import AuctionServiceStub
from preferencenet.v1.labels_pb2_grpc import LabelServiceStub

_SAFE_TO_REPEAT = {
    "AuctionService": [
        "RunAuction",
        "BatchRunAuctions",
        "ListMechanisms",
        "GetMechanism",
        "GetDelivery",
        "ReportDelivery",
    ],
    "LabelService": ["NextQuestions", "SubmitLabels", "ListLabels", "ScoreAllocations"],
}
"""Auctions carry a seed, and labels and reports an id, so a retry gives the same result."""
_CHANNEL_OPTIONS = (
    # Otherwise channels to one address share a connection, and so a worker.
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
    # By default a name is looked up at most every 30 s, and a replaced server is lost until then.
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    # Pings find a dead server, and keep a proxy from closing a quiet connection.
    ("grpc.keepalive_time_ms", 10_000),
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.ping_timeout_ms", 10_000),
    ("grpc.keepalive_permit_without_calls", 1),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.max_receive_message_length", 256 * 2**20),
    ("grpc.enable_http_proxy", 0),
)


def _service_config(retry_overload: bool) -> str:
    methods = [
        {"service": f"preferencenet.v1.{service}", "method": method}
        for service, names in _SAFE_TO_REPEAT.items()
        for method in names
    ]
    policy = {
        "maxAttempts": 5,
        "initialBackoff": "0.02s",
        "maxBackoff": "1s",
        "backoffMultiplier": 3,
        "retryableStatusCodes": ["UNAVAILABLE", *["RESOURCE_EXHAUSTED"] * retry_overload],
    }
    return json.dumps(
        {
            "loadBalancingConfig": [{"round_robin": {}}],
            "methodConfig": [{"name": methods, "retryPolicy": policy}],
        }
    )


class CallError(PreferenceNetError):
    """A call that failed. `code` is its gRPC status."""

    unanswered: Sequence[RunAuctionRequest] = ()
    """From `stream_auctions`: the requests that were taken and not answered, with their seeds."""

    def __init__(self, code: grpc.StatusCode, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True, kw_only=True)
class Tls:
    """Connect with TLS. `Tls()` trusts the usual certificate authorities. Files are PEM."""

    ca_file: Path | str | None = None
    """Trust this authority, or this self-signed certificate, and no other."""
    cert_file: Path | str | None = None
    """With `key_file`: the client's own certificate, for a proxy that asks for one."""
    key_file: Path | str | None = None
    server_name: str | None = None
    """The name in the server's certificate, where it is not the one in the address."""

    def credentials(self) -> grpc.ChannelCredentials:
        if (self.cert_file is None) != (self.key_file is None):
            raise InvalidInputError("give both cert_file and key_file, or neither")
        files = self.ca_file, self.key_file, self.cert_file
        contents = [Path(file).read_bytes() if file else None for file in files]
        if self.ca_file:
            try:  # gRPC would say only that the server is unavailable.
                ssl.create_default_context(cafile=self.ca_file)
            except ssl.SSLError:
                raise InvalidInputError(f"{self.ca_file} holds no PEM certificate") from None
        return grpc.ssl_channel_credentials(*contents)


class CallOptions(TypedDict):
    timeout: float | None
    metadata: tuple[tuple[str, str], ...]


class Connection:
    """Channels to one address, used in turn."""

    _grpc: Any
    """The module that opens them: `grpc` or `grpc.aio`."""

    def __init__(
        self,
        address: str = "127.0.0.1:50051",
        *,
        token: str | None = None,
        tls: Tls | None = None,
        timeout_s: float = 10.0,
        connections: int = 1,
        retry_overload: bool = False,
    ) -> None:
        """`timeout_s` is the deadline of a call that names none, retries included.

        A connection stays with one of a server's workers, so use a few for each worker.
        `retry_overload` suits offline work. A live caller wants the refusal at once, to fall back.
        """
        if address.lower().startswith(("http://", "https://", "grpc://", "grpcs://")):
            plain = address.partition("://")[2].rstrip("/")
            raise InvalidInputError(f"give the server as HOST:PORT, such as {plain}, not as a URL")
        if connections < 1:
            raise InvalidInputError("connections must be at least 1")
        token = (token or "").strip()
        if not (token.isascii() and token.isprintable()):
            raise InvalidInputError("the token must be one line of ASCII characters")
        self.address = address
        self._timeout_s = timeout_s
        self._metadata = (("authorization", f"Bearer {token}"),) if token else ()
        self._channels: list[Any] = [self._open(tls, retry_overload) for _ in range(connections)]
        self._auction_stubs = self._in_turn(AuctionServiceStub)
        self._label_stubs = self._in_turn(LabelServiceStub)

    def _open(self, tls: Tls | None, retry_overload: bool) -> Any:
        options = [*_CHANNEL_OPTIONS, ("grpc.service_config", _service_config(retry_overload))]
        if tls is None:
            return self._grpc.insecure_channel(self.address, options)
        if tls.server_name:
            options.append(("grpc.ssl_target_name_override", tls.server_name))
        return self._grpc.secure_channel(self.address, tls.credentials(), options)

    def _in_turn(self, stub: Any) -> Iterator[Any]:
        return itertools.cycle([stub(channel) for channel in self._channels])

    @property
    def _auctions(self) -> Any:
        return next(self._auction_stubs)

    @property
    def _labels(self) -> Any:
        return next(self._label_stubs)

    def _deadline(self, timeout_s: float | None) -> float:
        return self._timeout_s if timeout_s is None else timeout_s

    @contextmanager
    def _calling(self, timeout_s: float | None) -> Iterator[CallOptions]:
        """A call's options. Inside, a gRPC failure becomes a CallError."""
        try:
            yield {"timeout": timeout_s, "metadata": self._metadata}
        except grpc.RpcError as error:
            code, message = error.code(), error.details() or error.code().name
            if code == grpc.StatusCode.DEADLINE_EXCEEDED:
                message = f"{self.address} did not answer within {timeout_s} s"
            elif code == grpc.StatusCode.UNAVAILABLE:
                message = f"{self.address} is unavailable: {message}"
            raise CallError(code, message) from None
