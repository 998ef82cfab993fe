"""What the truthful family can be asked for."""

from pn_core.formats.slots.settings import SlotsAuction
from pn_core.settings import require

MAX_MATCHED = 12
"""The most winners in a truthful unit-demand auction, whose graph grows as their square."""


def check(auction: SlotsAuction) -> None:
    require(
        auction.demand != "unit" or min(auction.seats, len(auction.slots)) <= MAX_MATCHED,
        f"under unit demand the truthful family needs at most {MAX_MATCHED} bidders or at most "
        f'{MAX_MATCHED} slots; use fewer, or family = "regretnet"',
    )
