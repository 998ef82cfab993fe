"""The audit of a bundle's delivery goals, as rows of text."""

from pn_core.delivery.plan import GoalState
from pn_core.formats.ranked.manifest import RankedManifest


def delivery_figures(manifest: RankedManifest) -> dict[str, str]:
    audit = manifest.audit.delivery if manifest.audit else None
    if audit is None:
        return {}
    rows = {
        "delivery, in a simulated window": f"{audit.auctions:,} auctions",
        "  with all goals": _change(audit.revenue_cost, audit.welfare_cost),
    }
    for goal in audit.goals:
        state = goal.state.replace("_", " ")
        rows[f"goal {goal.name}"] = f"{state}: {goal.summary}"
        rows[f"  {goal.name} asks that"] = goal.target
        if goal.state is not GoalState.TOO_EARLY:
            vcg = "" if goal.vcg_standing is None else f", and {goal.vcg_standing:.1%} under VCG"
            rows[f"  {goal.name} stands at"] = (
                f"{goal.standing:.1%}, against {goal.unsteered_standing:.1%} without steering{vcg}"
            )
        if len(audit.goals) > 1:
            rows[f"  {goal.name} alone"] = _change(goal.revenue_cost, goal.welfare_cost)
    return rows


def _change(revenue_cost: float, welfare_cost: float) -> str:
    return f"revenue {0 - revenue_cost:+.1%}, welfare {0 - welfare_cost:+.1%}"
