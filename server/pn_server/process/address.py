"""Where the server listens, and making sure that nothing else does."""

import ipaddress
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self
from urllib.parse import urlsplit

from pn_common.errors import InvalidInputError


class Address(NamedTuple):
    host: str
    """Numeric: given a name with two addresses, gRPC is content to bind either one."""
    port: int

    @classmethod
    def resolve(cls, text: str, flag: str) -> Self:
        try:
            parts = urlsplit(f"//{text}")
            if not parts.hostname or parts.port is None:
                raise ValueError("it needs both a host and a port")
            found = socket.getaddrinfo(parts.hostname, parts.port, type=socket.SOCK_STREAM)
        except (ValueError, socket.gaierror) as error:
            raise InvalidInputError(
                f"{flag} {text}: {error}. Give HOST:PORT, such as 127.0.0.1:50051"
            ) from None
        *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
        return cls(str(address[0]), parts.port)

    @property
    def family(self) -> socket.AddressFamily:
        return socket.AF_INET6 if ":" in self.host else socket.AF_INET

    @property
    def is_loopback(self) -> bool:
        return ipaddress.ip_address(self.host).is_loopback

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@contextmanager
def claim(address: Address, *, shared: bool) -> Iterator[Address]:
    """Check that the port is free, and give the address with any port 0 filled in.

    Workers share their port through SO_REUSEPORT, and so would the workers of a second server
    that passed the check before ours were listening. Holding the UDP port of the same number is
    the lock that keeps it out.
    """
    with socket.socket(address.family, socket.SOCK_DGRAM) as lock:
        try:
            with socket.socket(address.family) as probe:
                probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                probe.bind(address)
                address = Address(*probe.getsockname()[:2])
                if shared:
                    lock.bind(address)
        except OSError as error:
            raise cannot_listen(address, error.strerror) from None
        yield address


def cannot_listen(address: Address, cause: str | None, flag: str = "--listen") -> InvalidInputError:
    return InvalidInputError(
        f"cannot listen on {address}: {cause}. Stop what uses it, or choose another with {flag}"
    )
