"""What the report shows of a slots auction."""

from typing import Any

import numpy as np

from pn_common.money import MICROS_PER_UNIT
from pn_core.bundles.promotion import sample_of
from pn_core.formats.slots.bundle import SlotsBundle
from pn_core.formats.slots.outcome import infer
from pn_core.records import Bid, RegretCheck, Request, Result
from pn_trainer.evaluation.gates import regret_budget
from pn_trainer.pipeline.record import RECORD, Record
from pn_trainer.report.charts import HeatMap, Plot, axis, heat_map
from pn_trainer.report.numbers import amount, percent
from pn_trainer.specs.slots import SlotsSpec

_GRID = 24
_OTHER_BIDS = 0.4
"""How far up their range the bids that a heat map does not vary are."""


def slots_facts(bundle: SlotsBundle) -> dict[str, Any]:
    record, audit = Record.model_validate_json(bundle.files[RECORD]), bundle.manifest.audit
    assert audit is not None
    sampled = [each for each in bundle.run(sample_of(bundle)) if isinstance(each, Result)]
    unsold = [not any(any(one.allocation.values()) for one in each.bidders) for each in sampled]
    request, result = worked_auction(bundle)
    spec = SlotsSpec.model_validate(bundle.manifest.spec)
    return {
        "auction": bundle.auction,
        "description": record.description,
        "regret_budget": regret_budget(spec.training, audit),
        "regret_ranges": _regret_ranges(record.regrets),
        "sells_nothing": np.mean(unsold) if unsold else None,
        "request": request,
        "result": result,
        "heat_maps": _heat_maps(bundle),
        "other_bids": _OTHER_BIDS,
        "calibration": _calibration(record) if record.calibration else None,
    }


def worked_auction(bundle: SlotsBundle) -> tuple[Request, Result]:
    """A small auction with round bids: of a few tried, the first that sells the most."""
    auction, trained = bundle.auction, bundle.manifest.conditions
    ids = auction.bidder_ids or [*"ABCD"[: auction.seats]]
    rng, requests = np.random.default_rng(0), []
    for _ in range(20):
        bids = []
        for id_, low, high in zip(ids, trained.low_micros, trained.high_micros, strict=False):
            step = 10 ** max(len(str(high - low)) - 3, 0)
            prices = rng.integers(low, high, len(auction.slots), endpoint=True) // step * step
            bids.append(Bid(id_, dict(zip(auction.slots, prices.tolist(), strict=True))))
        requests.append(Request(bundle.name, bids, 0, regret_check=RegretCheck.NONE, dry_run=True))
    tried = [(request, bundle.run_one(request)) for request in requests]
    return max(tried, key=lambda each: len(each[1].awards))


def _regret_ranges(regrets: list[float]) -> dict[str, float]:
    """The share of the searched auctions in each range of regret. Empty if none has any."""
    found = np.array(regrets)
    if not found.any():
        return {}
    counts, edges = np.histogram(found[found > 0], 4, (0, found.max()))
    ranges = zip(edges[:-1], edges[1:], counts, strict=True)
    return {"none": np.mean(found == 0)} | {
        f"{amount(low, 2)} to {amount(high, 2)}": count / len(found) for low, high, count in ranges
    }


def _heat_maps(bundle: SlotsBundle) -> list[HeatMap]:
    """The first bidder's shares and payment as two bids vary, with the others held fixed."""
    auction, trained = bundle.auction, bundle.manifest.conditions
    slots = auction.slots
    low, high = np.array(trained.low_micros), np.array(trained.high_micros)
    seat, slot = (0, 1) if len(slots) > 1 else (auction.seats - 1, 0)
    steps = (np.arange(_GRID) + 0.5) / _GRID
    across, up = np.meshgrid(*(low[each] + steps * (high - low)[each] for each in (0, seat)))
    bids = np.tile((low + _OTHER_BIDS * (high - low))[:, None], (_GRID**2, 1, len(slots)))
    bids[:, seat, slot] = up.ravel()
    bids[:, 0, 0] = across.ravel()
    outcome = infer(bundle.seated, bids, np.zeros((_GRID**2, len(slots))))

    up_title = f"its bid on {slots[1]}" if len(slots) > 1 else "the last bidder's bid"
    x, y = (
        axis(title, low[each] / MICROS_PER_UNIT, high[each] / MICROS_PER_UNIT, rounded=False)
        for title, each in ((f"its bid on {slots[0]}", 0), (up_title, seat))
    )
    shares = outcome.allocation[:, 0].T.reshape(-1, _GRID, _GRID)
    paid = outcome.payments[:, 0].reshape(_GRID, _GRID) / MICROS_PER_UNIT
    most = float(paid.max())
    payment = f"Its payment, from 0 to {amount(most)} {auction.currency}"
    return [
        *(
            heat_map(f"Its share of {name}, from 0 to 100%", x, y, own, 1)
            for name, own in zip(slots[:2], shares, strict=False)
        ),
        heat_map(payment, x, y, paid, most),
    ]


def _calibration(record: Record) -> Plot:
    x = axis("votes that the scorer expected", 0, 1, percent)
    y = axis("votes that were given", 0, 1, percent)
    return Plot(x, y, {"ours": [(each.predicted, each.observed) for each in record.calibration]})
