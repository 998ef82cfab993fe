"""The mechanisms that learning from labels is judged against, all of which are told the rule."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from benchmarks.training import runs
from benchmarks.training.hidden_rules import Slack, slack_of
from pn_common.money import MICROS_PER_UNIT
from pn_core.formats.slots.bundle import SlotsBundle
from pn_core.formats.slots.outcome import infer
from pn_trainer.families.learner import Learner, Stage
from pn_trainer.families.regretnet.learner import RegretNetLearner
from pn_trainer.families.truthful.learner import TruthfulLearner
from pn_trainer.simulation.verdicts import SAFE_SLACK
from pn_trainer.specs.slots import SlotsSpec
from pn_trainer.traffic.market import SimulatedMarket

AUCTIONS = 200_000


@dataclass(frozen=True)
class _Known:
    slack: Slack

    def margin(self, allocation: Tensor, eligible: Tensor) -> Tensor:
        return self.slack(allocation, eligible) / SAFE_SLACK

    def score(self, allocation: Tensor, eligible: Tensor) -> Tensor:
        return self.margin(allocation, eligible).sigmoid()


def _with_the_rule_known(table: runs.Row, rule: str, family: type[Learner]) -> float:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    spec = SlotsSpec.model_validate(table)
    market = SimulatedMarket(spec, torch.device("cpu"))
    learner, known = family(spec, market, fair=True), _Known(slack_of(rule, spec.auction))
    for number in range(learner.stages):
        learner.learn(Stage(number, learner.stages, known), lambda part: None)
    mechanism, parts = learner.mechanism(), market.sample(AUCTIONS).split(2000)
    with torch.no_grad():
        shares, paid = zip(*(mechanism(v.double(), f.double()) for v, f in parts), strict=True)
    allocations = torch.cat(shares)
    passed = (known.slack(allocations, torch.ones_like(allocations)) >= 0).double().mean()
    return float(torch.cat(paid).sum(1).mean()) if passed >= 0.99 else 0.0


def both_families(table: runs.Row, rule: str) -> runs.Row:
    """Each one's revenue, or 0 if over 1% of its auctions fail the rule."""
    families = {"truthful": TruthfulLearner, "regretnet": RegretNetLearner}
    return {name: _with_the_rule_known(table, rule, each) for name, each in families.items()}


def measured(bundle: SlotsBundle, slack: Slack, rng: np.random.Generator) -> list[float]:
    """Revenue, and PCA by the true rule, of the exported bundle."""
    size = (bundle.auction.seats, len(bundle.auction.slots))
    revenues, passes = [], []
    for _ in range(AUCTIONS // 1000):
        bids = np.rint(rng.random((1000, *size)) * MICROS_PER_UNIT)
        outcome = infer(bundle.seated, bids, np.zeros((1000, size[1])))
        shares = torch.tensor(outcome.allocation)
        revenues.append(outcome.payments.sum(1).mean() / MICROS_PER_UNIT)
        passes.append(float((slack(shares, torch.ones_like(shares)) >= 0).double().mean()))
    return [round(float(np.mean(revenues)), 4), round(100 * float(np.mean(passes)), 2)]
