"""Which column of a table holds what: as the user says, or else by its usual names."""

import re
from collections.abc import Iterable, Mapping, Sequence

from pn_common.errors import InvalidInputError
from pn_common.tables import MissingColumnError, fold, quote

Column = str | int
"""A header, or a position from 1."""
_BRACKETS = re.compile(r"\s*[(\[][^()\[\]]{1,20}[)\]]$")


def bare(title: str) -> str:
    """A header without the unit in brackets that may end it, as in `Bid (USD)`."""
    return _BRACKETS.sub("", title[-600:])


class Columns:
    """Gives each role, such as "bidder", its places in a header, and remembers which are used.

    `names` is the header as it is compared with a role's usual names.
    """

    def __init__(
        self,
        header: Sequence[str],
        given: Mapping[str, Sequence[Column]],
        ignore: Iterable[Column] = (),
        names: Sequence[str] | None = None,
    ) -> None:
        self.header = header
        self._names = [fold(name) for name in names or map(bare, header)]
        self.places = {
            role: [self._place(column) for column in columns] for role, columns in given.items()
        }
        self._ignored = {place for column in ignore for place in self._matches(column)}

    def find(self, role: str, *names: str) -> int | None:
        """The column given for a role, or else the first of these names that is still free."""
        if role not in self.places:
            free = self.free()
            for name in map(fold, names):
                if found := [place for place in free if self._names[place] == name]:
                    self.places[role] = [self._only(found)]
                    break
        return self.places[role][0] if role in self.places else None

    def require(self, role: str, *names: str) -> int:
        if (place := self.find(role, *names)) is None:
            raise MissingColumnError(f"it has no column for {quote(role)}")
        return place

    def free(self) -> list[int]:
        """The columns that are neither used nor set aside."""
        taken = self._ignored.union(*self.places.values())
        return [place for place in range(len(self.header)) if place not in taken]

    @property
    def used(self) -> list[int]:
        return sorted({place for places in self.places.values() for place in places})

    def summary(self) -> str:
        used = [
            titles if fold(titles) == fold(role) else f"{titles} as {role}"
            for role, places in self.places.items()
            if (titles := _listed([self.header[place] for place in places], " + "))
        ]
        unused = sorted(set(range(len(self.header))).difference(self.used))
        ignored = _listed([self.header[place] for place in unused if self.header[place]], ", ")
        return f"Columns used: {', '.join(used)}. Ignored: {ignored or 'none'}."

    def _matches(self, column: Column) -> list[int]:
        if isinstance(column, int):
            return [column - 1] if 0 < column <= len(self.header) else []
        for spell in (str, fold, lambda title: fold(bare(title))):
            wanted = spell(column)
            if found := [at for at, title in enumerate(self.header) if spell(title) == wanted]:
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


def _listed(titles: list[str], gap: str, most: int = 40) -> str:
    more = f" and {len(titles) - most:,} more" if len(titles) > most else ""
    return gap.join(map(quote, titles[:most])) + more
