"""Measures an exported bundle on fresh auctions, through the same code that serves it."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch

from pn_common.money import MICROS_PER_UNIT
from pn_core.arrays import Floats
from pn_core.bundles.manifest import Estimate
from pn_core.formats.slots.bundle import SlotsBundle
from pn_core.formats.slots.manifest import SlotsAudit
from pn_core.formats.slots.outcome import infer
from pn_core.records import PASS_MARK
from pn_trainer.evaluation.baselines import baseline_names, simple_auction, tuned_reserves
from pn_trainer.evaluation.batches import Batch, Figures, batches, measured
from pn_trainer.evaluation.means import RunningMeans
from pn_trainer.evaluation.regret_audit import CELLS_PER_SEARCH, audit_regret
from pn_trainer.simulation.verdicts import Rules
from pn_trainer.specs.slots import SlotsSpec
from pn_trainer.traffic.logged_market import open_market
from pn_trainer.traffic.market import Market, Part

AUCTIONS = 200_000
_CELLS_PER_CALL = 2**14
_SIMPLE_AUCTIONS_JUDGED = 20_000


@dataclass(frozen=True)
class AuditPlan:
    """Which auctions to measure, and how many."""

    searched: int
    """For regret."""
    auctions: int = AUCTIONS
    """For revenue and PCA."""
    part: Part = "audit"
    crowd_cells: int = 1000
    """How many bids of crowded auctions get the thorough search."""
    in_range: bool = False
    """Adds the regret within the trained range, which can take as long again."""


class Audited(NamedTuple):
    audit: SlotsAudit
    regrets: Floats
    """Of each auction that was searched, in units of the currency."""


def searched_auctions(bundle: SlotsBundle, *, spot_check: bool) -> int:
    """How many auctions to search for regret. Where none can exist, a few check the code."""
    manifest = bundle.manifest
    if spot_check and manifest.seated.strategyproof and not manifest.conditions.max_floor_micros:
        return max(4, 400 // bundle.auction.cells)
    return 2000 if bundle.auction.cells <= 20 else 500


def audit_afresh(
    bundle: SlotsBundle,
    auctions: int = AUCTIONS,
    searched: int | None = None,
    seed: int | None = None,
    advance: Callable[[float], None] = lambda part: None,
) -> SlotsAudit:
    """A full audit of a stored bundle, on new auctions unless a seed repeats earlier ones."""
    torch.set_num_threads(1)
    torch.manual_seed(secrets.randbits(63) if seed is None else seed)
    market = open_market(SlotsSpec.model_validate(bundle.manifest.spec), torch.device("cpu"))
    searched = searched or searched_auctions(bundle, spot_check=False)
    plan = AuditPlan(searched, auctions, crowd_cells=5 * searched, in_range=True)
    return audit_bundle(bundle, market, plan, advance).audit


def audit_bundle(
    bundle: SlotsBundle, market: Market, plan: AuditPlan, advance: Callable[[float], None]
) -> Audited:
    """The market's own traffic and, for a bundle with an open design, crowds as well."""
    if bundle.open is None or (crowds := market.crowds) is None:
        return audit_traffic(bundle, market, plan, advance)
    audit, regrets = audit_traffic(bundle, market, plan, lambda part: advance(0.8 * part))
    smaller = replace(
        plan,
        auctions=min(plan.auctions, 20_000, max(2000, 2**21 // crowds.cells)),
        searched=min(plan.searched, 2**18 // crowds.cells),
    )
    crowded = audit_traffic(bundle, crowds, smaller, lambda part: advance(0.2 * part)).audit
    return Audited(audit.model_copy(update={"crowded": crowded}), regrets)


def audit_traffic(
    bundle: SlotsBundle, market: Market, plan: AuditPlan, advance: Callable[[float], None]
) -> Audited:
    meter, means = _Meter(bundle, market), RunningMeans()
    served = batches(bundle, market, market.whole(plan.part, plan.auctions), _CELLS_PER_CALL)
    for figures in measured(meter.serve, served):
        means.add(figures)
        advance(0.3 * len(figures["revenue"]) / plan.auctions)
    if bundle.manifest.preference:
        drawn = market.whole(plan.part, min(plan.auctions, _SIMPLE_AUCTIONS_JUDGED))
        for figures in measured(
            meter.judge_simple, batches(bundle, market, drawn, _CELLS_PER_CALL)
        ):
            means.add(figures)
    regret, regrets = audit_regret(
        batches(bundle, market, market.whole(plan.part, plan.searched), CELLS_PER_SEARCH),
        crowd_cells=plan.crowd_cells,
        in_range=plan.in_range,
        advance=lambda count: advance(0.7 * count / plan.searched),
    )
    baselines = {name: means[name] for name in meter.reserves}
    gains = {name: means[f"over {name}"] for name in meter.reserves}
    audit = SlotsAudit(
        auctions=means.count("revenue"),
        revenue=means["revenue"],
        share_sold=means["sold"],
        scorer_pca=means.get("scorer_pca"),
        rule_pca=means.get("rule_pca"),
        regret=regret,
        baselines=baselines,
        gains=gains,
        simple_auction_pca=means.get("simple_pca"),
        fairness_cost=_fairness_cost(gains) if bundle.manifest.preference else None,
    )
    return Audited(audit, regrets)


def _fairness_cost(gains: dict[str, Estimate]) -> Estimate:
    least = min(gains.values(), key=lambda gain: gain.value)
    return Estimate(value=max(-least.value, 0), error=least.error)


class _Meter:
    """What a bundle and the baselines do in each auction. Money is in units of the currency."""

    def __init__(self, bundle: SlotsBundle, market: Market) -> None:
        spec = market.spec
        self._auction, self._names = bundle.auction, baseline_names(bundle.auction)
        self._rules = Rules(spec.preference, spec.auction) if spec.preference.rule else None
        tuned = tuned_reserves(market) * market.scale_micros
        self.reserves = {self._names.plain: 0 * tuned, self._names.tuned: tuned}

    def serve(self, batch: Batch) -> Figures:
        outcome, weights = infer(batch.design, batch.bids, batch.floors), batch.design.slot_weights
        revenue = outcome.payments.sum(1) / MICROS_PER_UNIT
        figures = {"revenue": revenue, "sold": outcome.allocation.sum(1) @ weights / weights.sum()}
        for name, reserves in self.reserves.items():
            sale = simple_auction(self._auction, batch.everybody, batch.floors, reserves)
            figures[name] = sale.prices @ weights / MICROS_PER_UNIT
            figures[f"over {name}"] = revenue - figures[name]
        if (scores := batch.design.score(outcome.allocation, outcome.eligible)) is not None:
            figures["scorer_pca"] = _passes(scores)
        if self._rules is not None:
            tables = (
                torch.tensor(each).double() for each in (outcome.allocation, outcome.eligible)
            )
            figures["rule_pca"] = self._rules.approval(*tables).numpy()
        return figures

    def judge_simple(self, batch: Batch) -> Figures:
        bids, floors = batch.bids, batch.floors
        sale = simple_auction(self._auction, bids, floors, self.reserves[self._names.tuned])
        scores = batch.design.score(sale.allocation(batch.rows), bids >= floors[:, None])
        return {} if scores is None else {"simple_pca": _passes(scores)}


def _passes(scores: Floats) -> Floats:
    """1 or 0. A score that is NaN stays so, for the gates to see."""
    return np.asarray(np.heaviside(scores - PASS_MARK, 1))
