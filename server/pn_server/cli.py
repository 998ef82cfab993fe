"""The pn-server command."""

import signal
from pathlib import Path
from typing import Any

import click

from pn_common.commands import HELP, option, run
from pn_server.settings import Settings

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_FOLDER = click.Path(file_okay=False, path_type=Path)


@click.command(context_settings=HELP)
@option("--models", type=_FOLDER, default="./models", help="The folder that pn-trainer writes.")
@option("--labels", default="sqlite:///labels.db", metavar="URL", help="The label store.")
@option(
    "--delivery",
    default="sqlite:///delivery.db",
    metavar="URL",
    help="Where delivery goals keep their ledger. Replicas must share one.",
)
@option(
    "--listen",
    default="127.0.0.1:50051",
    metavar="HOST:PORT",
    help="Where to serve gRPC. Port 0 picks a free one, which the log names.",
)
@option("--workers", type=click.IntRange(1, 256), default=1, help="Processes; one for each core.")
@option(
    "--device",
    type=click.Choice(["auto", "cpu", "cuda"], case_sensitive=False),
    default="auto",
    help="auto uses a GPU only for batches where it is faster.",
)
@option(
    "--max-queue",
    type=click.IntRange(min=1),
    default=2048,
    help="Calls that may wait in each of a worker's queues before RESOURCE_EXHAUSTED.",
)
@option(
    "--max-wait-ms",
    type=click.FloatRange(min=1),
    default=20,
    help="The estimated work that may wait ahead of a small call before RESOURCE_EXHAUSTED. "
    "In a crowd of connections, a call that has waited this long is refused too.",
)
@option(
    "--max-connection-age-s",
    type=click.FloatRange(0, 1e6),
    default=30,
    help="Ask callers to reconnect this often, so that they find new replicas. 0 means never.",
)
@option("--metrics", metavar="HOST:PORT", help="Serve /metrics and /health here, in plain HTTP.")
@option("--auction-log", type=_FOLDER, help="Record every auction, with its bids, in this folder.")
@option(
    "--auction-log-days",
    type=click.FloatRange(min=0, min_open=True),
    help="Delete the auction log's files at this age. By default nothing is deleted.",
)
@option(
    "--auction-log-mb",
    type=click.FloatRange(min=1),
    help="Delete the auction log's oldest files while it is over this size, in MiB.",
)
@option("--tls-cert", type=_FILE, help="The certificate chain, in PEM.")
@option("--tls-key", type=_FILE, help="Its private key, in PEM.")
@option("--tokens", type=_FILE, help="A TOML file of bearer tokens and their rights.")
@option("--insecure", is_flag=True, help="Allow serving beyond loopback without TLS and tokens.")
@click.version_option(package_name="preferencenet")
def command(**options: Any) -> None:
    """Serve auctions and collect labels over gRPC.

    It serves the current version of every mechanism in the models folder, and follows
    promotions and rollbacks while it runs. SIGHUP makes it read the certificate and tokens again.

    \b
    Examples:
      pn-server --models models
      pn-server --listen 0.0.0.0:50051 --workers 4 --metrics 127.0.0.1:9090 \\
          --tls-cert cert.pem --tls-key key.pem --tokens tokens.toml
    """
    # It would kill a server that is still starting. Now it waits until something is ready for it.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGHUP])
    from pn_server.process.supervisor import supervise

    supervise(Settings(**options))


def main() -> None:
    run(command, extra="server")
