"""CPU time that the Python client takes to build a ranked request from plain values."""

import time
import timeit
from functools import partial

from pn_client import auction_request

_TARGET_US = 500
"""For 100 candidates: half of what a lone call may take."""


def main() -> None:
    for count in (10, 100, 500, 4096):
        candidates = [
            {
                "bidder_id": f"bidder-{index}",
                "bid_micros": 1000 * index,
                "quality": 0.02,
                "attributes": {"category": "job", "size": "small"},
            }
            for index in range(count)
        ]
        build = partial(auction_request, "search", candidates=candidates, segment="women")
        runs = 20_000 // count
        best_s = min(timeit.repeat(build, timer=time.process_time, number=runs, repeat=5))
        target = f" (target: under {_TARGET_US})" if count == 100 else ""
        print(f"{count:5} candidates: {best_s / runs * 1e6:7.0f} us{target}")


if __name__ == "__main__":
    main()
