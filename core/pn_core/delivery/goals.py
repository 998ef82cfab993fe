"""The `[delivery]` table and the `[[goals]]` of a ranked auction's spec."""

import json
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from pn_core.records import BIDDER, MAX_ID_LENGTH
from pn_core.settings import AnyCase, Id, Section, Share, distinct, lowered, require

MAX_GOALS = 16
_MAX_REMEMBERED = 10_000
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
_LONGEST_WINDOW_S = 366 * 86_400


class DeliverySettings(Section):
    """The `[delivery]` table."""

    window: str = "7d"
    count: Annotated[Literal["awards", "reports"], AnyCase] = "awards"

    @property
    def window_s(self) -> int:
        return _seconds(self.window)

    @field_validator("window", mode="before")
    @classmethod
    def _duration(cls, window: Any) -> Any:
        require(1 <= _seconds(str(window)) <= _LONGEST_WINDOW_S, "give from 1s to 366d")
        return window


def _seconds(duration: str) -> int:
    found = re.fullmatch(r"([0-9]{1,9}) ?([smhdw])", duration)
    if not found:
        raise ValueError('give a whole number and s, m, h, d or w, such as "7d" or "12h"')
    return int(found[1]) * _SECONDS[found[2]]


class _Memo[Answer](dict[str, Answer]):
    """A function's answers. Mapping `__getitem__` over a column runs no Python once they are in."""

    def __init__(self, function: Callable[[str], Answer]) -> None:
        self._function = function

    def __missing__(self, value: str) -> Answer:
        answer = self._function(value)
        if len(self) < _MAX_REMEMBERED and len(value) <= MAX_ID_LENGTH:
            self[value] = answer
        return answer


_fold = _Memo(lambda value: value.strip().casefold()[:MAX_ID_LENGTH]).__getitem__


def comparable(key: str, values: Iterable[str]) -> Iterable[str]:
    """Values as goals compare them. As in the auction, only a bidder's id has to be exact."""
    return values if key == BIDDER else map(_fold, values)


class SegmentColumns:
    """Each segment's column in the ledger, in any letter case. The last is for an unknown one."""

    def __init__(self, segments: Sequence[str]) -> None:
        self.unknown = len(segments)
        self._columns = {_fold(segment): column for column, segment in enumerate(segments)}

    def of(self, segment: str) -> int:
        return self._columns.get(_fold(segment), self.unknown)

    def has(self, segment: str) -> bool:
        return _fold(segment) in self._columns


@dataclass(frozen=True)
class Scope:
    """Whose exposure a goal counts, and under what names. Equal scopes share their history."""

    where: tuple[tuple[str, frozenset[str]], ...]
    per: str | None
    """The attribute whose values are counted apart. None counts those in `where` and the rest."""

    @cached_property
    def tests(self) -> list[tuple[str, Callable[[str], bool]]]:
        """For each key of `where`: whether a value, as a request spells it, is a wanted one."""

        def test(key: str, wanted: frozenset[str]) -> Callable[[str], bool]:
            if key == BIDDER:
                return wanted.__contains__
            return _Memo(lambda value: _fold(value) in wanted).__getitem__

        return [(key, test(key, wanted)) for key, wanted in self.where]

    @cached_property
    def key(self) -> str:
        """Names the scope in the ledger's store, so its form may not change."""
        return json.dumps([self.per, {key: sorted(values) for key, values in self.where}])


def _listed(values: Any) -> Any:
    """One value or several, with TOML's numbers and booleans as they read in a request."""
    values = values if isinstance(values, list | tuple) else [values]
    return [json.dumps(value) if isinstance(value, int | float) else value for value in values]


_Values = Annotated[tuple[Id, ...], BeforeValidator(_listed), Field(min_length=1)]


class _Goal(Section):
    name: Id
    where: dict[str, _Values] = Field(default_factory=dict)
    """It covers the candidates that have one of the given values for every key."""
    min_exposure: Annotated[float, Field(gt=0)] = 300
    """Steering starts at once, and judging from this exposure on."""

    @property
    def covers(self) -> str:
        """`where` in words."""
        return " and ".join(f"{key} {' or '.join(each)}" for key, each in self.where.items())

    def _scope(self, per: str | None) -> Scope:
        keys = sorted(self.where)
        return Scope(tuple((key, frozenset(comparable(key, self.where[key]))) for key in keys), per)

    def _among(self, target: str) -> str:
        return f"with {self.covers}, {target}" if self.where else target


class ParityGoal(_Goal):
    """Each bidder's exposure splits over the segments as the audience does."""

    kind: Literal["parity"] = "parity"
    tolerance: Annotated[float, Field(gt=0, lt=1)] = 0.05

    @property
    def scope(self) -> Scope:
        return self._scope(BIDDER)

    @property
    def target(self) -> str:
        points = f"{100 * self.tolerance:g} points"
        return self._among(f"each bidder's exposure is within {points} of the audience's mix")


class ShareGoal(_Goal):
    """The candidates in `where` get a share of all exposure."""

    kind: Literal["share"] = "share"
    at_least: Share | None = None
    at_most: Share | None = None

    @property
    def bounds(self) -> tuple[float, float]:
        return self.at_least or 0.0, 1.0 if self.at_most is None else self.at_most

    @property
    def scope(self) -> Scope:
        return self._scope(None)

    @property
    def target(self) -> str:
        given = {"at least": self.at_least, "at most": self.at_most}
        limits = [f"{word} {100 * share:g}%" for word, share in given.items() if share is not None]
        return f"ads with {self.covers} get {' and '.join(limits)} of all exposure"

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        low, high = self.bounds
        require(self.where, 'a share goal needs where, such as { size = "small" }')
        require((low, high) != (0, 1), "a share goal needs at_least above 0, or at_most under 1")
        require(low < high, "at_least must be under at_most, with room between 0 and 1")
        return self


class LearnedGoal(_Goal):
    """The scorer that was learned from people's labels passes what is delivered."""

    kind: Literal["learned"] = "learned"
    per: Id = BIDDER

    @property
    def scope(self) -> Scope:
        return self._scope(self.per)

    @property
    def target(self) -> str:
        judged = "each bidder's exposure" if self.per == BIDDER else f"exposure by {self.per}"
        return self._among(f"the scorer learned from labels passes {judged}")


def _with_known_kind(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    kind = lowered(given.get("kind"))
    require(kind in ("parity", "share", "learned"), 'kind must be "parity", "share" or "learned"')
    return {**given, "kind": kind}


Goal = Annotated[
    ParityGoal | ShareGoal | LearnedGoal,
    Field(discriminator="kind"),
    BeforeValidator(_with_known_kind),
]


def check_goals(goals: Sequence[Goal], attributes: Sequence[str], segments: Sequence[str]) -> None:
    """Raises ValueError where the goals do not fit each other, or the `[auction]` table."""
    require(len(goals) <= MAX_GOALS, f"there are {len(goals)} goals, and the limit is {MAX_GOALS}")
    require(distinct([goal.name for goal in goals]), "two goals have the same name")
    require(
        sum(goal.kind == "learned" for goal in goals) <= 1,
        "only one goal can be learned, because a mechanism has one set of labels",
    )
    for goal in goals:
        for key in [*goal.where, goal.scope.per or BIDDER]:
            require(
                key == BIDDER or key in attributes,
                f'the goal {goal.name} uses "{key}": add it to auction.attributes',
            )
        require(
            goal.scope.per != BIDDER or len(segments) >= 2,
            f"the goal {goal.name} compares segments: name two or more in auction.segments",
        )
