"""Which column of a table holds what: as the user says, or else by its usual names."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from pn_common.errors import InvalidInputError
from pn_common.text import bare, fold, listed, quote

Column = str | int
"""A header, or a position from 1."""


class MissingColumnError(InvalidInputError):
    """A row lacks a column that is needed, so the header may yet be further down."""


def no_header(path: object, header: list[str], cause: object) -> MissingColumnError:
    return MissingColumnError(f"{path}: {cause}. Its columns are {listed(header, 20)}")


@dataclass(frozen=True)
class Choices:
    """What a user says about a table's columns: those of each role, and those to set aside."""

    given: Mapping[str, Sequence[Column]] = field(default_factory=dict)
    ignore: Sequence[Column] = ()
    unit: str | None = None
    """Of the money columns whose header states none. Units of the currency, if nobody says."""

    @classmethod
    def of_options(
        cls, pairs: Iterable[str], ignore: Iterable[str], unit: str | None = None
    ) -> Self:
        """From `--column ROLE=COLUMN` and `--ignore COLUMN`."""
        given: dict[str, list[Column]] = {}
        for pair in pairs:
            role, _, column = pair.partition("=")
            if not (role and column):
                raise InvalidInputError(f"--column is {quote(pair)}; give one like bid=CPM")
            given.setdefault(role, []).append(_typed(column))
        return cls(given, list(map(_typed, ignore)), unit)

    def check_roles(self, known: Sequence[str]) -> None:
        for role, columns in self.given.items():
            if role not in known:
                raise InvalidInputError(f"--column has no {quote(role)}; it has {', '.join(known)}")
            if len(columns) > 1 and role != "auction":
                raise InvalidInputError(f"--column gives {role} twice; only auction takes several")

    @property
    def by_position(self) -> bool:
        columns = [column for some in self.given.values() for column in some]
        return bool(columns) and all(isinstance(column, int) for column in columns)


def _typed(column: str) -> Column:
    return int(column) if re.fullmatch("[1-9][0-9]{0,4}", column) else column


class Columns:
    """Gives each role, such as "bidder", its places in a header, and remembers which are used.

    `names` is the header as it is compared with a role's usual names.
    """

    USUAL_NAMES: Mapping[str, str] = {}
    """The headers that a role is known by, in order of preference. By default, its own name."""

    def __init__(self, header: Sequence[str], choices: Choices, names: Iterable[str]) -> None:
        self.header = header
        self._names = list(map(fold, names))
        self.places = {
            role: list(map(self._place, columns)) for role, columns in choices.given.items()
        }
        self.ignored = {place for column in choices.ignore for place in self._matches(column)}

    def __contains__(self, role: str) -> bool:
        return role in self.places

    def __getitem__(self, role: str) -> int:
        return self.places[role][0]

    def get(self, role: str) -> int | None:
        return places[0] if (places := self.places.get(role)) else None

    def of(self, *roles: str) -> list[int]:
        return [place for role in roles for place in self.places.get(role, ())]

    @property
    def used(self) -> set[int]:
        return set(self.of(*self.places))

    def free(self) -> list[int]:
        """The columns that are neither used nor set aside."""
        taken = self.ignored | self.used
        return [place for place in range(len(self.header)) if place not in taken]

    def find(self, role: str, *names: str) -> bool:
        """Give a role without a column the first free one with these names, or its usual ones."""
        free = self.free()
        for name in map(fold, names or self.USUAL_NAMES.get(role, role).split()):
            if role not in self and (found := [at for at in free if self._names[at] == name]):
                self.places[role] = [self._only(found)]
        return role in self

    def require(self, *roles: str) -> None:
        if missing := [role for role in roles if not self.find(role)]:
            raise MissingColumnError(f"it has no column for {listed(missing, 9, ' or ')}")

    def summary(self) -> str:
        used = []
        for role in filter(self.of, self.places):
            titles = listed([self.header[place] for place in self.of(role)], 40, " + ")
            used.append(titles if fold(titles) == fold(role) else f"{titles} as {role}")
        taken = self.used
        ignored = [title for place, title in enumerate(self.header) if title and place not in taken]
        return f"Columns used: {', '.join(used)}. Ignored: {listed(ignored, 40)}."

    def _matches(self, column: Column) -> list[int]:
        if isinstance(column, int):
            return [column - 1] if 0 < column <= len(self.header) else []
        folded = fold(column)
        for wanted, titles in (
            (column, self.header),
            (folded, map(fold, self.header)),
            (fold(bare(column)), (fold(bare(title)) for title in self.header)),
            (folded, self._names),
        ):
            if found := [place for place, title in enumerate(titles) if title == wanted]:
                return found
        return []

    def _place(self, column: Column) -> int:
        if not (found := self._matches(column)):
            name = column if isinstance(column, int) else quote(column)
            raise MissingColumnError(f"it has no column {name}")
        return self._only(found)

    def _only(self, found: list[int]) -> int:
        if len(found) > 1:
            first, second = (f"{place + 1} ({quote(self.header[place])})" for place in found[:2])
            raise InvalidInputError(
                f"columns {first} and {second} can mean the same; ignore one, by its position"
            )
        return found[0]
