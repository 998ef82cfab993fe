"""Specs crossed with seeds and regret budgets, and the trade-offs that they show."""

from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import Decimal
from itertools import product
from pathlib import Path

from matplotlib.figure import Figure

from pn_common.errors import InvalidInputError
from pn_trainer.research.tables import Row, markdown, measured, write_csv
from pn_trainer.research.trials import Lab
from pn_trainer.specs.slots import SlotsSpec

MAX_TRIALS = 10_000
_SHOWN = ("spec", "family", "seed", "budget", "revenue", "regret", "pca", "gates", "version")


def sweep(
    lab: Lab, specs: Sequence[SlotsSpec], seeds: Sequence[int], budgets: Sequence[Decimal]
) -> tuple[str, list[str]]:
    """Write results.csv, results.md and sweep.png. Give the table, and any trials' errors."""
    if (count := len(specs) * (len(seeds) or 1) * (len(budgets) or 1)) > MAX_TRIALS:
        raise InvalidInputError(f"that is {count:,} trials; a sweep has at most {MAX_TRIALS:,}")
    trials, settings = {}, dict[str, Row]()
    for name, spec in _named(specs).items():
        tried: list[Decimal | None] = [*budgets] or [spec.training.regret_budget]
        for seed, budget in product(seeds or [spec.seed], tried):
            title = f"{name}, seed {seed}" + (f", budget {budget}" if budget else "")
            training = spec.training.model_copy(update={"regret_budget": budget})
            trials[title] = spec.model_copy(update={"seed": seed, "training": training})
            settings[title] = {"spec": name, "family": spec.family, "seed": seed}
            settings[title]["budget"] = float(budget) if budget else None
    results, errors = lab.run(trials)
    rows = [settings[title] | measured(result) for title, result in results.items()]
    table = markdown(rows, _SHOWN)
    if rows:
        write_csv(lab.output / "results.csv", rows)
        page = f"{table}\n\n![Revenue against regret and PCA](sweep.png)\n"
        (lab.output / "results.md").write_text(page, encoding="utf-8")
        _plot(rows, lab.output / "sweep.png")
    return table, errors


def _named(specs: Sequence[SlotsSpec]) -> Mapping[str, SlotsSpec]:
    """Variants of one mechanism share its name, so the later ones are numbered."""
    seen, named = Counter[str](), {}
    for spec in specs:
        seen[spec.name] += 1
        named[spec.name if seen[spec.name] == 1 else f"{spec.name} ({seen[spec.name]})"] = spec
    return named


def _plot(rows: Sequence[Row], path: Path) -> None:
    figure = Figure((10, 4), layout="constrained")
    panels = dict(zip(("regret", "pca"), figure.subplots(1, 2, sharey=True), strict=True))
    for number, name in enumerate(dict.fromkeys(row["spec"] for row in rows)):
        for (measure, axes), (gates, marker) in product(
            panels.items(), [("passed", "o"), ("failed", "x")]
        ):
            points = [
                (row[measure], row["revenue"])
                for row in rows
                if (row["spec"], row["gates"]) == (name, gates) and row[measure] is not None
            ]
            if points:
                label = name if gates == "passed" else f"{name}, fails its gates"
                axes.plot(*zip(*points, strict=True), marker, color=f"C{number}", label=label)
    panels["regret"].set(xlabel="regret found in an auction", ylabel="revenue from an auction")
    panels["regret"].legend()
    panels["pca"].set(xlabel="PCA (%)")
    panels["pca"].ticklabel_format(useOffset=False)
    figure.savefig(path, dpi=130)
