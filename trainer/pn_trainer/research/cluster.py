"""A Dask cluster as an executor. Its scheduler gives a lost worker's trial to another."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Any

import click

from pn_common.errors import InvalidInputError

_CONNECT_TIMEOUT_S = 10


@contextmanager
def dask_executor(address: str) -> Iterator[Executor]:
    try:
        import distributed
    except ModuleNotFoundError:
        raise InvalidInputError(
            '--cluster needs the [cluster] extra: in a checkout, run pip install ".[cluster]"'
        ) from None
    connect: Any = distributed.Client
    try:
        client = connect(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InvalidInputError(
            f"no Dask scheduler answers at {address} ({error}); start one with: dask scheduler"
        ) from None
    with client:
        if not client.nthreads():
            click.echo(f"Waiting for a worker; start one with: dask worker {address}", err=True)
        yield client.get_executor(pure=False)
