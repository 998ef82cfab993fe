"""Measures an exported bundle on fresh auctions, through the same code that serves it."""

import os
import secrets
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch

from pn_common.money import MICROS_PER_UNIT
from pn_core.arrays import NO_BID, Floats
from pn_core.bundles.manifest import Estimate
from pn_core.formats.slots.bundle import SlotsBundle
from pn_core.formats.slots.manifest import RegretAudit, SlotsAudit
from pn_core.formats.slots.outcome import infer
from pn_core.formats.slots.regret import regret_in_range, thorough_regret, under_floor
from pn_core.records import PASS_MARK
from pn_trainer.evaluation.baselines import baseline_revenues, tuned_reserves
from pn_trainer.simulation.verdicts import Rules
from pn_trainer.specs.slots import SlotsSpec
from pn_trainer.traffic.logged_market import open_market
from pn_trainer.traffic.market import Auctions, Market

AUCTIONS = 200_000
_CELLS_PER_CALL = 2**13
_CELLS_PER_DRAW = 2**21

Figures = dict[str, Floats]
"""Measurements by name, each [auctions]."""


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
    return audit_bundle(
        bundle, market, auctions=auctions, searched=searched, in_range=True, advance=advance
    ).audit


def audit_bundle(
    bundle: SlotsBundle,
    market: Market,
    *,
    auctions: int,
    searched: int,
    in_range: bool,
    advance: Callable[[float], None],
) -> Audited:
    """Revenue and PCA on `auctions` held-out auctions, and regret on `searched` of them.

    `in_range` adds the regret within the trained range, which can take as long again.
    """
    spec = SlotsSpec.model_validate(bundle.manifest.spec)
    rules = Rules(spec.preference, spec.auction) if spec.preference.rule else None
    reserves = tuned_reserves(market)
    served: list[Figures] = []
    simple: list[Figures] = []
    for drawn in market.held_out(auctions, _CELLS_PER_DRAW // market.cells):
        bids, floors = _in_micros(drawn, market)
        served += _in_parts(
            lambda *part: _serve(bundle, rules, *part), bids, floors, _CELLS_PER_CALL
        )
        earned = baseline_revenues(market, drawn, reserves)
        simple.append(
            {name: each.cpu().numpy() * market.scale_micros for name, each in earned.items()}
        )
        advance(0.3 * len(bids) / auctions)

    def search(bids: Floats, floors: Floats) -> Figures:
        figures = _search(bundle, bids, floors, in_range)
        advance(0.7 * len(bids) / searched)
        return figures

    sample = _in_micros(next(market.held_out(searched, searched)), market)
    lies, figures = _joined(_in_parts(search, *sample, 512)), _joined(served)
    regrets = lies["regret"] / MICROS_PER_UNIT
    resamples = np.random.default_rng(0).choice(regrets, (200, len(regrets)))
    p99_error = float(np.quantile(resamples, 0.99, axis=1).std())
    audit = SlotsAudit(
        auctions=len(figures["revenue"]),
        revenue=_money(figures["revenue"]),
        share_sold=_mean(figures["sold"]),
        scorer_pca=_mean(figures["scorer_pca"]) if "scorer_pca" in figures else None,
        rule_pca=_mean(figures["rule_pca"]) if "rule_pca" in figures else None,
        regret=RegretAudit(
            auctions=len(regrets),
            mean=_mean(regrets),
            p99=Estimate(value=float(np.quantile(regrets, 0.99)), error=p99_error),
            worst=float(regrets.max()),
            under_floor=_money(lies["under_floor"]),
            in_range=_money(lies["in_range"]) if in_range else None,
            best_response_revenue=_money(lies["best_response"]),
            truthful_revenue=_money(lies["truthful"]),
        ),
        baselines={name: _money(each) for name, each in _joined(simple).items()},
    )
    return Audited(audit, regrets)


def _in_micros(auctions: Auctions, market: Market) -> tuple[Floats, Floats]:
    values, floors = (
        np.rint(each.cpu().double().numpy() * market.scale_micros) for each in auctions
    )
    return np.maximum(values, NO_BID), floors


def _in_parts(
    measure: Callable[[Floats, Floats], Figures], bids: Floats, floors: Floats, cells: int
) -> list[Figures]:
    """Measure runs of auctions on several cores; ONNX Runtime releases the GIL."""
    parts = min(len(bids), max(2, bids.size // cells))
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as threads:
        return list(
            threads.map(measure, np.array_split(bids, parts), np.array_split(floors, parts))
        )


def _serve(bundle: SlotsBundle, rules: Rules | None, bids: Floats, floors: Floats) -> Figures:
    outcome = infer(bundle.seated, bids, floors)
    weights = bundle.seated.slot_weights / bundle.seated.slot_weights.sum()
    figures = {"revenue": outcome.payments.sum(1), "sold": outcome.allocation.sum(1) @ weights}
    if (scores := bundle.score(outcome.allocation, outcome.eligible)) is not None:
        figures["scorer_pca"] = (scores >= PASS_MARK).astype(float)
    if rules is not None:
        shares, eligible = torch.tensor(outcome.allocation), torch.tensor(outcome.eligible).double()
        figures["rule_pca"] = rules.approval(shares, eligible).numpy()
    return figures


def _search(bundle: SlotsBundle, values: Floats, floors: Floats, in_range: bool) -> Figures:
    outcome = infer(bundle.seated, values, floors)
    regret = thorough_regret(bundle.seated, values, floors, outcome)
    gains, figures = regret.gains, {}
    if in_range:
        within = regret_in_range(bundle.seated, values, floors, outcome, regret)
        gains, figures = np.maximum(gains, within), {"in_range": within.sum(1)}
    return figures | {
        "regret": gains.sum(1),
        "under_floor": (gains * under_floor(values, outcome)).sum(1),
        "best_response": infer(bundle.seated, regret.bids, floors).payments.sum(1),
        "truthful": outcome.payments.sum(1),
    }


def _joined(parts: list[Figures]) -> Figures:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _mean(sample: Floats) -> Estimate:
    error = sample.std(dtype=float) / max(len(sample) - 1, 1) ** 0.5
    return Estimate(value=float(sample.mean(dtype=float)), error=float(error))


def _money(micros: Floats) -> Estimate:
    return _mean(micros / MICROS_PER_UNIT)
