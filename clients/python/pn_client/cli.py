"""The pn-client command. Each subcommand imports what it needs, so that --help is quick."""

import functools
import io
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from pn_common.commands import HELP, column_options, option, run
from pn_common.labels import MAX_QUESTIONS

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
_KIND = click.Choice(["verdict", "comparison"], case_sensitive=False)
_BASIS = option(
    "--basis",
    type=click.Choice(["slot", "bidder"], case_sensitive=False),
    help="Shares of each slot, or of each bidder's impressions. Needed only where both fit.",
)
_SLOTS = option(
    "--slots", metavar="A,B", help="The slots or segments of a mechanism that is not trained yet."
)
_JSON = option("--json", "as_json", is_flag=True, help="Print the server's reply as JSON.")


@click.group(context_settings=HELP)
@click.version_option(package_name="preferencenet")
def command() -> None:
    """Run auctions on a PreferenceNet server, and collect labels for it.

    \b
    Examples:
      pn-client auction feed examples/bids.csv
      pn-client survey feed
    """


def _connected(work: Callable[..., None]) -> Callable[..., None]:
    """Give a subcommand the options for reaching the server, and a client as first argument."""

    @functools.wraps(work)
    def connect(
        server: str, token: str | None, tls: bool, tls_ca: Path | None, timeout: float, **rest: Any
    ) -> None:
        import grpc

        from pn_client import CallError, Client, Tls

        security = Tls(ca_file=tls_ca) if tls or tls_ca else None
        try:
            with Client(server, token=token, tls=security, timeout_s=timeout) as client:
                work(client, **rest)
        except CallError as error:
            remedy = {
                grpc.StatusCode.UNAVAILABLE: "Check that pn-server and its database are running, "
                "and that --server and --tls are right.",
                grpc.StatusCode.UNAUTHENTICATED: "Pass --token, or set PN_TOKEN.",
                grpc.StatusCode.DEADLINE_EXCEEDED: "Raise --timeout to wait longer.",
            }.get(error.code, "")
            raise click.ClickException(f"{error}\n{remedy}".strip()) from None

    for add in (
        option(
            "--timeout",
            type=click.FloatRange(0, 86_400, min_open=True),
            default=60,
            metavar="SECONDS",
            help="Each call's deadline. An import has none.",
        ),
        option("--tls-ca", type=_FILE, help="Use TLS, and trust this PEM certificate."),
        option("--tls", is_flag=True, help="Use TLS, and trust the usual authorities."),
        option("--token", help="A bearer token, if the server asks for one."),
        option(
            "--server",
            default="127.0.0.1:50051",
            metavar="HOST:PORT",
            help="Where pn-server listens.",
        ),
    ):
        connect = add(connect)
    return connect


@command.command()
@click.argument("names", nargs=-1, metavar="[NAME] FILE", required=True)
@option(
    "--floor",
    "floors",
    multiple=True,
    metavar="[SLOT=]PRICE",
    help="A floor for one slot or for all; overrides the file's. May be repeated.",
)
@option(
    "--seed",
    type=click.IntRange(0, 2**64 - 1),
    metavar="N",
    help="Makes the results repeatable. A file's auctions get N, N + 1 and so on.",
)
@option(
    "--regret-check",
    type=click.Choice(["none", "fast", "thorough"], case_sensitive=False),
    help="How hard to search for regret.  [default: fast]",
)
@option(
    "--deliver-slot", metavar="SLOT", help="With supply: the segment that this impression is in."
)
@option("--segment", help="Ranked: the segment of the audience that sees the page.")
@option("--context", multiple=True, metavar="KEY=VALUE", help="Ranked: such as page=home.")
@option(
    "--positions",
    type=click.IntRange(0, 2**31 - 1),
    metavar="N",
    help="Ranked: how many of the best positions the page has.",
)
@option("--explain", is_flag=True, help="Ranked: show every candidate, and each price's parts.")
@option("--dry-run", is_flag=True, help="Do not count or log the auctions.")
@option("--mechanism-version", metavar="VERSION", help="Pin a version.")
@option("--spec", type=_FILE, help="Read a table's columns as this spec reads its bid log.")
@column_options("bid=cpm", money=True)
@_JSON
@_connected
def auction(client: Any, names: tuple[str, ...], spec: Path | None, **options: Any) -> None:
    """Run the bids in a CSV, JSON or JSON lines file.

    Prices are in units of the currency. NAME may be left out where the file names the mechanism,
    or the server has only one. FILE may be - for standard input.

    \b
    CSV:   bidder,women,men        or   bidder,slot,bid,floor
           acme,0.80,0.60               acme,women,0.80,0.10
    JSON:  {"bids": {"acme": {"women": 0.8}}, "floors": {"women": 0.1}}

    \b
    For a ranked mechanism:
    CSV:   bidder,bid,quality,category
           acme,1.20,0.03,job
    JSON:  {"candidates": [{"bidder_id": "acme", "bid": 1.2, "quality": 0.03}], "floor": 0.1}

    \b
    Examples:
      pn-client auction jobs export.csv --spec jobs.toml --explain
      pn-client auction feed examples/bids.csv --floor women=0.1 --seed 7
    """
    from pn_client.commands.auctions import run_file
    from pn_client.files.spec_columns import with_spec_columns

    if len(names) > 2:
        raise click.UsageError("give one FILE, after the mechanism's NAME")
    if spec:
        options["choices"] = with_spec_columns(options["choices"], spec)
    run_file(client, names[0] if len(names) == 2 else "", names[-1], **options)


