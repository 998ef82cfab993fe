"""The experiments of Peri, Curry, Dooley and Dickerson (NeurIPS 2021), and each as a spec.

`published.csv` has their figures, for the learned preference and for the explicit rule, and our
targets. A mixture is in percent of TVF, entropy and quota.
"""

import csv
from collections.abc import Sequence
from decimal import Decimal
from fnmatch import fnmatch
from importlib.resources import files
from typing import Any

from pydantic import BaseModel

from pn_common.errors import InvalidInputError, nearest
from pn_trainer.specs.slots import SlotsSpec

_RULES = ("tvf", "entropy", "quota")


class Experiment(BaseModel, frozen=True):
    table: str
    bidders: int
    slots: int
    demand: str
    rule: str
    first_bidder_scale: int = 1
    noise: str = "none"
    pca: float | None = None
    regret: float | None = None
    revenue: float | None = None
    minutes: float | None = None
    explicit_pca: float | None = None
    explicit_regret: float | None = None
    explicit_revenue: float | None = None
    explicit_minutes: float | None = None
    regretnet_regret_max: Decimal | None = None
    regretnet_revenue_min: float | None = None
    truthful_revenue_min: float | None = None

    @property
    def row(self) -> str:
        """Its name, such as 2x2-additive-tvf."""
        parts = [f"{self.bidders}x{self.slots}", self.demand, self.rule]
        parts += [f"{self.first_bidder_scale}to1"] * (self.first_bidder_scale > 1)
        return "-".join(parts + [self.noise] * (self.noise != "none"))

    @property
    def is_mixture(self) -> bool:
        return self.rule not in _RULES

    def spec(self, method: str, effort: float) -> SlotsSpec:
        """A row gives its setting and its regret budget. All else is the default."""
        rule: Any = self.rule
        if self.is_mixture:
            rule = dict(zip(_RULES, self.rule.split("-"), strict=True))
        preference = {"rule": rule, "noise": self.noise, "sources": ["rule"]}
        training: dict[str, Any] = {"effort": effort}
        if method == "regretnet":
            training["regret_budget"] = self.regretnet_regret_max
        elif method != "truthful":
            training |= {"recipe": "paper", "preference_multipliers": self.table == "3"}
            preference["explicit"] = method == "paper-explicit"
        return self._spec(self.row, method, preference, training)

    def reference(self, method: str, effort: float) -> SlotsSpec:
        """The same auction with all three rules known and enforced."""
        preference = {"rule": dict.fromkeys(_RULES, 1), "explicit": True, "sources": ["rule"]}
        name = self.row.replace(self.rule, "all-known")
        return self._spec(name, method, preference, {"effort": effort})

    def _spec(
        self, name: str, method: str, preference: dict[str, Any], training: dict[str, Any]
    ) -> SlotsSpec:
        slots = [f"slot{number + 1}" for number in range(self.slots)]
        auction = {"slots": slots, "bidders": self.bidders, "demand": self.demand}
        uniform: list[Any] = [2, 3] if self.demand == "unit" else [0, 1]
        if self.first_bidder_scale > 1:
            auction["bidders"] = ["first", "second"]
            uniform = [[0, self.first_bidder_scale], uniform]
        return SlotsSpec.model_validate(
            {
                "name": name,
                "family": "truthful" if method == "truthful" else "regretnet",
                "auction": auction,
                "values": {"uniform": uniform},
                "preference": preference,
                "training": training,
            }
        )


def experiments() -> list[Experiment]:
    lines = files(__package__).joinpath("published.csv").read_text(encoding="utf-8").splitlines()
    return [
        Experiment.model_validate({name: cell for name, cell in row.items() if cell})
        for row in csv.DictReader(lines)
    ]


def select(tables: Sequence[str], rows: Sequence[str]) -> list[Experiment]:
    """`rows` are parts of names, and may have wildcards."""
    chosen = [each for each in experiments() if not tables or each.table in tables]
    matches = {
        row: [each for each in chosen if fnmatch(each.row, f"*{row.lower()}*")] for row in rows
    }
    for row, found in matches.items():
        if not found:
            hint = nearest(row, [each.row for each in chosen])
            raise InvalidInputError(f'no row matches "{row}"; the nearest is "{hint}". See --list')
    return [each for each in chosen if not rows or any(each in found for found in matches.values())]
