"""The settings of a worker's gRPC server: its limits, and how it treats connections."""

import resource
from contextlib import suppress

from pn_server.settings import MAX_MESSAGE_BYTES, WINDOW_BYTES, Settings

_OWN_DESCRIPTORS = 192
"""Kept from connections, for the auction log, bundles, the stores, metrics and gRPC itself."""
_MOST_DESCRIPTORS = 16_384
"""Each connection also takes memory."""
_PING_EVERY_MS, _PING_TIMEOUT_MS = 30_000, 20_000
_HANDSHAKE_MS = 20_000


def grpc_options(settings: Settings) -> list[tuple[str, int]]:
    open_calls = min(settings.max_queue, 2**30) + 1024
    options = [
        ("grpc.so_reuseport", int(settings.workers > 1)),
        ("grpc.enable_channelz", 0),
        # Past this, a caller holds its calls back, and so does not meet the next limit alone.
        ("grpc.max_concurrent_streams", open_calls),
        ("grpc.http.overload_protection", 0),  # It resets calls that keep to that limit, too.
        # Calls that the loop has yet to take in. Past these, gRPC itself cancels new ones.
        ("grpc.server.max_pending_requests", open_calls),
        ("grpc.server.max_pending_requests_hard_limit", open_calls + 512),
        # Left to itself, gRPC widens the window to megabytes, and gathers so much of every call.
        ("grpc.http2.bdp_probe", 0),
        ("grpc.http2.lookahead_bytes", WINDOW_BYTES),
        ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
        ("grpc.max_allowed_incoming_connections", _most_connections()),
        ("grpc.server_handshake_timeout_ms", _HANDSHAKE_MS),
        # Find callers that have vanished, and let callers ping as often as they like.
        ("grpc.keepalive_time_ms", _PING_EVERY_MS),
        ("grpc.keepalive_timeout_ms", _PING_TIMEOUT_MS),
        ("grpc.keepalive_permit_without_calls", 1),
        ("grpc.http2.max_pings_without_data", 0),
        ("grpc.http2.max_ping_strikes", 0),
    ]
    if settings.max_connection_age_s:
        # A client looks its server's name up again only when a connection ends. Calls and streams
        # that are open on the old connection go on for as long as they like.
        options.append(("grpc.max_connection_age_ms", int(settings.max_connection_age_s * 1000)))
    return options


def _most_connections() -> int:
    """Raise this process's limit on open files if it may, and keep some of them in hand."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _MOST_DESCRIPTORS if hard == resource.RLIM_INFINITY else min(hard, _MOST_DESCRIPTORS)
    if soft != resource.RLIM_INFINITY and soft < wanted:
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
        wanted = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return max(wanted - _OWN_DESCRIPTORS, wanted // 4)
