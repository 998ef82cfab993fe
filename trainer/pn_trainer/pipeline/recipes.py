"""What trains the family and recipe that a spec names."""

from importlib import import_module

from pn_trainer.families.learner import Learner
from pn_trainer.preference.evidence import Evidence
from pn_trainer.research.paper.evidence import SelfLabelling
from pn_trainer.research.paper.learner import PaperLearner
from pn_trainer.specs.slots import SlotsSpec


def recipe_of(spec: SlotsSpec) -> tuple[type[Learner], type[Evidence]]:
    """What learns the mechanism, and what learns the preference.

    A family is the module `pn_trainer.families.FAMILY.learner`, with its class as `LEARNER`.
    """
    if spec.training.recipe == "paper":
        return PaperLearner, SelfLabelling
    return import_module(f"pn_trainer.families.{spec.family}.learner").LEARNER, Evidence