@command.command()
@click.argument("name", required=False)
@_JSON
@_connected
def mechanisms(client: Any, **options: Any) -> None:
    """Describe the mechanisms that the server runs, or one of them.

    \b
    Example:
      pn-client mechanisms --server ads.internal:50051 --tls
    """
    from pn_client.commands.auctions import describe

    describe(client, **options)


@command.command()
@click.argument("name")
@option("--limit", type=click.IntRange(1, 10_000), default=10, help="Bidders to list for a goal.")
@_JSON
@_connected
def delivery(client: Any, **options: Any) -> None:
    """Show how each delivery goal of a ranked mechanism stands.

    \b
    Example:
      pn-client delivery search --limit 20
    """
    from pn_client.commands.delivery_standing import show

    show(client, **options)


@command.command()
@click.argument("name")
@option("--labeller", metavar="ID", help="Who is answering.  [default: your login name]")
@option("--kind", type=_KIND, default="verdict", help='"Is this fair?" or "Which is fairer?"')
@option("--count", type=click.IntRange(1, MAX_QUESTIONS), default=20, help="How many questions.")
@_connected
def label(client: Any, **options: Any) -> None:
    """Answer questions in the terminal.

    Each answer is stored as it is given, so you can stop at any time.

    \b
    Example:
      pn-client label feed --kind comparison --count 30
    """
    from pn_client.commands.asking import ask

    ask(client, **options)


@command.command()
@click.argument("name")
@option(
    "--kind",
    type=_KIND,
    help='"Is this fair?" or "Which is fairer?"  '
    "[default: verdict with a definition, else comparison]",
)
@option("--definition", metavar="TEXT", help="What fair means. It is shown with every question.")
@option(
    "--examples",
    type=_FILE,
    help="A label file of worked examples, each explained in a free_text column.",
)
@option(
    "--count",
    type=click.IntRange(1, 500),
    default=30,
    help="Questions for each person, besides two attention checks.",
)
@option(
    "--host",
    default="127.0.0.1",
    help="The address to serve the page on; 0.0.0.0 opens it to your network.",
)
@option("--port", type=click.IntRange(0, 65535), default=8080, help="0 picks a free one.")
@option(
    "--public-host",
    "public_hosts",
    multiple=True,
    metavar="NAME",
    help="A name under which a proxy publishes the survey. May be repeated.",
)
@column_options("free_text=Why")
@_connected
def survey(client: Any, **options: Any) -> None:
    """Serve a web page on which anyone can answer questions.

    It needs the [survey] extra. Several people can answer at once.

    \b
    Examples:
      pn-client survey feed
      pn-client survey feed --definition "Women and men see the same mix of ads."
    """
    from pn_client.survey.serve import serve

    serve(client, **options)


@command.command("import")
@click.argument("name")
@click.argument("file", type=_FILE)
@option("--labeller", metavar="ID", help="Who answered, where the file does not say.")
@_BASIS
@_SLOTS
@column_options("labeller=WorkerId")
@_connected
def import_(client: Any, **options: Any) -> None:
    """Store the labels in a CSV file: all of them, or none.

    The file has columns a_<bidder>_<slot> (names, or positions from 1), b_... for a comparison,
    and either answer or vote counts (votes_a and votes_b, or votes_fair and votes_unfair). id,
    labeller and basis are optional. Exports of Label Studio, MTurk, Qualtrics and Google Forms are
    read as downloaded. Importing a file again adds only its new rows.

    \b
    Example:
      pn-client import feed examples/labels.csv
    """
    from pn_client.commands.labels import import_file

    import_file(client, **options)


@command.command()
@click.argument("name")
@option(
    "--output",
    "-o",
    type=click.Path(dir_okay=False, allow_dash=True),
    default="-",
    help="The file to write; - is standard output.",
)
@_connected
def export(client: Any, **options: Any) -> None:
    """Write every label as CSV, which import reads back.

    \b
    Example:
      pn-client export feed --output labels.csv
    """
    from pn_client.commands.labels import export_file

    export_file(client, **options)


@command.command()
@click.argument("name")
@option("--labeller", metavar="ID", help="Everything that this person gave.")
@option("--file", type=_FILE, help="Undo the import of this file; give the same options.")
@_BASIS
@_SLOTS
@column_options("labeller=WorkerId")
@_connected
def delete(client: Any, **options: Any) -> None:
    """Erase a person's labels, or a file's, for good.

    A mechanism keeps what it learned from them until it is retrained.

    \b
    Example:
      pn-client delete feed --labeller s-3fk9-x2mq-7dwe
    """
    from pn_client.commands.labels import erase

    erase(client, **options)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # For names that the locale lacks.
    run(command, extra="survey")
