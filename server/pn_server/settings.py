"""What the command line decides, and the server's fixed limits."""

from dataclasses import dataclass
from pathlib import Path

MAX_BATCH = 4096
MAX_MESSAGE_BYTES = 8 * 2**20
MAX_ANSWER_BYTES = 32 * 2**20
WINDOW_BYTES = 64 * 2**10
"""What a caller can send, of one call or on one connection, before the worker asks for more."""
DRAIN_S = 10
"""How long calls in flight have to finish after SIGTERM."""


@dataclass(frozen=True)
class Settings:
    """One field for each option of pn-server."""

    models: Path
    labels: str
    delivery: str
    listen: str
    workers: int
    device: str
    max_queue: int
    max_wait_ms: float
    max_connection_age_s: float
    metrics: str | None
    auction_log: Path | None
    auction_log_days: float | None
    auction_log_mb: float | None
    tls_cert: Path | None
    tls_key: Path | None
    tokens: Path | None
    insecure: bool
