"""A stored bundle with an open design answers as it did when it was made. Never regenerate it."""

from pathlib import Path

import msgspec
import pytest

from pn_core.bundles.models import Models
from pn_core.bundles.promotion import compare_revenue
from pn_core.records import Request, Result

STORED = Path(__file__).parents[1] / "fixtures/format-2-slots"


def test_it_opens_whole_and_gives_the_stored_answers():
    bundle = Models(STORED / "models").open("feed")
    assert bundle.manifest.audit.crowded.rule_pca.value > 0.99
    assert compare_revenue(bundle, bundle).auctions == 2000
    decoder = msgspec.json.Decoder(tuple[Request, Result])
    auctions = decoder.decode_lines((STORED / "auctions.jsonl").read_bytes())
    assert max(len(request.bids) for request, _ in auctions) == 40
    for request, stored in auctions:
        result = bundle.run_one(request)
        assert (result.awards, result.bidders) == (stored.awards, stored.bidders)
        assert result.preference_score == pytest.approx(stored.preference_score, abs=1e-6)
