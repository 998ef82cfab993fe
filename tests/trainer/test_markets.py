import numpy as np
import pytest
import torch

from pn_common.errors import InvalidInputError
from pn_trainer.traffic.logged_market import open_market
from tests.support.bundles import make_spec


def market_of(values, **settings):
    return open_market(make_spec(values=values, **settings), torch.device("cpu"))


def write_log(path, auctions):
    rng = np.random.default_rng(0)
    rows = [
        f"{auction},b{bidder},{rng.integers(100, 30_000) / 100},20"
        for auction in range(auctions)
        for bidder in range(1 + auction % 5)
    ]
    path.write_text("\n".join(["auction,bidder,bid,floor", *rows]))
    return {"log": path}


def auctions_of(market, part):
    """Each as its valid bids, in micros."""
    return {
        tuple(sorted((row[row >= 0] * market.scale_micros).round().tolist()))
        for batch in market.whole(part, 10**6)
        for row in batch.values
    } - {()}


def test_bidders_with_a_valid_bid_fill_the_first_seats():
    sparse = {"uniform": [0, 1], "presence": 0.5, "bid_rate": 0.8, "floors": [0, 0.4]}
    auctions = market_of(sparse, bidders=4).sample(2000)
    present = auctions.eligible.any(2).int()
    assert (present[:, :-1] >= present[:, 1:]).all()
    assert (auctions.values[present == 0] < 0).all()
    assert set(present.sum(1).tolist()) == {0, 1, 2, 3, 4}


def test_named_bidders_keep_their_seat_and_range():
    market = market_of({"uniform": [[0, 1], [4, 8]], "presence": 0.5}, bidders=["small", "large"])
    values = market.sample(2000).values * 8
    assert values[:, 0].max() <= 1
    assert values[:, 1][values[:, 1] >= 0].min() >= 4


def test_lognormal_values_have_their_median():
    market = market_of({"lognormal": [np.log(3), 0.5]})
    assert market.sample(20_000).values.median() * market.scale_micros == pytest.approx(
        3e6, rel=0.02
    )


def test_a_log_has_three_parts_and_an_auction_stays_in_its_own_as_the_log_grows(tmp_path):
    short, long = (
        market_of(write_log(tmp_path / "bids.csv", count), bidders=3, slots=["top"])
        for count in (200, 400)
    )
    audit, tuning, known = (auctions_of(long, part) for part in ("audit", "tuning", "known"))
    assert 25 < len(auctions_of(short, "audit")) < 55
    assert auctions_of(short, "audit") < audit
    assert auctions_of(short, "tuning") < tuning < known
    assert not audit & known
    assert len(audit | known) >= 385
    assert max(map(len, audit)) == 5


def test_each_design_trains_on_the_auctions_that_it_will_serve(tmp_path):
    market = market_of(write_log(tmp_path / "bids.csv", 400), bidders=3, slots=["top"])
    seated, crowded = (each.sample(500).eligible.sum((1, 2)) for each in (market, market.crowds))
    assert set(seated.tolist()) == {1, 2, 3}
    assert (seated == 3).float().mean() < 0.45
    assert set(crowded.tolist()) == {4, 5}


def test_a_log_without_crowds_merges_its_auctions_within_each_part(tmp_path):
    market = market_of(write_log(tmp_path / "bids.csv", 100), bidders=8, slots=["top"])
    crowds = auctions_of(market.crowds, "audit")
    assert min(map(len, crowds)) > 8
    assert set().union(*crowds) <= set().union(*auctions_of(market, "audit"))


def test_one_huge_auction_widens_no_other(tmp_path):
    log = write_log(tmp_path / "bids.csv", 200)
    with log["log"].open("a") as file:
        file.writelines(f"\nhuge,b{bidder},{30 + bidder / 100},20" for bidder in range(4096))
    market = market_of(log, slots=["top"])
    batches = [each.values for part in ("known", "audit") for each in market.whole(part, 1000)]
    assert max(int((each >= 0).sum((1, 2)).max()) for each in batches) == 4096
    assert sum(each.numel() for each in batches) <= 4096 + 200 * 8
    assert market.crowds.rows <= 24


def test_a_short_log_is_refused(tmp_path):
    with pytest.raises(InvalidInputError, match="has 5 auctions"):
        market_of(write_log(tmp_path / "bids.csv", 5), slots=["top"])


def test_named_bidders_are_found_in_any_case_and_a_missing_one_is_named(tmp_path):
    log = write_log(tmp_path / "bids.csv", 100)
    values = market_of(log, bidders=["B4", "b0"], slots=["top"]).sample(500).values
    assert 0 < (values[:, 0] >= 0).sum() < (values[:, 1] >= 0).sum() / 2
    with pytest.raises(InvalidInputError, match="no bid from acme"):
        market_of(log, bidders=["b0", "acme"], slots=["top"])


def test_floors_above_every_value_are_refused():
    with pytest.raises(InvalidInputError, match="reaches its floor"):
        market_of({"uniform": [0, 1], "floors": [2, 3]})
