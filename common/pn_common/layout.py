"""The names of a table's columns and rows, which label files and the label store share."""

import json
from dataclasses import dataclass
from typing import Self

from pn_common.errors import InvalidInputError


@dataclass(frozen=True)
class Layout:
    """A column for each slot, and a row for each bidder. Interchangeable bidders have no ids."""

    slots: tuple[str, ...]
    bidder_ids: tuple[str, ...] = ()

    def to_json(self) -> str:
        """As a label file holds it."""
        return json.dumps({"slots": self.slots, "bidder_ids": self.bidder_ids})

    @classmethod
    def from_json(cls, text: str) -> Self:
        try:
            given = json.loads(text)
        except ValueError, RecursionError:
            given = None
        match given:
            case {"slots": [_, *_] as slots, "bidder_ids": [*bidder_ids]} if all(
                isinstance(name, str) and name == name.encode(errors="replace").decode()
                for name in (*slots, *bidder_ids)
            ):
                return cls(tuple(slots), tuple(bidder_ids))
        raise InvalidInputError('it must be like {"slots": ["women", "men"], "bidder_ids": []}')
