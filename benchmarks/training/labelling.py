"""Learning from few, noisy answers, through NextQuestions, SubmitLabels and retrain alone.

    python -m benchmarks.training.labelling --jobs 2 --plot learning.png

Each case starts from a mechanism with no preference. Ten simulated labellers answer in four rounds,
with a retrain after each. Revenue is judged against the best of both families trained with the rule
known.
"""

import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import click
import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from benchmarks.training import runs
from benchmarks.training.hidden_rules import OWN_RULES, RULES, Slack, slack_of
from benchmarks.training.peers import both_families, measured
from pn_client import Client, label_for
from pn_common.errors import InvalidInputError
from pn_trainer.simulation.labellers import flip_chance
from preferencenet.v1.labels_pb2 import Allocation, Question

ROUNDS, LABELLERS = 4, 10


@dataclass(frozen=True)
class Case:
    rule: str
    size: tuple[int, int] = (2, 2)
    verdicts: int = 1000
    comparisons: int = 0
    noisy: bool = False
    careless: bool = False
    """Whether a fifth of the labellers answer at random."""
    random_questions: bool = False

    @property
    def setting(self) -> str:
        return f"{self.size[0]}x{self.size[1]} {self.rule}"

    @property
    def name(self) -> str:
        parts = {
            f"{self.verdicts} verdicts": True,
            f"{self.comparisons} comparisons": self.comparisons,
            "probit noise": self.noisy,
            "a fifth at random": self.careless,
            "random questions": self.random_questions,
        }
        return ", ".join([self.setting, *(part for part, holds in parts.items() if holds)])

    @property
    def spec(self) -> runs.Row:
        seats, slots = self.size
        named = [f"b{seat}" for seat in range(seats)]
        return runs.spec_of(named if self.rule == "sponsor" else seats, slots)


def _cases() -> list[Case]:
    cases = []
    for careless in (False, True):
        cases += [Case(rule, careless=careless) for rule in [*RULES, *OWN_RULES]]
        for rule in RULES:
            cases += [
                Case(rule, verdicts=300, careless=careless),
                Case(rule, verdicts=100, comparisons=900, careless=careless),
                Case(rule, verdicts=5000, noisy=True, careless=careless),
            ]
    cases += [Case(rule, (4, 3)) for rule in [*RULES, *OWN_RULES]]
    return cases + [Case(rule, (4, 3), random_questions=True) for rule in RULES]


def _slacks(slack: Slack, allocations: list[Allocation], size: tuple[int, int]) -> Tensor:
    shares = torch.tensor([each.shares for each in allocations], dtype=torch.float64).view(
        -1, *size
    )
    return slack(shares, torch.ones_like(shares))


def _random_question(rng: np.random.Generator, size: tuple[int, int]) -> Question:
    """Each slot split uniformly at random among the bidders and "unsold"."""
    shares = rng.dirichlet(np.ones(size[0] + 1), size[1]).T[1:]
    allocation = Allocation(bidders=size[0], shares=shares.ravel().tolist())
    return Question(id=rng.bytes(8).hex(), a=allocation)


def _answer(client: Client, case: Case, slack: Slack, rng: np.random.Generator, turn: int) -> None:
    """One labeller's turn, out of ROUNDS * LABELLERS."""
    labeller, turns = f"labeller-{turn % LABELLERS}", ROUNDS * LABELLERS
    for kind, total in [("verdict", case.verdicts), ("comparison", case.comparisons)]:
        if not (count := total * (turn + 1) // turns - total * turn // turns):
            continue
        if case.random_questions:
            questions = [_random_question(rng, case.size) for _ in range(count)]
        else:
            questions = client.next_questions(runs.NAME, labeller, count=count, kind=kind)
        lead = _slacks(slack, [each.a for each in questions], case.size)
        if kind == "comparison":
            lead -= _slacks(slack, [each.b for each in questions], case.size)
            lead += torch.tensor(rng.normal(0, 1e-9, len(lead)))
        yes = (lead >= 0).numpy()
        if case.noisy:
            yes ^= rng.random(len(yes)) < flip_chance(lead).numpy()
        if case.careless and turn % 5 == 0:
            yes = rng.random(len(yes)) < 0.5
        words = ("unfair", "fair") if kind == "verdict" else ("b_fairer", "a_fairer")
        answers = zip(questions, yes.tolist(), strict=True)
        client.submit_labels(
            runs.NAME, [label_for(q, labeller, words[said]) for q, said in answers]
        )


def learn_in_rounds(case: Case) -> runs.Row:
    rng = np.random.default_rng(list(case.name.encode()))
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        bundle = runs.train(folder, case.spec)
        slack = slack_of(case.rule, bundle.auction)
        rounds = [measured(bundle, slack, rng)]
        with runs.served(folder) as client:
            for number in range(ROUNDS):
                for turn in range(number * LABELLERS, (number + 1) * LABELLERS):
                    _answer(client, case, slack, rng, turn)
                try:
                    bundle = runs.retrain(folder)
                except InvalidInputError as refusal:  # Too few labels so far, or all alike.
                    click.echo(f"{case.name}, round {number + 1}: {refusal}", err=True)
                runs.wait_for(client, bundle)
                rounds.append(measured(bundle, slack, rng))
    return {"rounds": rounds, "promoted": not bundle.manifest.failures}


def _plot(
    path: Path, cases: list[Case], results: dict[str, runs.Row], known: dict[str, runs.Row]
) -> None:
    figure = Figure((10, 5), layout="constrained")
    panels = figure.subplots(2, len(RULES), sharex=True, sharey="row")
    for case in cases:
        if case.size == (4, 3) and case.rule in RULES:
            revenue, pca = np.array(results[case.name]["rounds"]).T
            answers = np.linspace(0, case.verdicts, ROUNDS + 1)
            top, bottom = panels[:, list(RULES).index(case.rule)]
            label = "random questions" if case.random_questions else "NextQuestions"
            top.plot(answers, pca, marker="o", label=label)
            bottom.plot(answers, 100 * revenue / max(known[case.setting].values()), marker="o")
            top.set_title(case.setting)
            bottom.set_xlabel("answers")
    panels[0, 0].set_ylabel("PCA by the true rule, %")
    panels[1, 0].set_ylabel("revenue, % of the best")
    panels[0, 0].legend()
    figure.savefig(path, dpi=90)


@click.command(help=__doc__)
@runs.jobs_option
@runs.only_option
@click.option("--plot", type=click.Path(path_type=Path), help="Where to draw the learning curves.")
def main(jobs: int, only: str, plot: Path | None) -> None:
    cases = [case for case in _cases() if only in case.name]
    peers = {case.setting: partial(both_families, case.spec, case.rule) for case in cases}
    known = runs.measure("labelling-known", peers, jobs, "")
    learners = {case.name: partial(learn_in_rounds, case) for case in cases}
    results = runs.measure("labelling", learners, jobs, "")
    rows = {}
    for case in cases:
        revenue, pca = results[case.name]["rounds"][-1]
        share = 100 * revenue / max(known[case.setting].values())
        met = pca >= 99 and share >= 90 and results[case.name]["promoted"]
        rows[case.name] = {
            "PCA": pca,
            "revenue": revenue,
            **known[case.setting],
            "% of the best": round(share, 1),
            "met": met,
        }
    runs.print_rows(rows)
    if plot:
        _plot(plot, cases, results, known)


if __name__ == "__main__":
    main()
