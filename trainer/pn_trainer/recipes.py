"""What trains the family and recipe that a spec names."""

from importlib import import_module

from pn_core.spec import Spec
from pn_trainer.learner import Learner
from pn_trainer.paper.evidence import SelfLabelling
from pn_trainer.paper.learner import PaperLearner
from pn_trainer.preference.evidence import Evidence


def recipe_of(spec: Spec) -> tuple[type[Learner], type[Evidence]]:
    """What learns the mechanism, and what learns the preference.

    A family is the module `pn_trainer.FAMILY.learner`, with its class as `LEARNER`.
    """
    if spec.training.recipe == "paper":
        return PaperLearner, SelfLabelling
    return import_module(f"pn_trainer.{spec.family}.learner").LEARNER, Evidence
