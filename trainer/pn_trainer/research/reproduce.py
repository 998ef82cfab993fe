"""Running the paper's experiments, and writing our figures beside the published ones."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby, product

from pn_trainer.commands.research import METHODS, TABLES
from pn_trainer.research.published import Experiment, experiments
from pn_trainer.research.tables import Row, markdown, measured, write_csv
from pn_trainer.research.trials import Lab, TrialResult
from pn_trainer.specs.slots import SlotsSpec

_OURS = ("truthful", "regretnet")
_MIN_PCA = 99.0
_MIXTURE_REVENUE = 0.9
"""The part of the revenue with all three rules known that a mixture must keep."""
_SHOWN = (
    *("row", "method", "shortened_to", "revenue", "revenue_target", "paper_revenue"),
    *("regret", "regret_in_range", "regret_target", "paper_regret"),
    *("pca", "paper_pca", "seconds", "paper_minutes", "targets"),
)


def reproduce(
    lab: Lab, chosen: Sequence[Experiment], methods: Sequence[str], effort: float
) -> tuple[str, list[str]]:
    """Run what has no result, and write results.md and results.csv from all that have one.

    Give the Markdown of the chosen rows, and any trials' errors.
    """
    trials = {}
    for experiment, method in product(chosen, methods):
        trials[f"{TABLES[experiment.table][0]}, {experiment.row}, {method}"] = experiment.spec(
            method, effort
        )
        if experiment.is_mixture and method in _OURS:
            reference = experiment.reference(method, effort)
            trials[f"{reference.name}, {method}"] = reference
    _, errors = lab.run(trials)
    saved = {_identity(result.spec): result for result in lab.results().values()}
    if rows := list(_rows(experiments(), saved)):
        write_csv(lab.output / "results.csv", rows)
        (lab.output / "results.md").write_text(_page(rows), encoding="utf-8")
    return _page(list(_rows(chosen, saved))), errors


def _identity(spec: SlotsSpec) -> str:
    return spec.model_dump_json()


def _rows(chosen: Sequence[Experiment], saved: Mapping[str, TrialResult]) -> Iterator[Row]:
    efforts = sorted({result.spec.training.effort for result in saved.values()}, reverse=True)
    for experiment, method, effort in product(chosen, METHODS, efforts):
        result = saved.get(_identity(experiment.spec(method, effort)))
        if result is None:
            continue
        row: Row = {"table": experiment.table, "row": experiment.row, "method": method}
        row["shortened_to"] = effort if effort != 1 else None
        row |= measured(result)
        prefix = "explicit_" if method == "paper-explicit" else ""
        for figure in ("revenue", "regret", "pca", "minutes"):
            row[f"paper_{figure}"] = getattr(experiment, prefix + figure)
        if method in _OURS:
            reference = saved.get(_identity(experiment.reference(method, effort)))
            row |= _judged(experiment, result, reference)
        yield row


def _judged(experiment: Experiment, result: TrialResult, reference: TrialResult | None) -> Row:
    """The targets of one of our families, and whether it meets them."""
    audit, pca = result.audit, _MIN_PCA
    revenue, regret = experiment.truthful_revenue_min, None
    if result.spec.family == "regretnet":
        revenue, regret = experiment.regretnet_revenue_min, experiment.regretnet_regret_max
    if experiment.is_mixture and reference and experiment.pca:
        revenue, pca = _MIXTURE_REVENUE * reference.audit.revenue.value, min(pca, experiment.pca)
    if revenue is None:
        return {}
    assert audit.rule_pca is not None
    short = {
        "revenue": audit.revenue.value < revenue,
        "regret": regret is not None and audit.regret.mean.value > regret,
        "PCA": 100 * audit.rule_pca.value < pca,
        "gates": bool(result.failures),
    }
    missed = ", ".join(name for name, misses in short.items() if misses)
    return {
        "revenue_target": revenue,
        "regret_target": None if regret is None else float(regret),
        "pca_target": pca,
        "targets": f"SHORT: {missed}" if missed else "met",
    }


def _page(rows: Sequence[Row]) -> str:
    return "\n".join(
        f"## {': '.join(TABLES[str(table)])}\n\n{markdown(list(group), _SHOWN)}\n"
        for table, group in groupby(rows, lambda row: row["table"])
    )
