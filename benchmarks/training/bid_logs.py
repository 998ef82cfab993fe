"""Real bid logs, in five folds by auction: every held-out auction goes through RunAuction.

    python -m benchmarks.training.bid_logs ebay_palm.csv ebay_xbox.csv [--family regretnet]

The logs have the columns auctionid, bidder, bid and openbid. The peer is second price with the
reserve that earns the most on the same training folds.
"""

import csv
import random
import statistics
import tempfile
from functools import partial
from pathlib import Path

import click

from benchmarks.training import runs
from pn_common.money import MICROS_PER_UNIT
from pn_core.bundles import rollout as rollouts
from pn_core.bundles.models import Models
from pn_trainer.traffic.bid_log import read_bid_log
from pn_trainer.traffic.log_columns import LogColumns

COLUMNS = {"auction": "auctionid", "bidder": "bidder", "bid": "bid", "floor": "openbid"}
FOLDS, SLOT, SEEDS = 5, "s1", 20
Logged = tuple[dict[str, dict[str, int]], dict[str, int]]


def second_price(auction: Logged, reserve: int) -> int:
    bids, floors = auction
    least = max(reserve, floors.get(SLOT, 0))
    top, second, *_ = sorted([prices[SLOT] for prices in bids.values()] + [-1, -1], reverse=True)
    return max(second, least) if top >= least else 0


def _write_log(path: Path, auctions: list[Logged]) -> None:
    with path.open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["auction", "bidder", "bid", "floor"])
        for number, (bids, floors) in enumerate(auctions):
            for bidder, prices in bids.items():
                money = (micros / MICROS_PER_UNIT for micros in (prices[SLOT], floors[SLOT]))
                rows.writerow([number, bidder, *money])


def _five_folds(path: Path, family: str) -> runs.Row:
    auctions = read_bid_log(path, LogColumns(**COLUMNS), (SLOT,))
    random.Random(0).shuffle(auctions)
    seats = max(len(bids) for bids, _ in auctions)
    ours, theirs, violations, passed = [], [], 0, 0
    for fold in range(FOLDS):
        training = [each for number, each in enumerate(auctions) if number % FOLDS != fold]
        tried = {prices[SLOT] for bids, _ in training for prices in bids.values()}
        reserve = max(tried, key=lambda r: sum(second_price(each, r) for each in training))
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            _write_log(folder / "bids.csv", training)
            spec = runs.spec_of(seats, 1, family=family, values={"log": "bids.csv"})
            bundle = runs.train(folder, spec)
            passed += not bundle.manifest.failures
            rollouts.promote(Models(folder / "models"), runs.NAME, bundle.version, force=True)
            with runs.served(folder) as client:
                for bids, floors in auctions[fold::FOLDS]:
                    theirs.append(second_price((bids, floors), reserve))
                    for seed in range(SEEDS):
                        result = client.runs.NAME.run_one(bids, floor_micros=floors, seed=seed)
                        ours.append(sum(each.expected_payment_micros for each in result.bidders))
                        violations += sum(each.allocation[SLOT] for each in result.bidders) > 1
                        violations += sum(
                            not floors[SLOT] <= award.price_micros <= bids[award.bidder_id][SLOT]
                            for award in result.awards
                        )
    revenue, peer = (statistics.fmean(each) / MICROS_PER_UNIT for each in (ours, theirs))
    return {
        "auctions": len(theirs),
        "revenue": revenue,
        "second price, tuned": peer,
        "gain %": round(100 * (revenue / peer - 1), 2),
        "billing violations": violations,
        "folds that pass the gates": passed,
    }


@click.command(help=__doc__)
@click.argument("logs", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--family", default="truthful")
@runs.jobs_option
def main(logs: tuple[Path, ...], family: str, jobs: int) -> None:
    cases = {f"{path.name}, {family}": partial(_five_folds, path, family) for path in logs}
    runs.print_rows(runs.measure("bid-logs", cases, jobs, ""))


if __name__ == "__main__":
    main()
