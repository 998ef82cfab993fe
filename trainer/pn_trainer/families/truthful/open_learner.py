"""The open design, which serves auctions with more bidders than seats for every family.

Its reserves are the same for all bidders and it names none, so its graph takes any number of them.
"""

import dataclasses
from collections.abc import Iterator

import torch

from pn_trainer.families.learner import Stage
from pn_trainer.families.truthful import shapes
from pn_trainer.families.truthful.design import Design, Shape
from pn_trainer.families.truthful.learner import TruthfulLearner
from pn_trainer.families.truthful.settings import MAX_MATCHED
from pn_trainer.preference.base import Preference
from pn_trainer.traffic.market import Market

_STEPS = 30
"""Its designs have few parameters, and start near their best."""


class OpenLearner(TruthfulLearner):
    """The same race of designs, on a market of crowds and under the finished preference."""

    stages = 3

    @property
    def notes(self) -> list[str]:
        auction = self.market.auction
        if auction.demand != "unit" or len(auction.slots) <= MAX_MATCHED:
            return []
        return [
            f"With more than {auction.seats} bidders and unit demand, at most {MAX_MATCHED} of "
            f"them win a lot, so some of the {len(auction.slots)} slots go unsold."
        ]

    def _shapes(self, *, fair: bool) -> list[Shape]:
        more = _unit_demand if self.market.auction.demand == "unit" else _additive
        return list(more(self.market, fair))

    def _judge(self, design: Design, preference: Preference | None) -> Preference | None:
        return preference.for_crowds(design.shape.winners) if preference else None

    def _steps(self, stage: Stage, left: int) -> float:
        return _STEPS * (1 if stage.preference else self._room_to_gain())


def _additive(market: Market, with_preference: bool) -> Iterator[Shape]:
    slots = len(market.auction.slots)
    simple = [shapes.by_slot(market), shapes.one_lot(market)][:slots]
    yield from simple
    if not with_preference:
        return
    if slots > 2:
        yield shapes.part_by_slot(market)
    yield shapes.top_bidders(market)
    if slots > 1:
        yield shapes.top_bidders_by_slot(market)
    yield from _with_common_shares(simple)


def _unit_demand(market: Market, with_preference: bool) -> Iterator[Shape]:
    slots = len(market.auction.slots)
    worth = market.sample(1000).values.relu().mean((0, 1)).cpu()
    simple = [shapes.by_slot(market, worth.argsort(descending=True)[:MAX_MATCHED].sort().values)]
    if with_preference and slots > 1:
        simple.append(shapes.even_lots(market, min(slots, MAX_MATCHED)))
    yield from simple
    if with_preference:
        if slots == 1:
            yield shapes.top_bidders(market)
        yield from _with_common_shares(simple)


def _with_common_shares(simple: list[Shape]) -> Iterator[Shape]:
    """Each with half of the supply split among everybody, and the last also with most of it."""
    for shape, part in [*((shape, 0.5) for shape in simple), (simple[-1], 0.85)]:
        yield dataclasses.replace(
            shape,
            name=f"an even share for everybody, and {shape.name}",
            lots=shape.lots * (1 - part),
            common=torch.full((shape.lots.shape[2],), part),
        )
