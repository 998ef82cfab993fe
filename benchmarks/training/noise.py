"""Fits the probit model of label noise to real "is this fair?" votes.

    python -m benchmarks.training.noise fairness_noise.csv

The file has the columns tvf, votes_fair and votes_unfair. An allocation is taken to be fair under
the threshold, and a vote against that is a flip.
"""

import csv
from pathlib import Path

import click
import torch

from benchmarks.training.runs import print_rows
from pn_trainer.simulation.labellers import flip_chance


@click.command(help=__doc__)
@click.argument("file", type=click.Path(exists=True, path_type=Path))
def main(file: Path) -> None:
    rows = list(csv.DictReader(file.read_text().splitlines()))
    tvf, fair, unfair = (
        torch.tensor([float(row[column]) for row in rows])
        for column in ("tvf", "votes_fair", "votes_unfair")
    )
    votes = fair + unfair

    def fit(threshold: float, deviation: float, least: float) -> dict[str, float]:
        flips = flip_chance((tvf - threshold) / deviation, least=least)
        chance = (1 - flips).where(tvf < threshold, flips)
        error = (votes * (fair / votes - chance) ** 2).sum()
        variance = (votes * (fair / votes - fair.sum() / votes.sum()) ** 2).sum()
        likelihood = (fair * chance.log() + unfair * (1 - chance).log()).sum() / votes.sum()
        given = {"threshold": threshold, "deviation": deviation, "least flip rate": least}
        return given | {
            "log likelihood a vote": float(likelihood),
            "R²": float(1 - error / variance),
        }

    grid = torch.cartesian_prod(
        torch.arange(50, 91) / 100, torch.arange(10, 51) / 50, torch.arange(5, 31) / 100
    )
    best = max((fit(*each) for each in grid.tolist()), key=lambda row: row["log likelihood a vote"])
    mean = (votes * tvf).sum() / votes.sum()
    spread = float(((votes * (tvf - mean) ** 2).sum() / votes.sum()).sqrt())
    print_rows({"the paper's constants": fit(0.7, spread, 0.15), "maximum likelihood": best})


if __name__ == "__main__":
    main()
