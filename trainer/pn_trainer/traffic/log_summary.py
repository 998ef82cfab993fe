"""What a log holds, in words and figures."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pn_common.money import in_short_units
from pn_common.text import quote
from pn_trainer.traffic.log_table import BidLog, Coded

_SHOWN_VALUES = 6


def summarise(log: BidLog, slots: Sequence[str]) -> list[tuple[str, str]]:
    """Titles and their figures."""
    sizes = np.bincount(log.auction, minlength=log.auctions)
    floors = np.maximum(log.floor_micros, log.floors_micros[log.auction, log.slot])
    lines = [
        ("Files", f"{len(log.files):,}"),
        ("Auctions", f"{log.auctions:,}" + ", in time order" * (log.time_s is not None)),
        ("Bids", f"{len(log.auction):,}"),
        ("Bids in an auction", f"{sizes.min():,} to {sizes.max():,}, median {np.median(sizes):g}"),
        ("Bidders", _values(log.bidder)),
    ]
    for index, slot in enumerate(slots or [""]):
        title = f"Prices for {quote(slot)}" if slot else "Prices"
        lines.append((title, _spread(log.bid_micros[log.slot == index])))
    if floors.any():
        under = f"; {np.mean(log.bid_micros < floors):.1%} of bids are under theirs"
        lines.append(("Floors", _spread(floors) + under))
    else:
        lines.append(("Floors", "none"))
    if (log.quality != 1).any():
        low, middle, high = np.quantile(log.quality, [0, 0.5, 1])
        lines.append(("Quality", f"{low:.3g} to {high:.3g}, median {middle:.3g}"))
    elif not slots:
        equal = "none, so every ad counts as equally likely to be clicked"
        lines.append(("Quality", f"{equal}; if a column has it, add --column quality=HEADER"))
    lines += [(f"Attribute {quote(key)}", _values(each)) for key, each in log.attributes.items()]
    lines += [(f"Context {quote(key)}", _values(each)) for key, each in log.context.items()]
    if log.segment.names != [""]:
        lines.append(("Segments", _values(log.segment)))
    return lines


def _spread(micros: NDArray[np.float64]) -> str:
    if not len(micros):
        return "no bids"
    points = np.quantile(micros, [0, 0.5, 0.99, 1], method="nearest")
    low, middle, most, high = map(in_short_units, points)
    return f"{low} to {high}, median {middle}, 99% up to {most}"


def _values(column: Coded) -> str:
    """How many there are, and the commonest with their shares."""
    shares = np.bincount(column.codes) / len(column.codes)
    shown = [
        f"{quote(column.names[code]) if column.names[code] else 'missing'} {shares[code]:.0%}"
        for code in np.argsort(-shares, kind="stable")[:_SHOWN_VALUES]
    ]
    return f"{len(shares):,}: " + ", ".join(shown) + ", ..." * (len(shares) > len(shown))
