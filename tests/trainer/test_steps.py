"""What capturing a step as a CUDA graph needs of it, checked without a GPU."""

import importlib

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from pn_trainer.families.learner import Stage
from pn_trainer.families.truthful.open_learner import OpenLearner
from pn_trainer.pipeline.recipes import learner_type
from pn_trainer.preference.scorer import Scorer
from pn_trainer.simulation.verdicts import Rules
from pn_trainer.steps import Adam, Moments
from pn_trainer.traffic.logged_market import open_market
from tests.support.bundles import make_spec
from tests.test_stored_formats import STORED

SPARSE = {"uniform": [0, 1], "bid_rate": 0.8, "floors": [0, 0.3]}
TO_OR_FROM_THE_HOST = ("_local_scalar_dense", "nonzero", "masked_select", "lift_fresh", "bincount")


class Recording(TorchDispatchMode):
    """Each operation with its arguments, of which a graph keeps all but the tensors' contents."""

    def __init__(self):
        super().__init__()
        self.operations = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        given = tree_map_only(torch.Tensor, lambda each: each.shape, (args, kwargs))
        if operation.namespace == "aten":
            self.operations.append((str(operation), repr(given)))
        return operation(*args, **kwargs or {})


@pytest.mark.parametrize("explicit", [False, True])
@pytest.mark.parametrize(
    "settings",
    [
        {"family": "regretnet", "demand": "unit", "values": SPARSE},
        {"family": "regretnet", "values": {"log": STORED / "auctions"}},
        {"family": "truthful", "values": SPARSE},
        {"family": "truthful", "demand": "unit", "values": {"lognormal": [0, 1]}},
        {"crowded": True, "demand": "unit", "values": {"log": STORED / "auctions"}},
        {"training": {"recipe": "paper", "preference_multipliers": True, "effort": 0.01}},
    ],
    ids=str,
)
def test_every_step_is_the_same_graph_on_the_same_memory(settings, explicit, monkeypatch):
    settings = dict(settings)
    crowded = settings.pop("crowded", False)
    spec = make_spec(**settings, preference={"rule": {"tvf": 1, "entropy": 1, "quota": 1}})
    market = open_market(spec, torch.device("cpu"))
    learner = (
        OpenLearner(spec, market.crowds, fair=True)
        if crowded
        else learner_type(spec)(spec, market, fair=True)
    )
    scorer = Scorer(spec.auction, bidder_basis=False).requires_grad_(False)
    checked = []

    def run_steps(step, schedule, advance):
        step(schedule[0])
        places = [each.data_ptr() for each in learner.state_dict().values()]
        rows, recordings = [schedule[1], schedule[-1]], [Recording(), Recording()]
        for row, recording in zip(rows, recordings, strict=True):
            with recording:
                step(row)
        first, last = (each.operations for each in recordings)
        assert first == last
        assert not {name for name, _ in first if name.split(".")[1] in TO_OR_FROM_THE_HOST}
        assert places == [each.data_ptr() for each in learner.state_dict().values()]
        checked.append(len(first))

    monkeypatch.setattr(importlib.import_module(learner.learn.__module__), "run_steps", run_steps)
    preference = Rules(spec.preference, spec.auction) if explicit else scorer
    learner.learn(Stage(0, 7, preference), lambda part: None)
    assert min(checked) > 100


def test_adam_kept_in_moments_goes_on_as_if_unbroken():
    ours, theirs = (torch.nn.Parameter(torch.tensor([[1.0, -2.0]])) for _ in range(2))
    moments, reference = Moments([ours]), torch.optim.Adam([theirs], 0.05)
    for _ in range(5):
        optimizer = Adam([([ours], 0.1)], (0.9, 0.999))
        optimizer.keep_in(moments)
        reference.zero_grad()
        (ours.pow(4).sum() + theirs.pow(4).sum()).backward()
        optimizer.step(pace=torch.tensor(0.5))
        reference.step()
    torch.testing.assert_close(ours, theirs)
