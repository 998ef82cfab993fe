"""Learned goals through gRPC: from people's votes, and from simulated answers by a hidden rule."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.delivery.goals import MARKETS, figures, optimum, served, serving, train_on
from benchmarks.delivery.sellers import multiplying, play
from benchmarks.delivery.traffic import Week
from benchmarks.training.runs import NAME, Row, trainer
from pn_client import Client, label_for
from tests.support.delivery import SMALL
from tests.support.job_board import Market

PEOPLE = {"name": "people", "kind": "learned"}
_ANSWERS, _LABELLERS = 600, 20
_SLIPS = 0.05
"""The share of the simulated answers that are wrong."""


def from_votes(title: str, auctions: int, votes: Path) -> Row:
    week = Week(Market(*MARKETS[title]), auctions)
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        train_on(home, week, PEOPLE)
        with serving(home) as server:
            client = Path(sys.executable).with_name("pn-client")
            command = [client, "import", NAME, votes, "--server", server.address]
            subprocess.run(command, check=True, capture_output=True)
        bundle = trainer(home, "retrain", NAME, "--promote")
        assert not bundle.manifest.failures, bundle.manifest.failures
        steered, free = served(home, week), play(week, multiplying(bundle, week, 1))
    of_best = steered.paid.sum() / optimum(week)
    return figures(steered, free) | {
        "of the optimum": of_best,
        "within 9": steered.within(9),
        "met": bool(steered.within(9) >= 0.99 and of_best >= 0.97),
    }


def from_hidden_rule(title: str, auctions: int) -> Row:
    """Labellers call a table fair if small sellers have 7 points more than their own share."""
    week, rng = Week(Market(*MARKETS[title]), auctions), np.random.default_rng(0)
    small, audience = week.market.size == 1, np.array([week.market.women, 1 - week.market.women])
    with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
        home, stated_home = Path(first), Path(second)
        free = play(week, multiplying(train_on(home, week, PEOPLE | {"per": "size"}), week, 1))
        least = round(free.share_of(small) + 0.07, 4)
        with serving(home) as server, Client(server.address) as client:
            for labeller in (f"simulated-{number}" for number in range(_LABELLERS)):
                labels = []
                for question in client.next_questions(NAME, labeller, count=_ANSWERS // _LABELLERS):
                    table = np.reshape(question.a.shares, (question.a.bidders, -1))
                    fair = table[list(question.a.bidder_ids).index("small")] @ audience >= least
                    said = "fair" if fair != (rng.random() < _SLIPS) else "unfair"
                    labels.append(label_for(question, labeller, said))
                client.submit_labels(NAME, labels)
        bundle = trainer(home, "retrain", NAME, "--promote")
        assert not bundle.manifest.failures, bundle.manifest.failures
        train_on(stated_home, week, SMALL | {"at_least": least})
        learned, stated = served(home, week), served(stated_home, week)
    share, of_stated = learned.share_of(small), learned.paid.sum() / stated.paid.sum()
    return {
        "small sellers": f"{share:.2%} for {least:.2%}",
        "of unsteered revenue": learned.paid.sum() / free.paid.sum(),
        "of the stated goal's revenue": of_stated,
        "met": bool(share >= least and of_stated >= 0.98),
    }


def cases(auctions: int, votes: Path | None) -> dict[str, Callable[[], Row]]:
    kinds = {"hidden rule on seller size": from_hidden_rule}
    if votes:
        kinds["people's votes"] = partial(from_votes, votes=votes)
    return {
        f"{name}, {title}": partial(case, title, auctions)
        for name, case in kinds.items()
        for title in MARKETS
    }
