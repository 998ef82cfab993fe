"""What the report shows of a ranked auction."""

import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from pn_core.bundles.promotion import sample_of
from pn_core.delivery.plan import GoalAudit, GoalState
from pn_core.formats.ranked.bundle import RankedBundle
from pn_core.formats.ranked.manifest import POOL
from pn_core.records import BIDDER, Award, BidderResult, Request, Result
from pn_trainer.evaluation.delivery_audit import FEWEST_ON_TRACK
from pn_trainer.report.charts import Plot, axis

_MOST_CURVES = 60
_WORKED_BIDDERS = "ABCDEF"
_POOLED = "any other"
_BID_QUANTILES = (0.25, 0.5, 0.75, 0.9, 0.99)


class Curve(NamedTuple):
    """How bids count for one combination of attributes and context. Money is in micros."""

    values: list[str]
    reserve: float
    virtual_values: list[float]


class WorkedCandidate(NamedTuple):
    """One candidate of the worked auction. Money is in micros."""

    attributes: list[str]
    bid: int
    quality: float
    floor: int
    virtual_value: float
    score: float
    result: BidderResult
    award: Award | None


def ranked_facts(bundle: RankedBundle) -> dict[str, Any]:
    audit, sample = bundle.manifest.audit, sample_of(bundle)
    assert audit is not None
    all_bids = [bid for each in sample if each.candidates for bid in each.candidates.bid_micros]
    bids = sorted({float(f"{each:.1e}") for each in np.quantile(all_bids or [0], _BID_QUANTILES)})
    curves, combinations = _curves(bundle, bids)
    request, result = worked_auction(bundle)
    goals = audit.delivery.goals if audit.delivery else ()
    return {
        "auction": bundle.auction,
        "exponent": _quality_exponent(bundle),
        "curve_bids": bids,
        "curves": curves,
        "combinations": combinations,
        "pooled": any(_POOLED in curve.values for curve in curves),
        "request": request,
        "result": result,
        "entries": _entries(bundle, request, result),
        "fewest_on_track": FEWEST_ON_TRACK,
        "goal_standings": {goal.name: found for goal in goals if (found := _standings(goal))},
        "goal_plots": {goal.name: _delivery_plot(goal) for goal in goals if goal.bidders},
    }


def worked_auction(bundle: RankedBundle) -> tuple[Request, Result]:
    """The first few candidates of the sampled auction in which they fill the most positions."""
    requests, count = [], len(_WORKED_BIDDERS)
    for request in sample_of(bundle)[:50]:
        whole = request.candidates
        assert whole is not None
        columns = {
            name: getattr(whole, name)[:count]
            for name in ("bidder_ids", "bid_micros", "qualities", "floor_micros")
        }
        attributes = {key: each[:count] for key, each in whole.attributes.items()}
        if BIDDER not in bundle.auction.attributes:  # The sample has only numbers for them.
            columns["bidder_ids"] = [*_WORKED_BIDDERS[: len(columns["bidder_ids"])]]
        few = replace(whole, attributes=attributes, **columns)
        requests.append(replace(request, candidates=few, explain=True))
    tried = [(request, bundle.run_one(request)) for request in requests]
    return max(tried, key=lambda each: (len(each[1].awards), len(each[1].bidders)))


def _entries(bundle: RankedBundle, request: Request, result: Result) -> list[WorkedCandidate]:
    field, given = bundle.screener.screen([request]).field, request.candidates
    assert given is not None
    scores, virtual_values = (
        bundle.scoring.scores(field.bids.astype(np.float64), qualities, field.codes)
        for qualities in (field.qualities, np.ones_like(field.qualities))
    )
    awards = {award.bidder_id: award for award in result.awards}
    entries = [
        WorkedCandidate(
            [values[row] for values in given.attributes.values()],
            given.bid_micros[row],
            field.qualities[row],
            int(field.floors[row]),
            virtual_values[row],
            scores[row],
            bidder,
            awards.get(bidder.bidder_id),
        )
        for row, bidder in enumerate(result.bidders)
    ]
    return sorted(entries, key=lambda each: (each.award is None, -each.score))


def _curves(bundle: RankedBundle, bids: list[float]) -> tuple[list[Curve], int]:
    """The first combinations' curves, and how many combinations there are."""
    choices = []
    for vocabulary in bundle.manifest.vocabularies.values():
        names = {code: value for value, code in vocabulary.codes.items() if code != POOL}
        if not names or POOL in vocabulary.codes.values():
            names[POOL] = _POOLED if names else "any"
        choices.append(names.items())
    curves, ones = [], np.ones(len(bids))
    for combination in itertools.islice(itertools.product(*choices), _MOST_CURVES):
        codes = np.array([[code] * len(bids) for code, _ in combination] or [[POOL] * len(bids)])
        reserve = max(bundle.scoring.least_bids(0 * ones, ones, codes)[0], 0)
        values = bundle.scoring.scores(np.array(bids), ones, codes).tolist()
        curves.append(Curve([name for _, name in combination], reserve, values))
    return curves, math.prod(map(len, choices))


def _quality_exponent(bundle: RankedBundle) -> float:
    codes = np.full((len(bundle.auction.keys) or 1, 2), POOL)
    low, high = bundle.scoring.scores(np.full(2, 1e18), np.array([1.0, 2.0]), codes)
    return round(math.log2(high / low), 2)


def _standings(goal: GoalAudit) -> dict[str, float]:
    """Empty for a table that is judged as a whole, which can only be met or missed."""
    if goal.state is GoalState.TOO_EARLY or not (goal.kind == "share" or goal.bidders):
        return {}
    standings = {
        "this version": goal.standing,
        "this version without its goals": goal.unsteered_standing,
    }
    return standings if goal.vcg_standing is None else standings | {"VCG": goal.vcg_standing}


def _delivery_plot(goal: GoalAudit) -> Plot:
    unsteered = [(each.unsteered_exposure, each.unsteered_gap) for each in goal.bidders]
    steered = [(each.exposure, each.gap) for each in goal.bidders]
    exposure, gap = np.max(unsteered + steered, axis=0)
    x = axis("the ad's exposure in the window", 0, exposure)
    title, highest = "its gap from the audience's mix, in points", max(gap, goal.tolerance or 0)
    y = axis(title, 0, highest, lambda tick: f"{100 * tick:.3g}")
    return Plot(x, y, {"others": unsteered, "ours": steered})
