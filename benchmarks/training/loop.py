"""The whole loop at 2x2 with additive demand, measured through gRPC.

python -m benchmarks.training.loop rule [--family truthful]
python -m benchmarks.training.loop votes fairness_votes.csv [--family truthful]
"""

import subprocess
import tempfile
from pathlib import Path

import click
import numpy as np
import torch

from benchmarks.training import runs
from pn_client import Client, auction_request
from pn_common.money import MICROS_PER_UNIT
from pn_core.formats.slots.bundle import SlotsBundle
from pn_core.labels.training import stored_labels
from pn_trainer.preference.fitting import fit_scorer
from pn_trainer.simulation.rules.tvf import tvf
from pn_trainer.simulation.verdicts import Rule
from tests.support.labelling import PN_CLIENT
from tests.support.server import running_server

SLOTS = ("s1", "s2")
family_option = click.option("--family", default="regretnet")


@click.group(help=__doc__)
def main() -> None:
    pass


def _auctions(client: Client, count: int, check: str) -> tuple[torch.Tensor, float, float]:
    """The allocations, mean revenue and mean regret of the same `count` auctions on each call."""
    values = np.random.default_rng(1).integers(MICROS_PER_UNIT, size=(count, 2, 2)).tolist()
    requests = [
        auction_request(
            runs.NAME,
            {f"b{i}": dict(zip(SLOTS, row, strict=True)) for i, row in enumerate(bids)},
            seed=seed,
            regret_check=check,
        )
        for seed, bids in enumerate(values)
    ]
    step = 8 if check == "thorough" else 256
    batches = (client.batch_run_auctions(requests[at : at + step]) for at in range(0, count, step))
    bidders = [bidder for batch in batches for result in batch for bidder in result.bidders]
    assert len(bidders) == 2 * count
    shares = torch.tensor([[each.allocation[slot] for slot in SLOTS] for each in bidders])
    revenue = sum(each.expected_payment_micros for each in bidders) / MICROS_PER_UNIT / count
    regret = sum(each.regret_micros for each in bidders) / MICROS_PER_UNIT / count
    return shares.view(count, 2, 2).double(), revenue, regret


def _served(client: Client) -> tuple[torch.Tensor, runs.Row]:
    shares, revenue, _ = _auctions(client, 200_000, "none")
    fast, thorough = (_auctions(client, 2000, check)[2] for check in ("fast", "thorough"))
    found = f"{fast / thorough:.0%}" if thorough else "no regret"
    return shares, {"revenue": revenue, "regret": thorough, "found by the fast check": found}


def _spec(family: str, **tables: object) -> runs.Row:
    return runs.spec_of(2, 2, family=family, training={"regret_budget": 0.003}, **tables)


@main.command()
@family_option
def rule(family: str) -> None:
    """Simulated labellers who follow the TVF rule."""
    with tempfile.TemporaryDirectory() as name:
        bundle = runs.train(Path(name), _spec(family, preference={"rule": "tvf"}))
        with runs.served(Path(name)) as client:
            shares, row = _served(client)
    passes = Rule("tvf", bundle.auction).slack(shares, torch.ones_like(shares)) >= 0
    runs.print_rows({family: row | {"PCA": 100 * float(passes.double().mean())}})


def _held_out_accuracy(folder: Path, bundle: SlotsBundle) -> float:
    """The share of votes that the whole scorer predicts, in five folds by pair."""
    labels = stored_labels(runs.labels_url(folder), runs.NAME, bundle.auction).labels
    pairs = np.stack([labels.a, labels.b], 1).reshape(len(labels), 2, -1).round(6).tolist()
    _, pair = np.unique([str(sorted(sides)) for sides in pairs], return_inverse=True)
    fold = np.random.default_rng(0).permutation(pair.max() + 1)[pair] % 5
    right = 0.0
    for number in range(5):
        scorer = fit_scorer(labels[fold != number], bundle.auction, 0.75).scorer
        test = labels[fold == number]
        a, b = (
            scorer.score(torch.tensor(shares).float(), torch.tensor(eligible).float()).numpy()
            for shares, eligible in [(test.a, test.a_eligible), (test.b, test.b_eligible)]
        )
        lean = (np.sign(a - b) + 1) / 2
        right += (lean * test.votes_for + (1 - lean) * test.votes_against).sum()
    return float(right / (labels.votes_for + labels.votes_against).sum())


@main.command()
@click.argument("file", type=click.Path(exists=True, path_type=Path))
@family_option
def votes(file: Path, family: str) -> None:
    """Real votes, imported into a running server, which then serves the retrained mechanism."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        runs.train(folder, _spec(family))
        with running_server(folder / "models", runs.labels_url(folder)) as server:
            command = [PN_CLIENT, "import", runs.NAME, file, "--server", server.address]
            subprocess.run(command, check=True)
            bundle = runs.retrain(folder)
            assert not bundle.manifest.failures, bundle.manifest.failures
            with Client(server.address, timeout_s=300) as client:
                runs.wait_for(client, bundle)
                shares, row = _served(client)
        row["held-out votes %"] = 100 * _held_out_accuracy(folder, bundle)
    counted = shares.amax(2, keepdim=True) > 0.01
    scaled = shares / shares.sum(2, keepdim=True).clamp(min=1e-9) * counted
    row["TVF ≤ 0.7, %"] = 100 * float((tvf(scaled, counted) <= 0.7).double().mean())
    runs.print_rows({family: row})


if __name__ == "__main__":
    main()
