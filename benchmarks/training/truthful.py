"""The truthful family's revenue, from default settings, on the exported bundle.

python -m benchmarks.training.truthful revenue | simple | sparse
"""

import tempfile
from functools import partial
from pathlib import Path

import click

from benchmarks.training.runs import (
    Row,
    jobs_option,
    measure,
    only_option,
    print_rows,
    spec_of,
    train,
)
from pn_core.formats.slots.manifest import SlotsAudit
from pn_trainer.evaluation.audit import audit_afresh

_SPARSE = {"uniform": [0, 1], "presence": 0.8, "bid_rate": 0.8, "floors": [0, 0.4]}


@click.group(help=__doc__)
def main() -> None:
    pass


def _audited(spec: Row, auctions: int = 200_000) -> tuple[SlotsAudit, bool]:
    """A fresh audit, and whether the bundle passed its gates."""
    with tempfile.TemporaryDirectory() as folder:
        bundle = train(Path(folder), spec)
    return audit_afresh(bundle, auctions, searched=2), not bundle.manifest.failures


def _against(spec: Row, target: float, auctions: int = 200_000) -> Row:
    audit, passed = _audited(spec, auctions)
    row: Row = {
        "revenue": audit.revenue.value,
        "±": round(audit.revenue.error, 4),
        "target": target,
    }
    return row | {"met": passed and row["revenue"] >= target}


@main.command()
@jobs_option
@only_option
@click.option("--auctions", default=200_000, help="More settle a target that is within the error.")
def revenue(jobs: int, only: str, auctions: int) -> None:
    """With no preference, against the best known truthful mechanisms."""
    targets = {
        (1, 2): 0.547,
        (2, 2): 0.873,
        (2, 5): 2.34,
        (3, 10): 5.92,
        (5, 5): 3.42,
        (5, 10): 6.97,
    }
    cases = {
        f"{bidders}x{slots}": partial(_against, spec_of(bidders, slots), target, auctions)
        for (bidders, slots), target in targets.items()
    }
    cases["1x2 unit"] = partial(_against, spec_of(1, 2, "unit"), 2.134, auctions)
    print_rows(measure(f"revenue-{auctions}", cases, jobs, only))


def _beside_simple(spec: Row) -> Row:
    audit, passed = _audited(spec)
    simple = max(baseline.value for baseline in audit.baselines.values())
    gain = 100 * (audit.revenue.value / simple - 1)
    row = {"revenue": audit.revenue.value, "simple auction": simple, "gain %": round(gain, 2)}
    return row | {"met": passed and gain >= -0.5}


@main.command()
@jobs_option
@only_option
def simple(jobs: int, only: str) -> None:
    """With no preference, against the best simple auction with tuned reserves."""
    specs = {
        "48x3": spec_of(48, 3),
        "6x4 unit": spec_of(6, 4, "unit"),
        "3x7 unit, U[0,1]": spec_of(3, 7, "unit", values={"uniform": [0, 1]}),
        "8x3, half empty": spec_of(8, 3, values={"uniform": [0, 1], "presence": 0.5}),
        "3x4, floors": spec_of(3, 4, values={"uniform": [0, 1], "floors": [0, 0.6]}),
        "4x3, lognormal": spec_of(4, 3, values={"lognormal": [1, 1]}),
        "4x2, U[0,5000]": spec_of(4, 2, values={"uniform": [0, 5000]}),
        "3x2, named, unequal": spec_of(
            ["a", "b", "c"], 2, values={"uniform": [[0, 1], [0, 2], [1, 8]]}
        ),
        "5x3 unit, sparse": spec_of(5, 3, "unit", values=_SPARSE),
    }
    cases = {name: partial(_beside_simple, spec) for name, spec in specs.items()}
    print_rows(measure("simple", cases, jobs, only))


def _beside_known(bidders: int, slots: int, rule: str) -> Row:
    (learned, passed), (known, _) = (
        _audited(
            spec_of(bidders, slots, values=_SPARSE, preference={"rule": rule, "explicit": told})
        )
        for told in (False, True)
    )
    assert learned.rule_pca is not None
    ratio, pca = learned.revenue.value / known.revenue.value, learned.rule_pca.value
    return {
        "revenue": learned.revenue.value,
        "rule known": known.revenue.value,
        "PCA": round(100 * pca, 2),
        "passes its gates": passed,
        "met": ratio >= 0.9 and pca >= 0.99,
    }


@main.command()
@jobs_option
@only_option
def sparse(jobs: int, only: str) -> None:
    """With a preference, empty seats, missing bids and floors, against the rule known."""
    cases = {
        f"{bidders}x{slots} {rule}": partial(_beside_known, bidders, slots, rule)
        for bidders, slots in [(2, 2), (4, 3)]
        for rule in ("tvf", "entropy", "quota")
    }
    print_rows(measure("sparse", cases, jobs, only))


if __name__ == "__main__":
    main()
