"""A small simulated job board: train on its bids, serve it, and compare what it delivers with VCG.

VCG is the textbook truthful auction, which ranks ads by bid times click rate.
"""

import csv
import json
import random
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from google.protobuf.json_format import MessageToJson

from pn_client import Client, auction_request
from preferencenet.v1.auction_pb2 import RunAuctionRequest

POSITIONS = {"top": 1.0, "second": 0.7, "third": 0.5}
TRADES = {"nurse": (1.2, 0.15), "driver": (1.0, -0.15), "welder": (1.4, -0.1), "cook": (0.9, 0.05)}
"""Each trade's usual bid for a click, and how much more often women click than men."""
ADS = {
    f"{trade}-{number}": {"trade": trade, "size": "small" if number > 4 else "large"}
    for trade in TRADES
    for number in range(1, 7)
}
LOGGED, SERVED = 4000, 8000


class Sale(NamedTuple):
    ad: str
    segment: str
    exposure: float
    revenue_micros: float


def page_view(rng: random.Random) -> RunAuctionRequest:
    segment = "women" if rng.random() < 0.45 else "men"
    request = auction_request("jobs", segment=segment, bid_floor_micros=100_000, candidates=[])
    request.seed = rng.getrandbits(64)
    for ad in rng.sample(list(ADS), rng.randint(5, 12)):
        usual, lean = TRADES[ADS[ad]["trade"]]
        bid = usual * (0.6 if ADS[ad]["size"] == "small" else 1) * rng.lognormvariate(0, 0.4)
        clicks = 0.03 * rng.lognormvariate(lean if segment == "women" else -lean, 0.25)
        request.candidates.add(
            bidder_id=ad,
            bid_micros=round(bid * 100) * 10_000,
            quality=round(clicks, 3),
            attributes=ADS[ad],
        )
    return request


def write_log(path: Path, requests: list[RunAuctionRequest]) -> None:
    with path.open("w", newline="") as file:
        log = csv.writer(file)
        log.writerow(["auction", "segment", "floor", "bidder", "bid", "quality", "trade", "size"])
        for number, request in enumerate(requests):
            page = number, request.segment, request.bid_floor_micros / 1e6
            for ad in request.candidates:
                offer = ad.bidder_id, ad.bid_micros / 1e6, ad.quality
                log.writerow([*page, *offer, *ADS[ad.bidder_id].values()])


def by_vcg(requests: list[RunAuctionRequest]) -> Iterator[Sale]:
    weights = [*POSITIONS.values(), 0]
    for request in requests:
        floor = request.bid_floor_micros
        ads = [ad for ad in request.candidates if ad.bid_micros >= floor]
        ads.sort(key=lambda ad: -ad.bid_micros * ad.quality)
        values = [ad.bid_micros * ad.quality for ad in ads] + [0] * len(weights)
        for place, ad in enumerate(ads[: len(POSITIONS)]):
            revenue = sum(
                (weights[below] - weights[below + 1]) * max(values[below + 1], floor * ad.quality)
                for below in range(place, len(POSITIONS))
            )
            yield Sale(ad.bidder_id, request.segment, weights[place], revenue)


def by_server(client: Client, requests: list[RunAuctionRequest]) -> Iterator[Sale]:
    for start in range(0, len(requests), 50):
        batch = requests[start : start + 50]
        for request, result in zip(batch, client.batch_run_auctions(batch), strict=True):
            for award, winner in zip(result.awards, result.bidders, strict=True):
                weight = POSITIONS[award.slot_id]
                yield Sale(award.bidder_id, request.segment, weight, winner.expected_payment_micros)


def figures(sales: list[Sale], women: float) -> dict[str, str]:
    exposure: Counter[str] = Counter()
    to_women: Counter[str] = Counter()
    for sale in sales:
        exposure.update({sale.ad: sale.exposure})
        to_women.update({sale.ad: sale.exposure * (sale.segment == "women")})
    gaps = [abs(to_women[ad] / total - women) for ad, total in exposure.items() if total >= 300]
    within = sum(gap <= 0.05 for gap in gaps)
    small = sum(total for ad, total in exposure.items() if ADS[ad]["size"] == "small")
    revenue = sum(sale.revenue_micros for sale in sales) / 1e6
    return {
        "Revenue for 1,000 page views": f"${1000 * revenue / SERVED:.2f}",
        "Ads within 5 points of the audience's mix": f"{within} of {len(gaps)}",
        "The furthest ad, in points": f"{100 * max(gaps):.1f}",
        "Small employers' share of exposure": f"{small / exposure.total():.1%}",
    }


def command(name: str, *arguments: str) -> list[str]:
    return [str(Path(sys.executable).with_name(name)), *arguments]


def heading(text: str) -> None:
    print(f"\n== {text}\n", flush=True)


@contextmanager
def server(home: Path, *options: str) -> Iterator[str]:
    """Run pn-server on a free port, and give its address."""
    start = command("pn-server", *options, "--listen", "127.0.0.1:0")
    with subprocess.Popen(start, cwd=home, stderr=subprocess.PIPE, text=True) as process:
        assert process.stderr
        try:
            seen = []
            for line in process.stderr:
                seen.append(line)
                if '"event": "listening"' in line:
                    yield json.loads(line)["address"]
                    return
            raise SystemExit("The server did not start:\n" + "".join(seen))
        finally:
            process.terminate()
            process.communicate()


def main(home: Path) -> None:
    rng = random.Random(0)
    # Named outright, so that PN_MODELS and the like cannot lead the demo to real stores.
    stores = "--models", "models", "--labels", "sqlite:///labels.db"
    heading(f"Training examples/jobs.toml on a log of {LOGGED:,} simulated page views")
    shutil.copy(Path(__file__).with_name("jobs.toml"), home)
    write_log(home / "jobs.csv", [page_view(rng) for _ in range(LOGGED)])
    train = command("pn-trainer", "train", "jobs.toml", *stores)
    subprocess.run(train, cwd=home, check=True, stdout=subprocess.DEVNULL)

    requests = [page_view(rng) for _ in range(SERVED)]
    women = sum(request.segment == "women" for request in requests) / SERVED
    ledger = "--delivery", "sqlite:///delivery.db"
    with server(home, *stores, *ledger) as address, Client(address) as client:
        heading(f"{SERVED:,} new page views through pn-server; {women:.0%} are by women")
        theirs, ours = (
            figures([*each], women) for each in (by_vcg(requests), by_server(client, requests))
        )
        print(f"{'':44}{'VCG':>10}{'PreferenceNet':>16}")
        for name, figure in ours.items():
            print(f"{name:44}{theirs[name]:>10}{figure:>16}")
        print("\nAn ad counts once it has had the exposure of 300 showings in the top position.")

        heading("One more page view, with its prices explained")
        request = page_view(rng)
        del request.candidates[6:]
        (home / "request.json").write_text(MessageToJson(request))
        explain = "auction", "jobs", "request.json", "--explain", "--server", address
        subprocess.run(command("pn-client", *explain), cwd=home, check=True)


if __name__ == "__main__":
    try:
        with tempfile.TemporaryDirectory(prefix="pn-demo-") as folder:
            main(Path(folder))
    except subprocess.CalledProcessError as error:
        raise SystemExit(error.returncode) from None
