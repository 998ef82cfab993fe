"""Small files after the layouts of real exports, and a log as plain values to compare."""

from pathlib import Path

from pn_trainer.traffic.log_columns import LogColumns
from pn_trainer.traffic.log_reading import MAX_ROWS, read_log

CASES = Path(__file__).parents[1] / "files/cases"


def read(
    path, slots=("top", "side"), *, in_currency="USD", max_rows=MAX_ROWS, keys=None, **columns
):
    """`keys` has the spec's attributes and context."""
    return read_log(
        path,
        LogColumns(**columns),
        mechanism="feed",
        currency=in_currency,
        slots=slots,
        max_rows=max_rows,
        **(keys or {}),
    )


def bids_of(log):
    """For each auction, its bids as (bidder, slot's index, price in units), sorted."""
    auctions = [[] for _ in range(log.auctions)]
    for row, bidder in enumerate(log.bidder.tolist()):
        auctions[log.auction[row]].append((bidder, log.slot[row], log.bid_micros[row] / 1e6))
    return list(map(sorted, auctions))
