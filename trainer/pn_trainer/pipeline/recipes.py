"""What learns the mechanism, and what supplies the preference, for a spec of a slots auction."""

from functools import partial
from importlib import import_module

from pn_core.bundles.bundle import Bundle
from pn_trainer.families.learner import Learner
from pn_trainer.preference.evidence import Evidence
from pn_trainer.preference.source import PreferenceSource
from pn_trainer.preference.stored import read_stored
from pn_trainer.research.paper.evidence import SelfLabelling
from pn_trainer.research.paper.learner import PaperLearner
from pn_trainer.simulation.known_rule import KnownRule
from pn_trainer.simulation.labellers import verdicts
from pn_trainer.simulation.verdicts import Rules
from pn_trainer.specs.slots import SlotsSpec


def learner_type(spec: SlotsSpec) -> type[Learner]:
    """A family is the module `pn_trainer.families.FAMILY.learner`, with its class as `LEARNER`."""
    if spec.training.recipe == "paper":
        return PaperLearner
    found: type[Learner] = import_module(f"pn_trainer.families.{spec.family}.learner").LEARNER
    return found


def preference_source(spec: SlotsSpec, labels_url: str, current: Bundle | None) -> PreferenceSource:
    given = spec.preference
    if spec.training.recipe == "paper":
        return KnownRule(spec) if given.explicit else SelfLabelling(spec)
    stored = read_stored(spec, spec.auction, labels_url, current)
    if given.explicit:
        return KnownRule(spec)
    if given.rule and "rule" in (given.sources or ["rule"]):
        labellers = partial(verdicts, Rules(given, spec.auction), given)
        return Evidence(spec, spec.auction, stored, labellers)
    return Evidence(spec, spec.auction, stored, None) if stored else PreferenceSource()
