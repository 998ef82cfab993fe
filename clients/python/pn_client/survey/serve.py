"""pn-client survey."""

import ipaddress
import logging
import os
import socket
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

import click
from waitress.server import create_server

from pn_client import Client
from pn_client._requests import Kind
from pn_client.files.label_reader import LabelFile
from pn_client.label_grid import LabelGrid
from pn_client.survey.app import MAX_REQUEST_BYTES, create_app
from pn_client.survey.script import write_script
from pn_common.columns import Choices
from pn_common.errors import InvalidInputError
from preferencenet.v1.labels_pb2 import Label

_MAX_EXAMPLES = 20


def serve(
    client: Client,
    name: str,
    *,
    kind: Kind | None,
    definition: str | None,
    examples: Path | None,
    choices: Choices,
    count: int,
    host: str,
    port: int,
    public_hosts: Sequence[str],
) -> None:
    # An argument that the locale cannot decode arrives as surrogates.
    definition = os.fsencode(definition or "").decode(errors="replace").strip()
    kind = kind or ("verdict" if definition else "comparison")
    mechanism = client.get_mechanism(name, newest=True)
    grid = LabelGrid.of(mechanism)
    client.submit_labels(name, [])  # A wrong token or a broken store fails here, not on a visitor.
    worked = _read_examples(examples, grid, choices, kind) if examples else []
    script = write_script(name, grid, kind, definition, worked, count)
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family)
    except OSError as error:
        raise InvalidInputError(
            f"cannot serve on {host}:{port} ({error.strerror}); choose another --host or --port"
        ) from None
    address, port = listener.getsockname()[:2]
    shown = f"[{address}]" if ":" in address else address
    # On loopback, refusing other names keeps a web page from reaching in through its own DNS.
    is_private = ipaddress.ip_address(address).is_loopback
    trusted_hosts = (
        [shown, host.lower(), "localhost", *map(_host_name, public_hosts)] if is_private else None
    )
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    server = create_server(
        create_app(client, script, port, trusted_hosts),
        sockets=[listener],
        threads=16,
        connection_limit=900,
        clear_untrusted_proxy_headers=False,  # X-Forwarded-Proto makes the cookie Secure.
        channel_timeout=30,
        max_request_body_size=MAX_REQUEST_BYTES,
    )
    click.echo(f"The {kind} survey for {name} is at http://{shown}:{port}/ (Ctrl+C stops it)")
    server.run()


def _host_name(given: str) -> str:
    """The name as a browser sends it, from a name or a whole address in any case."""
    try:
        name = urlsplit(given if "//" in given else f"//{given}").hostname
    except ValueError:
        name = None
    if not name:
        raise InvalidInputError(f"--public-host {given!r} is not a name such as survey.example.org")
    return name


def _read_examples(path: Path, grid: LabelGrid, choices: Choices, kind: Kind) -> list[Label]:
    """One file can serve both kinds of survey: each takes the rows of its own kind."""
    labels = LabelFile(path, grid, grid.basis or "slot", choices=choices)
    click.echo(labels.columns.summary(), err=True)
    examples = [
        label for label in labels if label.answer and label.HasField("b") == (kind == "comparison")
    ]
    if not 1 <= len(examples) <= _MAX_EXAMPLES:
        raise InvalidInputError(
            f"{path} has {len(examples)} answered {kind} rows; give from 1 to {_MAX_EXAMPLES}, "
            "or choose another --kind"
        )
    return examples
