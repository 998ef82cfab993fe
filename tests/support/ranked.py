"""Ranked bundles for tests: trained on the job board, with random parameters, or unlearned."""

import json
from datetime import UTC, datetime
from functools import cache

import numpy as np

from pn_core.formats.ranked.bundle import RankedBundle
from pn_core.formats.ranked.manifest import RankedManifest, Vocabulary
from pn_core.formats.ranked.settings import RankedAuction
from preferencenet.v1 import auction_pb2 as pb
from tests.support import job_board
from tests.support.cache import cached_files

AUCTION = {
    "positions": job_board.POSITIONS,
    "attributes": ["category", "size"],
    "context": ["page"],
    "segments": list(job_board.SEGMENTS),
}
VALUES = {
    "category": [f"c{number}" for number in range(6)],
    "size": list(job_board.SIZES),
    "page": [f"page{number}" for number in range(3)],
}


def spec_text(name="jobs", log="bids.csv", **auction):
    lines = [f"name = {json.dumps(name)}", "[auction]"]
    for key, value in (AUCTION | auction).items():
        inline = ", ".join(f"{k} = {v}" for k, v in value.items()) if key == "positions" else None
        lines.append(f"{key} = {{ {inline} }}" if inline else f"{key} = {json.dumps(value)}")
    return "\n".join([*lines, "[values]", f"log = {json.dumps(str(log))}", ""])


def messages(market, auctions, mechanism="jobs", **fields):
    """A job board's auctions as requests."""
    categories = [f"c{each}" for each in market.category]
    sizes = [job_board.SIZES[each] for each in market.size]
    columns = auctions.ad, np.rint(auctions.bid * 1e6).astype(np.int64), auctions.quality
    for number, own in enumerate(zip(*(each.tolist() for each in columns), strict=True)):
        message = pb.RunAuctionRequest(
            mechanism=mechanism,
            bid_floor_micros=round(auctions.floor[number] * 1e6),
            context={"page": f"page{auctions.page[number]}"},
            segment=job_board.SEGMENTS[auctions.segment[number]],
            **fields,
        )
        for ad, bid, quality in zip(*own, strict=True):
            if ad >= 0:
                attributes = {"category": categories[ad], "size": sizes[ad]}
                message.candidates.add(
                    bidder_id=f"ad{ad}", bid_micros=bid, quality=quality, attributes=attributes
                )
        yield message


def make_ranked(kind="trained", *, name="jobs", **auction):
    """A new version. `kind` is "trained", "random", "squashed" or "plain" (no learning)."""
    files = cached_files(f"ranked {kind}", lambda: _rule(kind).export(len(VALUES)))
    manifest = RankedManifest(
        name=name,
        created_at=datetime.now(UTC),
        spec={},
        auction=RankedAuction(**AUCTION | auction),
        vocabularies=_vocabularies(),
        low_micros=0,
        high_micros=10**8,
    )
    return RankedBundle.seal(manifest, files)


@cache
def _vocabularies():
    return {
        key: Vocabulary(codes={value: code for code, value in enumerate(values, start=1)})
        for key, values in VALUES.items()
    }


def _rule(kind):
    import torch

    from pn_trainer.families.ranked.distribution import BidDistribution, fit_distribution
    from pn_trainer.families.ranked.rules import BidTimesQuality, virtual_values

    torch.manual_seed(0)
    sizes = [len(values) + 1 for values in VALUES.values()]
    if kind == "plain":
        return BidTimesQuality(1.0, torch.zeros(1).double(), [0, 0, 0])
    if kind == "squashed":
        return BidTimesQuality(0.75, torch.tensor([0, 3e5, 5e5, 1e6]).double(), [0, 0, 1])
    if kind == "random":
        levels = [torch.randn(size).double().exp() * 100 for size in sizes]
        offsets = [torch.randint(3, (size,)) * 3**key for key, size in enumerate(sizes)]
        means, deviations, logits = torch.randn(3, 27, 4).double()
        mixtures = 2 * means, 0.2 * deviations.exp(), logits.softmax(1)
        return virtual_values(BidDistribution(levels, offsets, *mixtures, (-5, 5)), 0, 1)
    market = job_board.Market()
    auctions = market.sample(2000, np.random.default_rng(0))
    row, column = np.nonzero(auctions.ad >= 0)
    ad = auctions.ad[row, column]
    codes = torch.tensor(np.array([market.category[ad], market.size[ad], auctions.page[row]]) + 1)
    bids = torch.tensor(auctions.bid[row, column] * 1e6)
    return virtual_values(fit_distribution(bids, codes, sizes, 1, 1), 0, 1)
