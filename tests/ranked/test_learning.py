"""What the ranked family learns, and what it must not."""

import dataclasses

import numpy as np
import pytest
import torch
from pydantic import ValidationError

from pn_core.formats.ranked.manifest import POOL
from pn_trainer.evaluation.ranked_audit import sell
from pn_trainer.evaluation.ranked_baselines import ReserveSearch, SortedByBid
from pn_trainer.families.ranked.learner import RankedLearner
from pn_trainer.families.ranked.vocabulary import learn_vocabularies
from pn_trainer.specs.reading import parse_spec
from pn_trainer.traffic.ranked_sources import open_traffic
from tests.support import job_board
from tests.support.ranked import AUCTION

WEIGHTS = np.array(list(job_board.POSITIONS.values()))


def spec_of(values, **auction):
    return parse_spec({"name": "jobs", "auction": AUCTION | auction, "values": values})


def learned(spec, traffic):
    torch.set_num_threads(1)
    vocabularies = learn_vocabularies(traffic, spec.auction)
    search = ReserveSearch(traffic, np.array(spec.auction.weights))
    learner = RankedLearner(spec, traffic, vocabularies, search, torch.device("cpu"))
    return learner.learn(lambda part: None).rule, vocabularies


def reserves(rule, codes):
    codes = np.array(codes).T.copy()
    return rule.least_bids(np.zeros(codes.shape[1]), np.ones(codes.shape[1]), codes) / 1e6


def logged(tmp_path, market, auctions, **auction):
    market.write(auctions, tmp_path / "bids.csv")
    return spec_of({"log": tmp_path / "bids.csv"}, **auction)


def test_uniform_values_earn_what_myerson_says():
    values = {"uniform": [0, 1], "candidates": [2, 2]}
    spec = spec_of(values, positions={"only": 1}, attributes=[], context=[])
    training, audit, _ = open_traffic(spec)
    rule, vocabularies = learned(spec, training.at_most(20_000))
    assert reserves(rule, [[POOL]])[0] == pytest.approx(0.5, abs=0.06)
    earned = sell(audit.field(vocabularies), rule, np.ones(1)).paid.sum() / len(audit) / 1e6
    assert earned == pytest.approx(5 / 12, rel=0.01)


def test_the_baseline_is_the_job_boards_vcg(tmp_path):
    market = job_board.Market()
    auctions = market.sample(300, np.random.default_rng(0))
    parts = open_traffic(logged(tmp_path, market, auctions))[:2]
    earned = sum(SortedByBid(part, WEIGHTS).sell().paid.sum() for part in parts)
    assert earned / 1e6 == pytest.approx(job_board.vcg(auctions, WEIGHTS).sum())


def test_a_category_of_few_bidders_cannot_move_its_own_reserve(tmp_path):
    market = job_board.Market()
    market.category[:3] = 5
    market.category[3:] %= 5
    auctions = market.sample(600, np.random.default_rng(0))
    found = []
    for factor in (1, 0.3):
        bids = np.where(np.isin(auctions.ad, [0, 1, 2]), auctions.bid * factor, auctions.bid)
        spec = logged(tmp_path, market, dataclasses.replace(auctions, bid=bids))
        rule, vocabularies = learned(spec, open_traffic(spec).training)
        assert vocabularies["category"].codes["c5"] == POOL != vocabularies["category"].codes["c0"]
        found.append(reserves(rule, [[POOL, 1, 1]])[0])
    assert found[0] == pytest.approx(found[1], rel=0.05)

    spec = logged(tmp_path, market, auctions, attributes=["category", "bidder"])
    named = learn_vocabularies(open_traffic(spec).training, spec.auction)
    assert POOL not in (named["category"].codes["c5"], named["bidder"].codes["ad0"])


def test_the_audit_gets_the_latest_auctions_and_wild_bids_are_named(tmp_path):
    rows = [f"{n},{b},{1 + n % 7 + b},{1_700_000_000 - n}" for n in range(100) for b in range(3)]
    (tmp_path / "log.csv").write_text("\n".join(["auction,bidder,bid,time", *rows, "50,wild,9e6,"]))
    training, audit, notes = open_traffic(
        spec_of({"log": tmp_path / "log.csv"}, attributes=[], context=[])
    )
    assert (len(training), len(audit)) == (80, 20)
    assert training.times_s.max() < audit.times_s.min()
    assert training.bids.max() == 9_000_000
    assert any("wild" in note for note in notes)


@pytest.mark.parametrize(
    ("values", "auction", "cause"),
    [
        ({"uniform": [0, 1]}, {}, "how many ads compete"),
        ({"log": "x", "candidates": [1, 2]}, {}, "remove candidates"),
        ({"log": "x"}, {"positions": {"a": 0.5, "b": 1}}, "from the best down"),
        ({"log": "x"}, {"context": ["segment"]}, "never depend on the viewer's segment"),
        ({"log": "x"}, {"pricing": "first"}, "'truthful' or 'next'"),
    ],
)
def test_a_bad_spec_names_its_fault(values, auction, cause):
    with pytest.raises(ValidationError, match=cause):
        spec_of(values, **auction)
