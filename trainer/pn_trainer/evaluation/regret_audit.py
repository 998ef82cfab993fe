"""The part of the audit that searches auctions for bidders who would gain by misreporting."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from pn_common.money import MICROS_PER_UNIT
from pn_core.arrays import Floats
from pn_core.bundles.manifest import Estimate
from pn_core.formats.slots.manifest import RegretAudit
from pn_core.formats.slots.outcome import infer
from pn_core.formats.slots.regret import fast_regret, regret_in_range, thorough_regret, under_floor
from pn_trainer.evaluation.batches import Batch, Figures, measured
from pn_trainer.evaluation.means import RunningMeans

CELLS_PER_SEARCH = 512
_LARGEST_THOROUGH = 4096
"""Bids in one auction."""


def audit_regret(
    batches: Iterator[Batch], *, crowd_cells: int, in_range: bool, advance: Callable[[int], None]
) -> tuple[RegretAudit, Floats]:
    """The summary, and each auction's regret in units of the currency.

    The open design is truthful, so its thorough search, which is slow, only checks the code: on
    the first `crowd_cells` bids. After those, bidders under a floor try their likely misreports.
    """

    def planned() -> Iterator[tuple[Batch, bool]]:
        left = crowd_cells
        for batch in batches:
            affordable = left > 0 and batch.bids.size <= _LARGEST_THOROUGH
            yield batch, affordable or not batch.design.is_open
            left -= batch.bids.size * (affordable and batch.design.is_open)

    means, found = RunningMeans(), []
    for figures in measured(partial(_search, in_range), planned()):
        means.add(figures)
        found.append(figures["regret"])
        advance(len(found[-1]))
    regrets, rng = np.concatenate(found), np.random.default_rng(0)
    resampled = [np.quantile(rng.choice(regrets, len(regrets)), 0.99) for _ in range(200)]
    audit = RegretAudit(
        auctions=len(regrets),
        mean=means["regret"],
        p99=Estimate(value=float(np.quantile(regrets, 0.99)), error=float(np.std(resampled))),
        worst=float(regrets.max()),
        under_floor=means["under_floor"],
        in_range=means.get("in_range"),
        best_response_revenue=means["best_response"],
        truthful_revenue=means["truthful"],
    )
    return audit, regrets


def _search(in_range: bool, job: tuple[Batch, bool]) -> Figures:
    batch, thorough = job
    design, values, floors = batch.design, batch.bids, batch.floors
    outcome = infer(design, values, floors)
    regret = (thorough_regret if thorough else fast_regret)(design, values, floors, outcome)
    gains, by_bidder = regret.gains, {}
    if in_range:
        within = regret_in_range(design, values, floors, outcome, regret) if thorough else gains
        gains, by_bidder = np.maximum(gains, within), {"in_range": within}
    by_bidder |= {
        "regret": gains,
        "under_floor": gains * under_floor(values, outcome),
        "best_response": infer(design, regret.bids, floors).payments,
        "truthful": outcome.payments,
    }
    return {name: each.sum(1) / MICROS_PER_UNIT for name, each in by_bidder.items()}
