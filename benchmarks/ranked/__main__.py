"""Train on each market's log with default settings, and run fresh auctions through a server."""

import subprocess
import tempfile
import time
from itertools import islice
from pathlib import Path

import click

from benchmarks.ranked.markets import Case, cases
from preferencenet.v1 import auction_pb2 as pb
from tests.support import job_board
from tests.support.ranked import messages, spec_text
from tests.support.server import running_server
from tests.support.trainer import PN_TRAINER


@click.command()
@click.option("--data", type=click.Path(exists=True, path_type=Path), help="The public bid logs.")
@click.option("--seed", default=0, help="Of the auctions drawn.")
@click.option("--only", default="", help="Just the markets with this in their name.")
def main(data: Path | None, seed: int, only: str) -> None:
    """Revenue of ranked auctions, as a share of the optimum, of tuned VCG and of VCG.

    The baselines are tuned on the whole log, of which training keeps a fifth for its audit.
    """
    click.echo(f"{'market':<44}{'optimum':>9}{'tuned VCG':>11}{'VCG':>9}{'train':>8}")
    for title, make in cases(data, seed).items():
        if only in title:
            case = make()
            earned, seconds = _earned(case)
            test, weights = case.test, case.weights
            best = (
                f"{earned / case.market.optimum(test, weights).sum():.2%}"
                if case.has_optimum
                else ""
            )
            tuned = earned / job_board.tuned_vcg(case.train, test, weights).sum()
            plain = earned / job_board.vcg(test, weights).sum()
            click.echo(f"{title:<44}{best:>9}{tuned:>11.2%}{plain:>9.2%}{seconds:>6.1f} s")


def _earned(case: Case) -> tuple[float, float]:
    """The revenue of all the test auctions, and how long training took."""
    with tempfile.TemporaryDirectory() as folder:
        home = Path(folder)
        case.market.write(case.train, home / "bids.csv")
        keys = {"attributes": case.attributes, "context": case.context}
        (home / "jobs.toml").write_text(spec_text(positions=case.positions, **keys))
        started_s = time.perf_counter()
        command = [PN_TRAINER, "train", "jobs.toml"]
        subprocess.run(command, cwd=home, check=True, capture_output=True)
        seconds, earned = time.perf_counter() - started_s, 0.0
        requests = messages(case.market, case.test)
        with running_server(home / "models", f"sqlite:///{home}/labels.db") as server:
            while batch := list(islice(requests, 256)):
                reply = server.auctions.BatchRunAuctions(pb.BatchRunAuctionsRequest(requests=batch))
                for response in reply.responses:
                    assert not response.HasField("error"), response.error
                    earned += sum(each.expected_payment_micros for each in response.bidders)
    return earned / 1e6, seconds


if __name__ == "__main__":
    main()
