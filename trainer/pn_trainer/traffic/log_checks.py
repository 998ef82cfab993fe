"""Refuses what a person's export may have got wrong, and the server's own log cannot."""

from collections import Counter

import polars as pl

from pn_common.bid_columns import TELL_AUCTIONS_APART
from pn_common.errors import InvalidInputError
from pn_common.names import spelled_twice, spelling
from pn_common.text import listed
from pn_common.times import LONGEST_AUCTION_S
from pn_trainer.traffic.log_columns import FILE, Wanted

KEY_HINT = 'columns = { auction = ["A", "B"] }, or --column auction=A --column auction=B'
_STRAY_SHARE = 0.01
"""Of auctions: a few do run over midnight, or over the end of a file."""
_CHECKED_ROWS = 500_000
"""About this many, in whole auctions, show that share well enough."""


def place_of(rows: pl.DataFrame, row: int = 0) -> str:
    return f"{rows['source'][row]} {rows['line'][row]}"


def varies(role: str) -> pl.Expr:
    """Whether a group of rows has two values for a role."""
    return pl.col(role).to_physical().min() != pl.col(role).to_physical().max()


def refuse_merged_auctions(rows: pl.DataFrame, wanted: Wanted) -> None:
    signs = [
        (f"spans several {role}s", f"the {role} column", varies(role).over("key"))
        for role in TELL_AUCTIONS_APART
        if role in rows
    ]
    span_s = (pl.max("time") - pl.min("time")).over("key")
    signs.append(("spans several dates or hours", "the time column", span_s > LONGEST_AUCTION_S))
    if FILE not in wanted.columns.ignore:
        bids_again = (varies("source") & varies("bid")).over("key", "bidder", "slot")
        signs.append(("is in several files", f'"{FILE}"', bids_again.any().over("key")))
    sample = rows.filter(pl.col("key") % (rows.height // _CHECKED_ROWS + 1) == 0)
    for cause, column, sign in signs:
        merged, keys = sample.filter(sign), sample["key"].n_unique()
        if (count := merged["key"].n_unique()) > _STRAY_SHARE * keys:
            raise InvalidInputError(
                f"{place_of(merged)}: this auction's key {cause}, as do {count / keys:.0%} of the "
                f"keys. If ids are reused, add {column} to the key ({KEY_HINT}). If these really "
                "are single auctions, ignore it"
            )


def refuse_two_spellings(rows: pl.DataFrame, notes: list[str]) -> None:
    """Of one bidder in one auction. In different auctions they get a note."""
    words = {name: spelling(name) for name in rows["bidder"].drop_nulls().unique()}
    spellings = Counter(words.values())
    if suspects := sorted((name for name in words if spellings[words[name]] > 1), key=spelling):
        alike = rows.select("key", "bidder", "source", "line").filter(
            pl.col("bidder").is_in(suspects)
        )
        word = pl.col("bidder").replace_strict(words, return_dtype=pl.Categorical)
        first = pl.first("bidder").over("key", word)
        if len(
            twice := alike.with_columns(first=first).filter(pl.col("bidder") != pl.col("first"))
        ):
            cause = spelled_twice(twice.select("first", "bidder").row(0))
            raise InvalidInputError(f"{place_of(twice)}: {cause}")
        notes.append(f"Bidders such as {listed(suspects[:2], 2, ' and ')} count as different ones.")
