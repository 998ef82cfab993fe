"""Reads a bid log: tables in a file, a folder or a glob, or the server's own auction log."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pn_common.errors import InvalidInputError
from pn_common.text import listed, quote
from pn_trainer.traffic.log_auctions import note_skipped, to_log
from pn_trainer.traffic.log_checks import refuse_merged_auctions, refuse_two_spellings
from pn_trainer.traffic.log_columns import LogColumns, Wanted
from pn_trainer.traffic.log_rows import LogRows
from pn_trainer.traffic.log_served import served_batches, served_files
from pn_trainer.traffic.log_sources import library_errors, log_files, read_batches
from pn_trainer.traffic.log_table import BidLog

__all__ = ["MAX_ROWS", "log_files", "read_log"]

MIN_AUCTIONS = 20
"""The fewest that training and its audit can do with."""
MAX_ROWS = 10_500_000
"""A longer log is sampled by auction, down to between half of this and all of it."""


def read_log(
    path: Path,
    columns: LogColumns,
    *,
    mechanism: str,
    currency: str,
    slots: Sequence[str] = (),
    attributes: Sequence[str] = (),
    context: Sequence[str] = (),
    max_rows: int = MAX_ROWS,
) -> BidLog:
    """No slots means a ranked auction. `mechanism` picks the entries of a server's log."""
    return _read(path, Wanted(columns, currency, slots, attributes, context), mechanism, max_rows)


def _read(path: Path, wanted: Wanted, mechanism: str, max_rows: int) -> BidLog:
    files = log_files(path)
    rows = LogRows(wanted, max_rows)
    notes: list[str] = []
    served = served_files(path, files)
    batches = (
        served_batches(served, mechanism, wanted) if served else read_batches(files, wanted, notes)
    )
    for batch in batches:
        with library_errors(batch.source):
            rows.add(batch)
    notes = list(dict.fromkeys(notes))
    others = sorted(rows.other_slots, key=lambda name: (-rows.other_slots[name], name))
    other_slots = f"slots that the spec does not have ({listed(others, 5)})"
    note_skipped(notes, rows.other_slots.total(), f"for {other_slots}")
    if rows.share_kept < 1:
        notes.append(
            f"The log has {rows.rows_read:,} rows, so 1 auction in {1 / rows.share_kept:,.0f} was "
            "sampled, with all of its rows. Other counts are of that sample."
        )
    if rows.rows_kept:
        table = rows.take()
        if not served:
            refuse_merged_auctions(table, wanted)
            refuse_two_spellings(table, notes)
        if len((log := to_log(table, wanted, rows.time_doubt, notes, files)).auction):
            return log
    elif len(others) == len(wanted.slots) == 1:
        (only,) = others
        log = _read(path, replace(wanted, slots=[only]), mechanism, max_rows)
        log.notes.append(f"The log's only slot, {quote(only)}, stands for {quote(*wanted.slots)}.")
        return log
    if others:
        raise InvalidInputError(
            f"{path} has bids only for {other_slots}; list them in auction.slots, or "
            "set the column aside with columns = { ignore = [...] }"
        )
    raise InvalidInputError(f"{path} has no bids" + f" for {mechanism}" * bool(served))
