"""The families of mechanisms, by their name in a spec."""

from pn_trainer.learner import Learner
from pn_trainer.regretnet.learner import RegretNetLearner
from pn_trainer.truthful.learner import TruthfulLearner

FAMILIES: dict[str, type[Learner]] = {
    "regretnet": RegretNetLearner,
    "truthful": TruthfulLearner,
}
