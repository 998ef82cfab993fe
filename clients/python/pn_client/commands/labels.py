"""pn-client import, export and delete."""

import sys
from pathlib import Path
from typing import Any

import click
import grpc

from pn_client import CallError, Client
from pn_client.commands.terminal import counted
from pn_client.files.label_reader import LabelFile
from pn_client.files.label_writer import LabelExport
from pn_client.label_grid import LabelGrid
from pn_client.survey.codes import tidy_code
from pn_common.columns import Choices
from pn_common.errors import InvalidInputError, NotFoundError

_IDS_IN_ONE_CALL = 5000


def import_file(
    client: Client, name: str, labeller: str | None, slots: str | None, **reading: Any
) -> None:
    labels = _open(client, name, labeller, slots, **reading)
    if sys.stdin.isatty() and not labeller and labels.columns.lacks_labeller:
        question = "No column says who answered. Their id, or nothing if several people did"
        labels.labeller = click.prompt(question, default="", show_default=False).strip()
    result = client.import_labels(name, labels, untrained=bool(slots))
    rejected = f", {labels.rejected:,} for being rejected or a preview" * bool(labels.rejected)
    click.echo(
        f"Read {counted(labels.rows, 'row')} with {counted(labels.votes, 'vote')}: "
        f"{counted(result.stored, 'label')} stored, {counted(result.duplicates, 'duplicate')}, "
        f"{labels.unanswered:,} skipped for having no answer{rejected}."
    )
    if labels.anonymous:
        click.echo(
            f"No labeller is named for {counted(labels.anonymous, 'answer')}, so delete "
            "--labeller cannot find them, and the same row in another person's file counts as a "
            "duplicate. Name one with --labeller ID or --column labeller=HEADER."
        )
    if labels.untimed:
        click.echo(
            f"The time of the import stands in for {counted(labels.untimed, 'time')} that could "
            "not be read, or whose day could be the month."
        )
    if result.unmatched:
        click.echo(
            f"Training leaves out {result.unmatched:,} of them, for naming other slots or bidders "
            f"than {name} has now."
        )


def export_file(client: Client, name: str, output: str) -> None:
    try:
        grid = _grid(client, name, None)
    except InvalidInputError:
        grid = None  # Its labels may have outlived the mechanism, or its learned goal.
    export = LabelExport(client.list_labels(name), grid)
    with click.open_file(output, "w", encoding="utf-8") as file:
        export.write(file)
    click.echo(f"Exported {counted(len(export), 'label')}.", err=True)


def _grid(client: Client, name: str, slots: str | None) -> LabelGrid:
    if slots:
        return LabelGrid.untrained([slot.strip() for slot in slots.split(",")])
    try:
        return LabelGrid.of(client.get_mechanism(name, newest=True))
    except CallError as error:
        if error.code != grpc.StatusCode.NOT_FOUND:
            raise
        raise InvalidInputError(
            f"{error}. For a mechanism that is not trained yet, name its slots: --slots women,men"
        ) from None


def _open(
    client: Client,
    name: str,
    labeller: str | None,
    slots: str | None,
    *,
    file: Path,
    basis: str | None,
    choices: Choices,
) -> LabelFile:
    grid = _grid(client, name, slots)
    labels = LabelFile(file, grid, basis, choices=choices, labeller=labeller or "")
    click.echo(labels.columns.summary())
    return labels


def erase(
    client: Client, name: str, labeller: str | None, slots: str | None, **reading: Any
) -> None:
    if reading["file"]:
        # A row's id does not depend on its basis, but reading the row does.
        labels = _open(client, name, labeller, slots, **reading)
        ids = [label.id for label in labels if labeller in (None, label.labeller_id)]
        deleted = sum(
            client.delete_labels(name, ids=ids[start : start + _IDS_IN_ONE_CALL])
            for start in range(0, len(ids), _IDS_IN_ONE_CALL)
        )
    elif labeller:
        spellings = {labeller, tidy_code(labeller)}
        deleted = sum(client.delete_labels(name, labeller_id=each) for each in spellings)
    else:
        raise click.UsageError("say what to delete, with --labeller ID, --file FILE or both")
    if not deleted:
        raise NotFoundError(
            f"Deleted 0 labels: {name} has none that match. Check the id, or give the options "
            "that the file was imported with"
        )
    click.echo(
        f"Deleted {counted(deleted, 'label')}. To unlearn them: pn-trainer retrain {name} --promote"
    )
