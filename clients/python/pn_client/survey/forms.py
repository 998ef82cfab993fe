"""What a page sends back. It carries its own question, so an answer outlasts a restart."""

import base64
import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

from google.protobuf.message import DecodeError

from pn_client.label_grid import LabelGrid
from pn_client.picture import sides_of
from pn_client.survey.codes import CODE_PATTERN
from pn_common.labels import MAX_FREE_TEXT_LENGTH
from preferencenet.v1.labels_pb2 import Allocation, Question

_PLACE = re.compile(rf"({CODE_PATTERN})\.([0-9]{{1,4}})")
_QUESTION_ID = re.compile(r"q[0-9a-f]{16}")


@dataclass(frozen=True)
class Place:
    """A person, and the index of a page. Both the cookie and each form hold one."""

    code: str
    step: int

    def __str__(self) -> str:
        return f"{self.code}.{self.step}"

    @classmethod
    def read(cls, text: str, pages: int) -> Self | None:
        found = _PLACE.fullmatch(text)
        return cls(found[1], int(found[2])) if found and int(found[2]) < pages else None


@dataclass(frozen=True)
class Form:
    place: Place | None
    choice: str
    """The button: "0" or "1" for an answer, "skip", "back", or empty for going on."""
    text: str
    question: str
    previous: str
    """The question of the page before. Both are as `encode_question` gives them."""

    @classmethod
    def read(cls, fields: Mapping[str, str], pages: int) -> Self:
        typed = fields.get("text", "")
        visible = "".join(c for c in typed if c in "\n\t" or unicodedata.category(c) != "Cc")
        return cls(
            Place.read(fields.get("page", ""), pages),
            fields.get("choice", ""),
            visible.strip()[:MAX_FREE_TEXT_LENGTH],
            fields.get("question", ""),
            fields.get("previous", ""),
        )


def encode_question(question: Question | None) -> str:
    return base64.urlsafe_b64encode(question.SerializeToString()).decode() if question else ""


def decode_question(text: str, grid: LabelGrid, sides: int) -> Question | None:
    """None unless this survey could have asked it, since a browser can send anything."""
    try:
        question = Question.FromString(base64.urlsafe_b64decode(text))
    except ValueError, DecodeError:
        return None
    shown = sides_of(question)
    fits = len(shown) == sides and all(_fits(side, grid) for side in shown)
    return question if fits and _QUESTION_ID.fullmatch(question.id) else None


def _fits(side: Allocation, grid: LabelGrid) -> bool:
    cells = side.bidders * len(side.slots)
    return (
        (tuple(side.slots), tuple(side.bidder_ids)) == (grid.layout.slots, grid.layout.bidder_ids)
        and 1 <= side.bidders <= grid.seats
        and len(side.shares) == cells
        and len(side.eligible) in (0, cells)
        and all(0 <= share <= 1 for share in side.shares)
    )
