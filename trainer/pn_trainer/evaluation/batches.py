"""A market's auctions as the server would hand them to a bundle's designs."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import NamedTuple

import numpy as np

from pn_core.arrays import NO_BID, Floats
from pn_core.formats.slots.bundle import SlotsBundle
from pn_core.formats.slots.design import ServedDesign
from pn_trainer.traffic.market import Auctions, Market

_THREADS = min(8, os.cpu_count() or 1)

Figures = dict[str, Floats]
"""Measurements by name, each [auctions]."""


class Batch(NamedTuple):
    """Auctions that one design serves. Money is in micros."""

    design: ServedDesign
    everybody: Floats
    """[auctions, bidders, slots]"""
    floors: Floats
    rows: int
    """How many of the bidders the design sees. A bundle without an open design drops the rest."""

    @property
    def bids(self) -> Floats:
        return self.everybody[:, : self.rows]


def in_micros(auctions: Auctions, market: Market) -> tuple[Floats, Floats]:
    values, floors = (
        np.rint(each.cpu().double().numpy() * market.scale_micros) for each in auctions
    )
    return np.maximum(values, NO_BID), floors


def batches(
    bundle: SlotsBundle, market: Market, drawn: Iterable[Auctions], cells: int
) -> Iterator[Batch]:
    """Each auction with the design that its number of bidders picks, about `cells` at a time."""
    seats = bundle.auction.seats
    for auctions in drawn:
        bids, floors = in_micros(auctions, market)
        crowded = (bids >= floors[:, None]).any(2).sum(1) > seats
        for design, chosen in [(bundle.seated, ~crowded), (bundle.open or bundle.seated, crowded)]:
            rows = bids.shape[1] if design.is_open else seats
            places, step = np.flatnonzero(chosen), max(1, cells // bids[0].size)
            for start in range(0, len(places), step):
                part = places[start : start + step]
                yield Batch(design, bids[part], floors[part], rows)


def measured[Job](measure: Callable[[Job], Figures], jobs: Iterator[Job]) -> Iterator[Figures]:
    """On several cores, as ONNX Runtime releases the GIL, with few jobs in memory at once."""
    with ThreadPoolExecutor(_THREADS) as threads:
        while some := list(islice(jobs, 16 * _THREADS)):
            yield from threads.map(measure, some)
