from pathlib import Path

import numpy as np
import pytest
import torch

from pn_core.bundles.runtime import Graph
from pn_core.formats.slots.design import OPEN, SEATED
from pn_trainer.families.graphs import OpenMechanism, export_graphs
from pn_trainer.preference.scorer import Scorer
from pn_trainer.simulation.verdicts import Rules
from pn_trainer.traffic.market import SimulatedMarket
from tests.support.bundles import make_spec, random_learner, random_open_plans


@pytest.mark.parametrize(
    ("settings", "judge"),
    [
        ({"family": "regretnet", "supply": [0.8, 0.2]}, "bidder"),
        ({"family": "regretnet", "bidders": ["a", "b", "c", "d"], "demand": "unit"}, "slot"),
        ({"family": "truthful", "bidders": 3, "demand": "unit"}, "rules"),
    ],
)
def test_onnx_agrees_with_torch(settings, judge):
    values = {"uniform": [0, 200], "presence": 0.8, "bid_rate": 0.8, "floors": [0, 50]}
    mixture = {"rule": {"tvf": 1, "entropy": 1, "quota": 1}}
    spec = make_spec(values=values, preference=mixture, **settings)
    learner = random_learner(spec)
    preference = (
        Rules(spec.preference, spec.auction)
        if judge == "rules"
        else Scorer(spec.auction, bidder_basis=judge == "bidder").double()
    )
    crowds = learner.market.crowds
    open_design = crowds and OpenMechanism(random_open_plans(crowds), 3)
    graphs = export_graphs(
        learner.market,
        learner.mechanism(),
        adversary=learner.adversary(),
        open_design=open_design,
        preference=preference,
    )
    checkout = str(Path(__file__).parents[2]).encode()
    assert not any(checkout in graph for graph in graphs.values())
    assert_same(graphs, SEATED, learner.market, learner.mechanism(), preference)
    for size in (spec.auction.seats + 1, 300) if crowds else ():
        crowd = SimulatedMarket(spec, crowds.device, (size, size))
        assert_same(graphs, OPEN, crowd, open_design.mechanism, preference.for_crowds(3))


def test_the_graphs_are_the_same_whichever_way_the_exporter_traces(monkeypatch):
    learner = random_learner(make_spec(family="truthful", bidders=["a", "b"]))
    usual = export_graphs(learner.market, learner.mechanism())
    export, tried = torch.export.export, []

    def only_strictly(*arguments, strict, **options):
        tried.append(strict)
        assert strict
        return export(*arguments, strict=strict, **options)

    monkeypatch.setattr(torch.export, "export", only_strictly)
    assert export_graphs(learner.market, learner.mechanism()) == usual
    assert tried == [False, True]


def assert_same(graphs, names, market, mechanism, preference):
    auctions, scale = market.sample(100), market.scale_micros
    bids, floors = auctions.values.double(), auctions.floors.double()
    eligible = auctions.eligible.double()
    with torch.no_grad():
        allocation, premiums = mechanism(bids, floors)
        scores = preference.score(allocation, eligible)
    micros = (bids.numpy() * scale, floors.numpy() * scale)

    for rows in (slice(1), slice(None)):
        shares, charged = Graph(graphs[names.mechanism])(
            bids=micros[0][rows], floors=micros[1][rows]
        )
        np.testing.assert_allclose(shares, allocation[rows], atol=1e-6)
        np.testing.assert_allclose(charged / scale, premiums[rows], atol=1e-6)
    (scored,) = Graph(graphs[names.scorer])(
        allocation=allocation.numpy(), eligible=eligible.numpy()
    )
    np.testing.assert_allclose(scored, scores, atol=1e-5)
    _, explored = Graph(graphs[names.explorer])(
        bids=micros[0].astype(np.float32), floors=micros[1].astype(np.float32)
    )
    np.testing.assert_allclose(explored / scale, premiums, atol=1e-4)
