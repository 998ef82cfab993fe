"""The families of mechanisms and the recipes that train them, by their names in a spec."""

from pn_core.spec import Spec
from pn_trainer.learner import Learner
from pn_trainer.paper.evidence import SelfLabelling
from pn_trainer.paper.learner import PaperLearner
from pn_trainer.preference.evidence import Evidence
from pn_trainer.regretnet.learner import RegretNetLearner
from pn_trainer.truthful.learner import TruthfulLearner

FAMILIES: dict[str, type[Learner]] = {
    "regretnet": RegretNetLearner,
    "truthful": TruthfulLearner,
}


def recipe_of(spec: Spec) -> tuple[type[Learner], type[Evidence]]:
    """What learns the mechanism, and what learns the preference."""
    if spec.training.recipe == "paper":
        return PaperLearner, SelfLabelling
    return FAMILIES[spec.family], Evidence
