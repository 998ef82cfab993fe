"""Real exported bundles with untrained, random parameters: the guarantees hold for any."""

from datetime import UTC, datetime

import numpy as np
import safetensors.numpy

from pn_core.bundles import bundle
from pn_core.bundles.manifest import LabelUse, PreferenceInfo
from pn_core.bundles.versions import MANIFEST
from pn_core.formats.slots.bundle import SlotsBundle
from pn_core.formats.slots.manifest import DesignInfo, SlotsManifest
from pn_trainer.specs.slots import SlotsSpec
from tests.support.cache import cached_files


def make_spec(
    *,
    name="feed",
    family="regretnet",
    slots=("women", "men"),
    bidders=2,
    demand="additive",
    supply=None,
    high=1.0,
    seed=0,
    **tables,
):
    auction = {"slots": slots, "bidders": bidders, "demand": demand, "supply": supply}
    tables = {"values": {"uniform": [0, high]}, **tables}
    return SlotsSpec.model_validate(
        {"name": name, "family": family, "seed": seed, "auction": auction, **tables}
    )


def make_bundle(*, name="feed", scorer=True, crowds=False, **settings):
    """A new version on each call. Exporting is slow, so the graphs are kept between calls.

    Without `crowds` it has no open design, like a bundle of release 0.3.
    """
    spec = make_spec(**settings)
    files = cached_files(
        f"{spec!r} {scorer} {crowds}",
        lambda: random_bundle(spec, scorer=scorer, crowds=crowds).files,
    )
    manifest = SlotsManifest.model_validate_json(files[MANIFEST])
    update = {"created_at": datetime.now(UTC), "name": name, "spec": manifest.spec | {"name": name}}
    return SlotsBundle.seal(manifest.model_copy(update=update), files)


def random_learner(spec):
    """A learner whose mechanism has random parameters."""
    import torch

    from pn_trainer.families.learner import Learner
    from pn_trainer.families.regretnet.network import Adversary, RegretNet
    from pn_trainer.traffic.market import SimulatedMarket

    torch.manual_seed(spec.seed)
    market = SimulatedMarket(spec, torch.device("cpu"))

    class Untrained(Learner):
        strategyproof = spec.family == "truthful"
        learn = contenders = weights = explanation = None
        fixed = random_plans(market) if strategyproof else RegretNet(market).double()
        guesser = None if strategyproof else Adversary(market).double()

        def mechanism(self):
            return type(self).fixed

        def adversary(self):
            return type(self).guesser

    return Untrained(spec, market, fair=False)


def random_plans(market, *, count=3, matched=None, fixed_by_slot=False):
    import torch

    from pn_trainer.families.truthful.design import Design, Shape

    seats, slots = market.auction.seats, len(market.auction.slots)
    unit = market.auction.demand == "unit"
    lots = torch.rand(4, count, slots) * (torch.rand(4, count, slots) < 0.7) / 2
    lots[0] = torch.eye(count, slots)
    fixed = torch.rand(4, seats, slots) * (torch.rand(4, seats, slots) < 0.4) / seats
    shape = Shape(
        "random",
        lots,
        reserves=torch.rand(seats, 4, count) * 0.3,
        boosts=torch.rand(4) * -0.1,
        fixed=None if unit else fixed,
        matched=matched or (count if unit else 1),
        fixed_by_slot=fixed_by_slot,
        alike=False,
    )
    design = Design(shape, market)
    design.log_weights.data.normal_(0, 0.2)
    design.floor_boosts.data.normal_(0, 0.2)
    return design.plans(exact=True)


def random_open_plans(crowds, *, count=2):
    import torch

    from pn_trainer.families.truthful.design import Design, Shape

    slots = len(crowds.auction.slots)
    shape = Shape(
        "random",
        (torch.eye(count, slots) + torch.rand(1, count, slots).round(decimals=0) / 2) / 3,
        reserves=torch.rand(1, 1, count) * 0.3,
        boosts=torch.rand(1) * -0.1,
        matched=count if crowds.auction.demand == "unit" else 1,
        common=torch.rand(slots) / 2,
    )
    return Design(shape, crowds).plans(exact=True)


def random_bundle(spec, *, scorer=True, learner=None, crowds=False):
    from pn_trainer.families.graphs import OpenMechanism, export_graphs
    from pn_trainer.preference.scorer import Scorer

    learner = learner or random_learner(spec)
    market = learner.market
    open_plans = random_open_plans(market.crowds) if crowds and market.crowds else None
    files = export_graphs(
        market,
        learner.mechanism(),
        adversary=learner.adversary(),
        open_design=open_plans and OpenMechanism(open_plans, open_plans.lots.shape[1]),
        preference=Scorer(spec.auction, bidder_basis=False) if scorer else None,
    )
    rng = np.random.default_rng(spec.seed)
    shares = rng.dirichlet(np.ones(spec.auction.seats + 1), (4000, len(spec.auction.slots)))
    allocations = np.ascontiguousarray(shares[..., 1:].transpose(0, 2, 1), np.float32)
    files[bundle.POOL] = safetensors.numpy.save(
        {
            "allocations": allocations,
            "eligible": np.ones(allocations.shape, bool),
            "pairs": np.stack([np.arange(4000), np.roll(np.arange(4000), 7)], 1).astype(np.int32),
        }
    )
    preference = PreferenceInfo(basis="slot", pass_mark="random parameters", labels=LabelUse())
    manifest = SlotsManifest(
        created_at=datetime.now(UTC),
        name=spec.name,
        family=spec.family,
        spec=spec.model_dump(mode="json"),
        auction=spec.auction,
        seated=DesignInfo(strategyproof=learner.strategyproof),
        open=open_plans and DesignInfo(strategyproof=True),
        conditions=learner.market.conditions,
        preference=preference if scorer else None,
    )
    return SlotsBundle.seal(manifest, files)
