"""Reads a bid log: tables in a file, a folder or a glob, or the server's own auction log."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pn_common.errors import InvalidInputError
from pn_common.tables import quote
from pn_trainer.traffic.log_auctions import Auctions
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
    rows = LogRows(wanted, files, max_rows)
    notes: list[str] = []
    served = served_files(path, files)
    for file in served:
        for batch in served_batches(file, mechanism, wanted):
            rows.add(batch)
    for file in () if served else files:
        # Jobs that export a log in parts leave some of them empty.
        if len(files) == 1 or file.stat().st_size:
            with library_errors(file):
                for batch in read_batches(file, wanted, notes):
                    notes.append(batch.columns.summary())
                    rows.add(batch)
    notes = list(dict.fromkeys(notes))
    if rows.other_slots:
        count = rows.other_slots.total()
        notes.append(f"Skipped {count:,} row{'s' * (count != 1)} for {rows.skipped_slots()}.")
    if rows.share_kept < 1:
        notes.append(
            f"The log has {rows.rows_read:,} rows, so 1 auction in {1 / rows.share_kept:,.0f} was "
            "sampled, with all of its rows. Other counts are of that sample."
        )
    if len(rows):
        auctions = Auctions(rows, notes)
        if not served:
            auctions.check()
        if len((log := auctions.to_log(files)).auction):
            return log
    if len(rows.other_slots) == len(wanted.slots) == 1 and not len(rows):
        (only,) = rows.other_slots
        log = _read(path, replace(wanted, slots=[only]), mechanism, max_rows)
        log.notes.append(f"The log's only slot, {quote(only)}, stands for {quote(*wanted.slots)}.")
        return log
    if rows.other_slots:
        raise InvalidInputError(
            f"{path} has bids only for {rows.skipped_slots()}; list them in auction.slots, or "
            "set the column aside with columns = { ignore = [...] }"
        )
    raise InvalidInputError(f"{path} has no bids" + f" for {mechanism}" * bool(served))
