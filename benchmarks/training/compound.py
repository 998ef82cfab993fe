"""Nine preferences that no single statistic of the scorer expresses, from 1,000 answers each.

    python -m benchmarks.training.compound --jobs 2 [--only truthful] [--seed 1]

Simulated labellers answer during one training run. "In rounds", they answer a server's questions
instead, and the truthful family is retrained on the stored labels after each 250. Revenue is judged
against the best of three mechanisms that are told the rule: one of each family, and one by hand.
"""

import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import click
import numpy as np

from benchmarks.training import runs
from benchmarks.training.hand_made import hand_made_revenue
from benchmarks.training.hidden_rules import COMPOUND_RULES, HELD_OUT_RULES
from benchmarks.training.labelling import Case, learn_in_rounds
from benchmarks.training.peers import both_families, measured

SIZE = (3, 3)
FAMILIES = ("truthful", "regretnet")
RULES = COMPOUND_RULES | HELD_OUT_RULES


def _peers(rule: str) -> runs.Row:
    by_hand = hand_made_revenue(RULES[rule], *SIZE)
    return both_families(runs.spec_of(*SIZE), rule) | {"by hand": by_hand}


def _learn(rule: str, family: str, seed: int) -> runs.Row:
    slack = RULES[rule]
    # A spec can name only the paper's rules, so the labellers' answers are replaced.
    preference = {"rule": "tvf", "labels": 1000}
    spec = runs.spec_of(*SIZE, family=family, seed=seed, preference=preference)
    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch(
            "pn_trainer.simulation.labellers.answers",
            lambda rules, settings, shares, eligible: slack(shares.double(), eligible) >= 0,
        ),
    ):
        bundle = runs.train(Path(folder), spec)
    revenue, pca = measured(bundle, slack, np.random.default_rng(0))
    failures = "; ".join(bundle.manifest.failures)
    regret = bundle.manifest.audit.regret.mean.value
    return {"revenue": revenue, "PCA": pca, "regret": regret, "failed gates": failures}


def _in_rounds(rule: str) -> runs.Row:
    _, *rounds = learn_in_rounds(Case(rule, SIZE))["rounds"]
    revenue, pca = rounds[-1]
    return {"revenue": revenue, "PCA": pca, "PCA by round": [each for _, each in rounds]}


@click.command(help=__doc__)
@runs.jobs_option
@runs.only_option
@click.option("--peers/--no-peers", default=True, help="Whether to train the peers too.")
@click.option("--seed", default=0, help="Of the runs that learn from answers.")
def main(jobs: int, only: str, peers: bool, seed: int) -> None:
    cases = {
        f"{rule}, {family}": partial(_learn, rule, family, seed)
        for family in FAMILIES
        for rule in RULES
    }
    cases |= {f"{rule}, in rounds": partial(_in_rounds, rule) for rule in COMPOUND_RULES}
    rows = runs.measure(f"compound-{seed}", cases, jobs, only)
    if peers:
        rules = {name.split(",")[0] for name in rows}
        known = runs.measure("compound-known", {r: partial(_peers, r) for r in rules}, jobs, "")
        for name, row in rows.items():
            own = known[name.split(",")[0]]
            share = 100 * row["revenue"] / max(own.values())
            row |= own | {"% of the best": round(share, 1), "met": row["PCA"] >= 99 and share >= 95}
    runs.print_rows(rows)


if __name__ == "__main__":
    main()
