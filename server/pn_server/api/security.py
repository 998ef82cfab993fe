"""TLS, and bearer tokens with their rights."""

import hashlib
import logging
import ssl
import tomllib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import msgspec

from pn_common.errors import InvalidInputError
from pn_server.process.address import Address
from pn_server.settings import Settings

_log = logging.getLogger(__name__)

Right = Literal["auction", "label", "manage-labels"]

RIGHTS_BY_METHOD: dict[str, set[Right]] = {
    "RunAuction": {"auction"},
    "BatchRunAuctions": {"auction"},
    "StreamAuctions": {"auction"},
    "GetDelivery": {"auction"},
    "ReportDelivery": {"auction"},
    "ListMechanisms": {"auction", "label", "manage-labels"},
    "GetMechanism": {"auction", "label", "manage-labels"},
    "ScoreAllocations": {"auction", "label"},
    "NextQuestions": {"label"},
    "SubmitLabels": {"label"},
    "ImportLabels": {"manage-labels"},
    "ListLabels": {"manage-labels"},
    "DeleteLabels": {"manage-labels"},
}
"""Any one of a method's rights admits a call. The server does not start if one is missing."""


class _Holder(msgspec.Struct, forbid_unknown_fields=True):
    token: Annotated[str, msgspec.Meta(min_length=16, pattern=r"^[!-~]+\Z")]
    rights: set[Right]


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()


class Tokens:
    """Tokens are looked up by hash, so the time that it takes tells nothing about them."""

    def __init__(self, path: Path) -> None:
        self._rights: dict[bytes, set[Right]] = {}
        try:
            tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
            for holder in msgspec.convert(tables, dict[str, _Holder]).values():
                self._rights.setdefault(_digest(holder.token), set()).update(holder.rights)
            if not self._rights:
                raise ValueError("it has no tokens")
        except (ValueError, msgspec.ValidationError) as error:
            raise InvalidInputError(
                f"{path}: {error}. Give each holder a [table] with token = 16 or more characters "
                'without spaces, and rights = a list of "auction", "label" and "manage-labels"'
            ) from None

    def rights(self, metadata: Iterable[Any]) -> set[Right] | None:
        """The rights of a call's bearer token, or None if it has no known one."""
        for key, value in metadata:
            if key == "authorization":
                scheme, _, token = value.partition(" ")
                return self._rights.get(_digest(token)) if scheme.lower() == "bearer" else None
        return None


@dataclass(frozen=True)
class Security:
    """Read at the start and on SIGHUP, so that a replaced worker is like the others."""

    key_and_certificate: tuple[bytes, bytes] | None
    tokens: Tokens | None

    @classmethod
    def load(cls, settings: Settings, address: Address) -> Self:
        tokens = Tokens(settings.tokens) if settings.tokens else None
        tls = _read_tls(settings.tls_cert, settings.tls_key)
        if not (address.is_loopback or settings.insecure or (tls and tokens)):
            raise InvalidInputError(
                f"{address} can be reached from other machines, so it needs both TLS (--tls-cert, "
                "--tls-key) and --tokens. If the network itself is trusted, pass --insecure"
            )
        return cls(tls, tokens)

    def reloaded(self, settings: Settings, address: Address) -> Self:
        """What the files say now or, if any of them is wrong, what is in use."""
        try:
            fresh = self.load(settings, address)
        except (InvalidInputError, OSError) as error:
            _log.error("the certificate and tokens were not reloaded", extra={"cause": str(error)})
            return self
        _log.info("reloaded the certificate and tokens")
        return fresh


def _read_tls(certificate: Path | None, key: Path | None) -> tuple[bytes, bytes] | None:
    if certificate is None and key is None:
        return None
    if certificate is None or key is None:
        raise InvalidInputError("TLS needs both --tls-cert and --tls-key")
    try:  # gRPC would say only that it failed to bind.
        ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(certificate, key, password="")
    except ssl.SSLError as error:
        raise InvalidInputError(
            f"{certificate} and {key} are not a PEM certificate and its unencrypted key: {error}"
        ) from None
    return key.read_bytes(), certificate.read_bytes()
