"""A bundle of the slots format."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Self

from pn_common.errors import BrokenBundleError, InvalidInputError
from pn_core.arrays import Bools, Floats
from pn_core.bundles.bundle import Bundle
from pn_core.formats.slots.design import OPEN, SEATED, ServedDesign
from pn_core.formats.slots.explanation import explain
from pn_core.formats.slots.manifest import SlotsManifest
from pn_core.formats.slots.regret import MOST_SEARCHED
from pn_core.formats.slots.running import run_seated
from pn_core.formats.slots.seating import Seater, Seating
from pn_core.labels.grid import Grid
from pn_core.records import Bid, RegretCheck, Request, Result, ResultOrError

_AUCTION_US = 20.0
_BID_US = 4.0
"""Checking one bid, and writing its bidder's result."""
_PRICE_US = 2.5
"""Reading one price, and writing its share or its rejection."""


class SlotsBundle(Bundle):
    """The number of bidders with a valid bid chooses the design.

    That keeps it truthful, because a bidder that takes part cannot change the number.
    """

    manifest_type = SlotsManifest
    manifest: SlotsManifest

    def __init__(self, manifest: SlotsManifest, files: Mapping[str, bytes], version: str) -> None:
        super().__init__(manifest, files, version)
        self.auction = manifest.auction
        self.seated = ServedDesign(manifest, manifest.seated, SEATED, files)
        self.open = ServedDesign(manifest, manifest.open, OPEN, files) if manifest.open else None
        self._seats = self.auction.seats
        self._seater = Seater(manifest)

    @property
    def currency(self) -> str:
        return self.auction.currency

    @property
    def grid(self) -> Grid:
        return self.auction

    def design_for(self, bidders: int) -> ServedDesign:
        return self.open if self.open and bidders > self._seats else self.seated

    def run(self, requests: Sequence[Request]) -> list[ResultOrError]:
        impossible = BrokenBundleError(f"{self.name} {self.version} gave impossible shares")
        answers: list[ResultOrError] = [impossible] * len(requests)
        by_rows: defaultdict[int, dict[int, Seating]] = defaultdict(dict)
        for place, request in enumerate(requests):
            try:
                seating = self._seater.seat(request)
                by_rows[seating.rows][place] = seating
            except InvalidInputError as error:
                answers[place] = error.with_traceback(None)
        for rows, group in by_rows.items():
            design = self.design_for(rows)
            results = run_seated(design, self.auction, self.version, [*group.values()])
            for place, result in zip(group, results, strict=True):
                if result is not None:
                    answers[place] = result
        return answers

    def cost_us(self, request: Request) -> float:
        bidders, slots = len(request.bids), len(self.auction.slots)
        design = self.design_for(bidders)
        rows = bidders if design.is_open else self._seats
        runs, may_gain = 1, request.floor_micros or not design.strategyproof
        if may_gain and request.regret_check is RegretCheck.FAST:
            runs += 2 * (min(rows, MOST_SEARCHED) if design.is_open else rows)
        prices = 0
        for bid in request.bids:
            prices += sent if (sent := len(bid.price_micros)) > slots else slots
        reading_us = bidders * _BID_US + prices * _PRICE_US
        return _AUCTION_US + reading_us + slots * rows * runs * design.cell_us

    def warm_up(self) -> Self:
        super().warm_up()
        for request in self._trial_requests():
            self.cost_us(request)
        return self

    def is_slow(self, request: Request) -> bool:
        return request.regret_check is RegretCheck.THOROUGH

    def billed_micros(self, result: Result) -> float:
        total = 0
        for award in result.awards:
            total += award.price_micros
        return total

    def share_sold(self, request: Request, result: Result) -> float:
        return len(result.awards) / (1 if request.deliver_slot else len(self.auction.slots))

    def score(self, allocation: Floats, eligible: Bools) -> Floats | None:
        return self.design_for(allocation.shape[1]).score(allocation, eligible)

    def explain(self, request: Request, result: Result) -> Iterator[str]:
        return explain(request, result)

    def breaks(self, current: Self) -> Iterator[str]:
        was, now = current.auction, self.auction
        dropped = [f'slot "{slot}"' for slot in was.slots if slot not in now.slots]
        if now.bidder_ids is not None:
            if was.bidder_ids is None:
                dropped.append("seats that are open to any bidder")
            dropped += [
                f'seat "{id_}"' for id_ in was.bidder_ids or () if id_ not in now.bidder_ids
            ]
        elif self.open is None and (current.open or now.seats < was.seats):
            dropped.append(f"room for more than {now.seats} bidders")
        yield from (f"it drops the current version's {what}" for what in dropped)
        if now.demand != was.demand:
            yield f"it changes demand from {was.demand} to {now.demand}"
        if _supply(self) != _supply(current):
            yield f"it changes supply from {_supply(current)} to {_supply(self)}"

    def _trial_requests(self) -> list[Request]:
        auction, highs = self.auction, self.manifest.conditions.high_micros
        ids = auction.bidder_ids or map(str, range(auction.seats))
        bids = [
            Bid(id_, dict.fromkeys(auction.slots, high))
            for id_, high in zip(ids, highs, strict=True)
        ]
        crowds = [[*bids, Bid("another", bids[0].price_micros)]] if self.open else []
        return [Request(self.name, each, seed=0, dry_run=True) for each in [bids, *crowds]]


def _supply(bundle: SlotsBundle) -> dict[str, float] | str:
    auction = bundle.auction
    return dict(zip(auction.slots, auction.supply, strict=True)) if auction.supply else "none"
