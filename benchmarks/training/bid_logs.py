"""Real bid logs, in five folds by auction: every held-out auction goes through RunAuction.

    python -m benchmarks.training.bid_logs ebay_palm.csv ebay_xbox.csv [--family regretnet]

The logs have the columns auctionid, bidder, bid and openbid. The peer is second price with the
reserve that earns the most on the same training folds, on all bidders. The mechanism has four
seats, and its target is within 1% of that peer.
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
from pn_trainer.traffic.log_columns import LogColumns
from pn_trainer.traffic.log_reading import read_log

COLUMNS = {"auction": "auctionid", "bidder": "bidder", "bid": "bid", "floor": "openbid"}
FOLDS, SEATS, SLOT, SEEDS = 5, 4, "s1", 20
Logged = tuple[dict[str, dict[str, int]], dict[str, int]]


def second_price(auction: Logged, reserve: int) -> int:
    bids, floors = auction
    least = max(reserve, floors.get(SLOT, 0))
    top, second, *_ = sorted([prices[SLOT] for prices in bids.values()] + [-1, -1], reverse=True)
    return max(second, least) if top >= least else 0


def _read(path: Path) -> list[Logged]:
    log = read_log(path, LogColumns(**COLUMNS), mechanism=runs.NAME, currency="USD", slots=[SLOT])
    auctions: list[Logged] = [({}, {SLOT: int(floor)}) for (floor,) in log.floors_micros]
    for auction, bidder, bid in zip(log.auction, log.bidder.tolist(), log.bid_micros, strict=True):
        auctions[auction][0][bidder] = {SLOT: int(bid)}
    return auctions


def _write_log(path: Path, auctions: list[Logged]) -> None:
    with path.open("w", newline="") as file:
        rows = csv.writer(file)
        rows.writerow(["auction", "bidder", "bid", "floor"])
        for number, (bids, floors) in enumerate(auctions):
            for bidder, prices in bids.items():
                money = (micros / MICROS_PER_UNIT for micros in (prices[SLOT], floors[SLOT]))
                rows.writerow([number, bidder, *money])


def _five_folds(path: Path, family: str) -> runs.Row:
    auctions = _read(path)
    random.Random(0).shuffle(auctions)
    ours, theirs, violations, passed = [], [], 0, 0
    for fold in range(FOLDS):
        training = [each for number, each in enumerate(auctions) if number % FOLDS != fold]
        tried = {prices[SLOT] for bids, _ in training for prices in bids.values()}
        reserve = max(tried, key=lambda r: sum(second_price(each, r) for each in training))
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            _write_log(folder / "bids.csv", training)
            spec = runs.spec_of(SEATS, 1, family=family, values={"log": "bids.csv"})
            bundle = runs.train(folder, spec)
            passed += not bundle.manifest.failures
            rollouts.promote(Models(folder / "models"), runs.NAME, bundle.version, force=True)
            with runs.served(folder) as client:
                for bids, floors in auctions[fold::FOLDS]:
                    theirs.append(second_price((bids, floors), reserve))
                    for seed in range(SEEDS):
                        result = client.run_auction(runs.NAME, bids, floor_micros=floors, seed=seed)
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
        "met": revenue >= 0.99 * peer and not violations,
    }


@click.command(help=__doc__)
@click.argument("logs", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--family", default="truthful")
@runs.jobs_option
def main(logs: tuple[Path, ...], family: str, jobs: int) -> None:
    cases = {f"{path.name}, {family}": partial(_five_folds, path, family) for path in logs}
    runs.print_rows(runs.measure("bid-logs", cases, jobs, "", logs))


if __name__ == "__main__":
    main()
