"""The baseline of `explicit = true`: training on a rule's formula, with no labels."""

from pn_core.bundles.manifest import LabelUse, PreferenceInfo
from pn_trainer.preference.base import Preference
from pn_trainer.preference.source import PreferenceSource
from pn_trainer.simulation.verdicts import Rules
from pn_trainer.specs.slots import SlotsSpec


class KnownRule(PreferenceSource):
    exists = True

    def __init__(self, spec: SlotsSpec) -> None:
        self._names = " and ".join(spec.preference.mixture)
        self._rules = Rules(spec.preference, spec.auction)

    @property
    def preference(self) -> Preference:
        return self._rules

    def info(self) -> PreferenceInfo:
        pass_mark = f"the formula of the rule {self._names}, with no labels"
        return PreferenceInfo(basis="slot", pass_mark=pass_mark, labels=LabelUse())
