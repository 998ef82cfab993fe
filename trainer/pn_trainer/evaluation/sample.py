"""The requests that a bundle keeps, on which promotion compares it with the current version."""

from collections.abc import Iterator

from pn_core.bundles.promotion import pack_sample
from pn_core.records import Bid, RegretCheck, Request
from pn_trainer.evaluation.batches import in_micros
from pn_trainer.traffic.market import Market

_REQUESTS = 2000
_MOST_PRICES = 2**18
"""Large auctions make do with fewer requests, so that a promotion stays quick."""


def sample_file(market: Market) -> bytes:
    """Audit auctions as dry runs. Bidders go by their row, unless the spec names them."""
    cells = sum(auctions.values.numel() for auctions in market.whole("audit", 100))
    count = min(_REQUESTS, max(100, 100 * _MOST_PRICES // cells))
    return pack_sample(
        [
            Request(
                market.spec.name, bids, seed, floors, regret_check=RegretCheck.NONE, dry_run=True
            )
            for seed, (bids, floors) in enumerate(_auctions(market, count))
        ]
    )


def _auctions(market: Market, count: int) -> Iterator[tuple[list[Bid], dict[str, int]]]:
    def priced(amounts: list[float], least: int) -> dict[str, int]:
        by_slot = zip(market.auction.slots, amounts, strict=True)
        return {slot: int(amount) for slot, amount in by_slot if amount >= least}

    for auctions in market.whole("audit", count):
        ids = market.auction.bidder_ids or [str(row) for row in range(auctions.values.shape[1])]
        tables, all_floors = in_micros(auctions, market)
        for table, floors in zip(tables.tolist(), all_floors.tolist(), strict=True):
            bids = [Bid(id_, priced(row, 0)) for id_, row in zip(ids, table, strict=True)]
            yield [bid for bid in bids if bid.price_micros], priced(floors, 1)
