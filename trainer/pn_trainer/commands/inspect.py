"""pn-trainer inspect. It imports what it needs as it runs, so that --help is quick."""

import os
import re
import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pn_common.commands import column_options, option
from pn_common.errors import InvalidInputError

if TYPE_CHECKING:
    from pn_common.columns import Choices
    from pn_trainer.traffic.log_columns import LogColumns
    from pn_trainer.traffic.log_survey import Survey
    from pn_trainer.traffic.log_table import BidLog

_ROLES = ["auction", "bidder", "bid", "slot", "floor", "currency"]
_ROLES += ["quality", "segment", "positions", "time"]


@click.command()
@click.argument("log", type=click.Path(path_type=Path))
@option(
    "--spec",
    type=click.Path(dir_okay=False, allow_dash=True),
    is_flag=False,
    flag_value="-",
    metavar="[FILE]",
    help="Write a first spec for the log, to a new FILE or else to standard output.",
)
@option("--name", help="The mechanism's name.  [default: from the spec's or the log's file]")
@option("--currency", metavar="CODE", help="[default: what the log states, or USD]")
@column_options("bid=CPM", money=True)
def inspect(
    log: Path, spec: str | None, name: str | None, currency: str | None, choices: Choices
) -> None:
    """Show what training would read from a bid log.

    LOG is a file, a folder or a quoted glob: CSV, Parquet, JSON lines, a workbook, or a server's
    auction log. It may also be a spec, to show how that spec reads its log.

    \b
    Examples:
      pn-trainer inspect examples/bid-log.csv --spec search.toml
      pn-trainer inspect export/ --column auction=date --column auction=id --column bid=CPM
    """
    from pn_trainer.traffic.log_spec import first_spec
    from pn_trainer.traffic.log_survey import survey_log

    if log.suffix.lower() == ".toml":
        if spec or name or currency or choices != type(choices).of_options((), ()):
            raise click.UsageError("a spec says itself how its log is read; give no options")
        _show(*_read_spec(log), err=False)
        return
    if spec not in (None, "-") and Path(spec or "").exists():
        raise InvalidInputError(f"{spec} exists already; give --spec the name of a new file")
    columns = _log_columns(choices)
    survey = survey_log(log, columns, name or "")
    if survey.segment:
        columns = columns.model_copy(update={"segment": survey.segment})
    if not (currency or survey.currency):
        click.echo("The log names no currency, so USD is assumed; see --currency.", err=spec == "-")
    survey.currency = (currency or survey.currency or "USD").upper()
    survey.mechanism = name or survey.mechanism or _name_from(log if spec in (None, "-") else spec)
    _keep_slots_that_fit(survey)
    bids = _show(log, columns, survey, err=spec == "-")
    if spec is None:
        click.echo("To write a spec for this log, add --spec FILE.toml.")
        return
    folder = Path.cwd() if spec == "-" else Path(spec).parent.resolve()
    path = log.parent.resolve() / log.name
    written = os.path.relpath(path, folder) if path.is_relative_to(folder) else str(path)
    text = first_spec(survey.mechanism, written, columns, survey, bids)
    if spec == "-":
        click.echo(text, nl=False)
    else:
        Path(spec).write_text(text, encoding="utf-8")
        click.echo(f"\nWrote {spec}. Check it, then run:\n  pn-trainer train {shlex.quote(spec)}")
        auction = f"pn-client auction {survey.mechanism} BIDS.csv --spec {shlex.quote(spec)}"
        click.echo(f"  pn-server\n  {auction}")


def _log_columns(choices: Choices) -> LogColumns:
    from pn_trainer.traffic.log_columns import LogColumns

    choices.check_roles(_ROLES)
    named = {role: some[0] if len(some) == 1 else some for role, some in choices.given.items()}
    return LogColumns.model_validate(named | {"ignore": choices.ignore, "unit": choices.unit})


def _name_from(path: Any) -> str:
    name = re.sub(r"[^A-Za-z0-9_-]+", "-", Path(path).name.partition(".")[0]).strip("-_")
    return name[:64] or "auction"


def _keep_slots_that_fit(survey: Survey) -> None:
    """Leave out the quietest slots until a spec can hold the rest, and check its other values."""
    from pydantic import ValidationError

    from pn_core.labels.grid import MAX_SLOTS
    from pn_core.settings import complaints
    from pn_trainer.specs.reading import parse_spec

    del survey.slots[MAX_SLOTS:]
    while True:
        auction = {"slots": survey.slots or ["any"], "currency": survey.currency}
        try:
            parse_spec({"name": survey.mechanism, "auction": auction, "values": {"log": "log"}})
            return
        except ValidationError as error:
            if len(survey.slots) <= 1:
                raise InvalidInputError(complaints(error)) from None
            survey.slots.pop()


def _read_spec(path: Path) -> tuple[Path, LogColumns, Survey]:
    from pn_trainer.specs.reading import read_spec
    from pn_trainer.traffic.log_survey import Survey

    spec = read_spec(path)
    if spec.values.log is None:
        raise InvalidInputError(f"{path} has no values.log; its bids are simulated")
    auction = spec.model_dump(mode="json")["auction"]
    names = {key: auction.get(key, []) for key in ("slots", "attributes", "context")}
    survey = Survey(auction["currency"], **names, mechanism=spec.name)
    return spec.values.log, spec.values.columns, survey


def _show(path: Path, columns: LogColumns, survey: Survey, *, err: bool) -> BidLog:
    from tabulate import tabulate

    from pn_trainer.traffic.log_reading import read_log
    from pn_trainer.traffic.log_summary import summarise
    from pn_trainer.traffic.outliers import cap_outliers

    log = read_log(
        path,
        columns,
        mechanism=survey.mechanism,
        currency=survey.currency,
        slots=survey.slots,
        attributes=survey.attributes,
        context=survey.context,
    )
    log, outliers = cap_outliers(log, survey.slots)
    lines = [("Format", "slots" if survey.slots else "ranked"), ("Currency", survey.currency)]
    lines += summarise(log, survey.slots)
    lines += [("Outliers", sentence) for sentence in outliers or ["none"]]
    click.echo(tabulate(lines, tablefmt="plain", disable_numparse=True), err=err)
    click.echo("\n".join(["", *log.notes]), err=err)
    return log
