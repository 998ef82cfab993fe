"""More bidders than seats, and what losers are told."""

import numpy as np
import pytest
from msgspec.structs import replace

from pn_common.errors import InvalidInputError
from pn_core.formats.slots.bundle import SlotsBundle
from pn_core.records import (
    MAX_BIDDERS,
    Bid,
    LossReason,
    RegretCheck,
    RejectionReason,
    Request,
    WarningCode,
)
from tests.auction.kinds import KINDS
from tests.support.bundles import make_bundle, make_spec, random_bundle, random_learner


def crowd(bundle, size, **settings):
    prices = np.random.default_rng(size).integers(1_000_000, size=(size, len(bundle.auction.slots)))
    bids = [
        Bid(f"b{at}", dict(zip(bundle.auction.slots, row, strict=True)))
        for at, row in enumerate(prices.tolist())
    ]
    return Request("feed", bids, 0, **settings)


def codes(result):
    return {warning.code for warning in result.warnings}


@pytest.mark.parametrize("kind", ["regretnet-additive", "truthful-unit"])
def test_every_bidder_is_served_up_to_the_request_limit_with_no_regret(kind):
    bundle = make_bundle(**KINDS[kind])
    for size, check in [
        (4, RegretCheck.THOROUGH),
        (60, RegretCheck.FAST),
        (MAX_BIDDERS, RegretCheck.FAST),
    ]:
        result = bundle.run_one(crowd(bundle, size, regret_check=check))
        assert not result.rejected_bids
        assert not result.warnings
        assert all(
            bidder.regret_proven and any(bidder.allocation.values()) for bidder in result.bidders
        )


def test_only_bidders_with_a_valid_bid_count_towards_a_crowd():
    bundle = make_bundle(**KINDS["regretnet-additive"])
    request = crowd(bundle, 2, floor_micros={"women": 10, "men": 10})
    joined = replace(request, bids=[*request.bids, Bid("under", {"women": 9})])
    assert bundle.run_one(joined).bidders[:2] == bundle.run_one(request).bidders


def test_a_bundle_that_drops_a_bidder_says_to_retrain():
    bundle = make_bundle()
    assert WarningCode.BIDDERS_DROPPED not in codes(bundle.run_one(crowd(bundle, 2)))
    result = bundle.run_one(crowd(bundle, 3))
    (warning,) = result.warnings
    assert warning.code is WarningCode.BIDDERS_DROPPED
    assert "pn-trainer retrain feed" in warning.message
    assert {each.reason for each in result.rejected_bids} == {RejectionReason.NO_SEAT}


def test_with_supply_a_request_needs_its_slot_or_a_dry_run():
    bundle = make_bundle(**KINDS["truthful-supply"])
    request = Request("feed", [Bid("acme", {"women": 900_000, "men": 900_000})], 0)
    with pytest.raises(InvalidInputError, match="name it in deliver_slot"):
        bundle.run_one(request)
    shown, tried = bundle.run(
        [replace(request, deliver_slot="men"), replace(request, dry_run=True)]
    )
    assert shown.bidders[0].allocation == tried.bidders[0].allocation


@pytest.fixture(scope="module")
def one_lot() -> SlotsBundle:
    """Both slots go together, for a reserve of 0.8."""
    import torch

    from pn_core.formats.slots.manifest import DesignInfo, lots_needed
    from pn_trainer.families.truthful.design import Design, Shape

    spec = make_spec(family="truthful")
    learner = random_learner(spec)
    shape = Shape("one lot", torch.ones(1, 1, 2), torch.full((2, 1, 1), 0.4), torch.zeros(1))
    learner.mechanism = lambda: Design(shape, learner.market).plans(exact=True)
    info = DesignInfo(strategyproof=True, lots=lots_needed([[1.0, 1.0]]))
    return random_bundle(spec, scorer=False, learner=learner).revised(seated=info)


@pytest.mark.parametrize(
    ("own", "rival", "reason", "warned"),
    [
        ({"women": 500_000, "men": 500_000}, 600_000, LossReason.OUTBID, False),
        ({"women": 300_000, "men": 300_000}, 100_000, LossReason.UNDER_RESERVE, False),
        ({"women": 990_000}, 600_000, LossReason.MISSING_PRICE, False),
        ({"women": 990_000}, 100_000, LossReason.MISSING_PRICE, True),
        ({"women": -1}, 600_000, LossReason.REJECTED, False),
    ],
)
def test_each_loser_has_its_reason(one_lot, own, rival, reason, warned):
    bids = [Bid("own", own), Bid("rival", {"women": rival, "men": rival})]
    result = one_lot.run_one(Request("feed", bids, 0))
    assert result.bidders[0].loss_reason is reason
    assert (result.bidders[1].loss_reason is None) == bool(result.awards)
    assert (WarningCode.UNSOLD_FOR_MISSING_PRICE in codes(result)) == warned


def test_a_bidder_with_a_share_that_the_draw_passes_over_is_told_so():
    bundle = make_bundle(**KINDS["regretnet-additive"])
    result = bundle.run_one(crowd(bundle, 30))
    winners = {award.bidder_id for award in result.awards}
    reasons = {each.loss_reason for each in result.bidders if each.bidder_id not in winners}
    assert reasons == {LossReason.NOT_DRAWN}
