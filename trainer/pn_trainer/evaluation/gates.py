"""The gates: what an audit must show before a bundle may become current."""

import math
from collections.abc import Iterator
from typing import Any

from pn_core.bundles.manifest import Audit
from pn_core.formats.slots.manifest import SlotsAudit
from pn_trainer.evaluation.baselines import baseline_names
from pn_trainer.specs.slots import SlotsSpec, SlotsTraining

DEFAULT_REGRET_SHARE = 0.0035
"""The regret budget, as a share of revenue, where the spec gives none."""


def regret_budget(gates: SlotsTraining, audit: SlotsAudit) -> float:
    return float(gates.regret_budget or DEFAULT_REGRET_SHARE * audit.revenue.value)


def failed_gates(spec: SlotsSpec, audit: SlotsAudit) -> list[str]:
    """Each failure with its cause and remedy. A simulated rule's own PCA is never a gate."""
    failures = [*not_numbers(audit), *_missed(spec.training, audit)]
    if audit.scorer_pca is None:
        failures += below_baseline(audit, baseline_names(spec.auction).plain)
    if audit.crowded is not None:
        where = f"with more than {spec.auction.seats} bidders"
        failures += [f"{where}, {each}" for each in _missed(spec.training, audit.crowded)]
    return failures


def not_numbers(audit: Audit) -> list[str]:
    """A figure that is NaN would pass every other gate, since no comparison with it holds."""

    def places(figure: Any, path: str) -> Iterator[str]:
        if isinstance(figure, dict):
            for name, part in figure.items():
                yield from places(part, path if name in ("value", "error") else f"{path}.{name}")
        elif isinstance(figure, float) and not math.isfinite(figure):
            yield path[1:]

    names = ", ".join(dict.fromkeys(places(audit.model_dump(), "")))
    cause = "training diverged; try another seed"
    return [f"the audit's {names} is not a number ({cause})"] if names else []


def below_baseline(audit: Audit, name: str) -> list[str]:
    """Fails revenue that is under a baseline's by over three standard errors and over 1%."""
    gain, baseline = audit.gains[name], audit.baselines[name].value
    if -gain.value > max(3 * gain.error, 0.01 * baseline):
        return [
            f"it has no preference, yet earns {-gain.value / baseline:.1%} less than plain {name} "
            "on the same auctions (check the values for mistakes, or raise training.effort)"
        ]
    return []


def _missed(gates: SlotsTraining, audit: SlotsAudit) -> Iterator[str]:
    regret, budget = audit.regret, regret_budget(gates, audit)
    if regret.mean.value > budget:
        remedy = (
            "most of it is bidders under a floor who gain by bidding that floor; raise the "
            'budget or try family = "regretnet"'
            if regret.under_floor.value > regret.mean.value / 2
            else "raise the budget or training.effort"
        )
        yield f"regret {regret.mean.value:.3g} is over regret_budget {budget:.3g} ({remedy})"
    if audit.scorer_pca is not None and audit.scorer_pca.value < gates.min_pca:
        yield (
            f"PCA by the scorer {audit.scorer_pca.value:.2%} is under min_pca {gates.min_pca:.2%} "
            "(collect more labels or raise training.effort)"
        )
    if audit.share_sold.value < gates.min_sold:
        cause = (
            "the preference leaves next to nothing that can be sold"
            if audit.scorer_pca
            else "too few bids clear the floors and reserves"
        )
        yield (
            f"the share sold {audit.share_sold.value:.1%} is under min_sold {gates.min_sold:.1%} "
            f"({cause})"
        )
