"""Audits and labels as rows of text, for the terminal and for the report."""

from functools import singledispatch

from rich.console import Console
from rich.table import Table
from rich.text import Text

from pn_core.bundles.manifest import Estimate, Manifest
from pn_core.formats.ranked.manifest import RankedManifest
from pn_core.formats.slots.manifest import SlotsManifest
from pn_trainer.evaluation.gates import regret_budget
from pn_trainer.report.delivery_summary import delivery_figures
from pn_trainer.report.numbers import decimals_for
from pn_trainer.specs.slots import SlotsSpec


@singledispatch
def figures(manifest: Manifest) -> dict[str, str]:
    """A bundle's audit, by the name of each figure."""
    raise NotImplementedError


@figures.register
def _(manifest: SlotsManifest) -> dict[str, str]:
    audit = manifest.audit
    if audit is None:
        return {}
    spec = SlotsSpec.model_validate(manifest.spec)
    digits = decimals_for(audit.revenue.value)
    currency, regret = manifest.auction.currency, audit.regret

    def money(estimate: Estimate, extra: int = 0) -> str:
        return f"{estimate.value:,.{digits + extra}f} ± {estimate.error:,.{digits + extra}f}"

    rows = {"auctions": f"{audit.auctions:,}", f"revenue ({currency})": money(audit.revenue)}
    rows |= {f"  {name}": money(revenue) for name, revenue in audit.baselines.items()}
    rows["share sold"] = _percent(audit.share_sold)
    if audit.scorer_pca:
        judge = "the rule's formula" if spec.preference.explicit else "the scorer's own verdict"
        rows[f"fair auctions (PCA), by {judge}"] = _percent(audit.scorer_pca)
    if audit.rule_pca:
        rows["fair auctions (PCA), by the simulated rule"] = _percent(audit.rule_pca)
    if audit.fairness_cost:
        rows["revenue that fairness costs"] = money(audit.fairness_cost)
    if crowded := audit.crowded:
        rows[f"revenue with more than {manifest.auction.seats} bidders"] = money(crowded.revenue)
        rows["  the tuned simple auction's"] = money([*crowded.baselines.values()][-1])
        if crowded.scorer_pca:
            rows["  fair auctions (PCA)"] = _percent(crowded.scorer_pca)
    rows["auctions searched for regret"] = f"{regret.auctions:,}"
    if manifest.seated.strategyproof:
        clean = regret.mean.value == regret.under_floor.value
        rows["regret of bidders over their floors"] = "0, proven" if clean else "NOT 0: a fault"
    rows |= {
        "regret found (a lower bound), mean": money(regret.mean, 1),
        "  p99": money(regret.p99, 1),
        "  worst": f"{regret.worst:,.{digits + 1}f}",
        "  budget for the mean": f"{regret_budget(spec.training, audit):,.{digits + 1}f}",
    }
    if regret.in_range:
        rows["  mean, with bids in the trained range"] = money(regret.in_range, 1)
    if manifest.conditions.max_floor_micros:
        rows["  mean, from bidders under a floor"] = money(regret.under_floor, 1)
    rows["revenue in just the searched auctions"] = money(regret.truthful_revenue)
    rows["  if each makes the best bid found"] = money(regret.best_response_revenue)
    return rows


@figures.register
def _(manifest: RankedManifest) -> dict[str, str]:
    audit = manifest.audit
    if audit is None:
        return {}
    digits = decimals_for(audit.revenue.value)

    def money(estimate: Estimate) -> str:
        return f"{estimate.value:,.{digits}f} ± {estimate.error:,.{digits}f}"

    def against(ours: float, theirs: float) -> str:
        return f"{theirs:,.{digits}f}" + (
            f" (this version: {ours / theirs - 1:+.1%})" if theirs else ""
        )

    revenue = audit.revenue.value
    rows = {"auctions audited": f"{audit.auctions:,}", "ranks by": manifest.method}
    rows[f"revenue ({manifest.auction.currency})"] = money(audit.revenue)
    rows |= {f"  {name}": against(revenue, each.value) for name, each in audit.baselines.items()}
    rows["  GSP"] += "; bidders lower their bids under GSP, so its figure does not last"
    rows["welfare"] = money(audit.welfare)
    rows["  under VCG"] = against(audit.welfare.value, audit.baseline_sales["VCG"].welfare)
    rows["share sold"] = _percent(audit.share_sold)
    for fall, fallen in audit.if_bids_fall.items():
        tuned = audit.baselines_if_bids_fall[fall]["tuned VCG"]
        rows[f"revenue if all bids fall by {fall}%"] = money(fallen)
        rows[f"  tuned VCG, {fall}% lower"] = against(fallen.value, tuned)
    truthful = manifest.auction.pricing == "truthful"
    rows["regret"] = "0, proven" if truthful else f"{money(audit.regret)}, exact"
    return rows | delivery_figures(manifest)


def label_figures(manifest: Manifest) -> dict[str, str]:
    if manifest.preference is None:
        return {"preference": "none learned from labels"}
    use = manifest.preference.labels
    rows = {"pass mark": manifest.preference.pass_mark}
    if use.held_out_accuracy is None:
        return rows
    rows["labels used"] = f"{use.stored:,} stored, {use.simulated:,} simulated"
    rows["  votes"] = f"{use.verdict_votes:,} verdicts, {use.comparison_votes:,} comparisons"
    rows["labels left out"] = f"{sum(use.left_out.values()):,}"
    rows |= {f"  {reason}": f"{count:,}" for reason, count in use.left_out.items()}
    rows["agreement between answers"] = (
        "no question has two" if use.agreement is None else f"{use.agreement:.1%}"
    )
    rows["held-out accuracy"] = f"{use.held_out_accuracy:.1%}"
    return rows


def print_columns(columns: dict[str, dict[str, str]]) -> None:
    """Print figures side by side, under each column's title."""
    table = Table("", box=None, pad_edge=False)
    for title in columns:
        table.add_column(Text(title), overflow="fold")
    names: list[str] = []
    for column in reversed(columns.values()):
        place = 0
        for name in column:
            if name not in names:
                names.insert(place, name)
            place = names.index(name) + 1
    for name in names:
        table.add_row(Text(name), *(Text(column.get(name, "")) for column in columns.values()))
    print_table(table)


def print_table(table: Table) -> None:
    console = Console()
    if not console.is_terminal:
        console.width = 240  # A pipe has no width, and a script wants whole lines.
    console.print(table)


def _percent(estimate: Estimate) -> str:
    return f"{estimate.value:.2%} ± {estimate.error:.2%}"
