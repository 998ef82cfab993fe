"""The gates: what an audit must show before a bundle may become current."""

from pn_core.formats.slots.manifest import SlotsAudit
from pn_trainer.specs.slots import SlotsTraining

DEFAULT_REGRET_SHARE = 0.0035
"""The regret budget, as a share of revenue, where the spec gives none."""


def regret_budget(gates: SlotsTraining, audit: SlotsAudit) -> float:
    return float(gates.regret_budget or DEFAULT_REGRET_SHARE * audit.revenue.value)


def failed_gates(gates: SlotsTraining, audit: SlotsAudit) -> list[str]:
    """Each failure with its cause and remedy. A simulated rule's own PCA is never a gate."""
    failures = []
    regret, budget = audit.regret, regret_budget(gates, audit)
    if regret.mean.value > budget:
        remedy = (
            "most of it is bidders under a floor who gain by bidding that floor; raise the "
            'budget or try family = "regretnet"'
            if regret.under_floor.value > regret.mean.value / 2
            else "raise the budget or training.effort"
        )
        failures.append(
            f"regret {regret.mean.value:.3g} is over regret_budget {budget:.3g} ({remedy})"
        )
    if audit.scorer_pca is not None and audit.scorer_pca.value < gates.min_pca:
        failures.append(
            f"PCA by the scorer {audit.scorer_pca.value:.2%} is under min_pca {gates.min_pca:.2%} "
            "(collect more labels or raise training.effort)"
        )
    if audit.share_sold.value < gates.min_sold:
        cause = (
            "the preference leaves next to nothing that can be sold"
            if audit.scorer_pca
            else "too few bids clear the floors and reserves"
        )
        failures.append(
            f"the share sold {audit.share_sold.value:.1%} is under min_sold {gates.min_sold:.1%} "
            f"({cause})"
        )
    return failures
