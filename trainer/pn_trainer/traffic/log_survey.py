"""A first look at a log that has no spec yet: its currency, slots, attributes and context."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path

import polars as pl

from pn_common.currencies import CURRENCY_MARK, currencies_of
from pn_common.errors import InvalidInputError
from pn_common.numerals import is_missing
from pn_common.text import fold, quote
from pn_core.auction_log.files import read_entries
from pn_core.records import MAX_ATTRIBUTES
from pn_trainer.traffic.log_columns import LogColumns, Wanted
from pn_trainer.traffic.log_served import served_files
from pn_trainer.traffic.log_sources import Batch, as_text, library_errors, log_files, read_batches

_SAMPLE = 100_000
"""Rows, or a server's auctions."""
_MOST_VALUES = 50
_OUTCOME = re.compile(r"win(?!dow)|won|price|paid|cost|status|click|result|outcome|reason|rank")
"""Not known before an auction, so no reserve can depend on it."""
_AUDIENCE = re.compile(r"segment|gender|sex|^(?:user|viewer)?age|race|ethnic|religio|audience")
"""A reserve that depended on one of these would price people by who they are."""


@dataclass
class Survey:
    """No slots means a ranked auction."""

    currency: str = ""
    """Empty where the log states none."""
    slots: list[str] = field(default_factory=list)
    """The busiest first."""
    attributes: list[str] = field(default_factory=list)
    context: list[str] = field(default_factory=list)
    audience: list[str] = field(default_factory=list)
    """Columns about the viewer, any of which could serve as the segment."""
    segment: str = ""
    """The only such column, in a log that has none named as its segment."""
    mechanism: str = ""
    """Whose auctions these are, in a server's log."""


def survey_log(path: Path, columns: LogColumns, mechanism: str = "") -> Survey:
    files = log_files(path)
    if served := served_files(path, files):
        return _survey_served(served[0], mechanism)
    batches = read_batches(files, Wanted(columns, ""), [])
    if (first := next(batches, None)) is None:
        raise InvalidInputError(f"{path} has no bids")
    with library_errors(path):
        sample = first.rows.head(_SAMPLE).collect()
        survey = Survey(_currency(first, sample))
        if "slot" not in first.columns:
            _sort_columns(survey, first, sample)
        else:
            survey.slots = _slots(chain([first], batches))
    return survey


def _currency(batch: Batch, sample: pl.DataFrame) -> str:
    """The first that is stated. Reading the log then refuses any other."""
    cells = as_text(sample[str(batch.columns["bid"])]).str.extract(f"({CURRENCY_MARK})")
    columns = [as_text(sample[str(place)]) for place in batch.columns.of("currency")]
    marks = [
        *batch.columns.stated,
        *pl.concat([*columns, cells]).drop_nulls().unique(maintain_order=True),
    ]
    stated = [currencies_of(mark) for mark in marks if not is_missing(mark)]
    return next((codes[0] for codes in stated if len(codes) == 1), "")


def _slots(batches: Iterator[Batch]) -> list[str]:
    rows: Counter[str] = Counter()
    spelled: dict[str, str] = {}
    for batch in batches:
        names = as_text(batch.rows.select(str(batch.columns["slot"])).collect()[:, 0]).drop_nulls()
        for name, count in zip(
            names.unique(maintain_order=True), names.unique_counts(), strict=True
        ):
            rows[spelled.setdefault(name.casefold(), name)] += count
    return [name for name, _ in rows.most_common()]


def _sort_columns(survey: Survey, batch: Batch, sample: pl.DataFrame) -> None:
    """Of the columns with few values, a bidder's are attributes and an auction's are context."""
    columns = batch.columns
    auction = [str(place) for place in columns.places["auction"]]

    def is_fixed_by(keys: list[str], name: str) -> bool:
        values = sample.group_by(keys).agg(pl.col(name).drop_nulls().n_unique())[name]
        return (values > 1).sum() <= len(values) // 100

    for place in columns.free():
        title, cells = columns.header[place], sample[str(place)]
        if cells.dtype.is_nested() or cells.dtype == pl.Binary:
            continue
        if not 0 < len(title) <= 128 or _OUTCOME.search(fold(title)):
            continue
        values = cells.cast(pl.String).drop_nulls().unique()
        if not 2 <= len(values) <= _MOST_VALUES or values.str.contains(r"^\d*[.,]\d+$").any():
            continue
        in_words = values.cast(pl.Float64, strict=False).null_count() > 0
        of_auction = bool(auction) and is_fixed_by(auction, cells.name)
        if _AUDIENCE.search(fold(title)):
            survey.audience += [title] * of_auction
        elif is_fixed_by([str(columns["bidder"])], cells.name):
            # One value for each bidder is only another name for it.
            if len(values) < sample[str(columns["bidder"])].n_unique():
                survey.attributes.append(title)
        elif in_words and of_auction:
            survey.context.append(title)
    if len(survey.audience) == 1 and "segment" not in columns:
        survey.segment = survey.audience.pop()
    del survey.attributes[MAX_ATTRIBUTES:], survey.context[MAX_ATTRIBUTES:]


def _survey_served(path: Path, mechanism: str) -> Survey:
    entries = (entry for entry in read_entries(path) if mechanism in ("", entry.request.mechanism))
    survey, slots = Survey(), Counter[str]()
    attributes: dict[str, None] = {}
    context: dict[str, None] = {}
    for entry in islice(entries, _SAMPLE // 10):
        request = entry.request
        if survey.mechanism not in ("", request.mechanism):
            raise InvalidInputError(
                f"{path} has auctions of {quote(survey.mechanism)} and of "
                f"{quote(request.mechanism)}; pick one with --name"
            )
        survey.mechanism, survey.currency = request.mechanism, entry.result.currency
        slots.update(
            slot for bidder in entry.result.bidders if request.bids for slot in bidder.allocation
        )
        attributes |= dict.fromkeys(request.candidates.attributes if request.candidates else ())
        context |= dict.fromkeys(request.context)
    survey.slots = [slot for slot, _ in slots.most_common()]
    survey.attributes = [key for key in attributes if not _AUDIENCE.search(fold(key))]
    survey.context = [key for key in context if not _AUDIENCE.search(fold(key))]
    return survey
