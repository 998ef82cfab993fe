"""The pages of a survey, in order: a welcome, examples, questions and checks, and a closing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pn_client._requests import Kind
from pn_client.picture import Picture, percent
from preferencenet.v1.auction_pb2 import Mechanism
from preferencenet.v1.labels_pb2 import ANSWER_A_FAIRER, ANSWER_FAIR, Allocation, Label


@dataclass(frozen=True)
class Page:
    template: Literal["welcome", "example", "question", "closing", "done"]
    heading: str = ""
    pictures: Sequence[Picture] = ()
    """Empty on a page whose question is a different one for each person."""
    text: str = ""
    number: int = 0
    """Among the examples, or among the questions and checks; from 1."""
    right_choice: int | None = None
    """Which of the two buttons is right, on an attention check or an operator's example."""


@dataclass(frozen=True)
class Script:
    mechanism: str
    kind: Kind
    definition: str
    pages: Sequence[Page]

    def count(self, template: str) -> int:
        return sum(page.template == template for page in self.pages)


def write_script(
    mechanism: Mechanism, kind: Kind, definition: str, examples: Sequence[Label], count: int
) -> Script:
    drawing = _Drawing(mechanism)
    asked: list[Page] = [Page("question", _QUESTION[kind])] * count
    # The right answers differ, so that always pressing one button fails.
    asked.insert(count * 3 // 4, drawing.check(kind, right_choice=0))
    asked.insert(count // 4, drawing.check(kind, right_choice=1))
    worked = [_operators_example(label) for label in examples] or drawing.examples(kind)
    pages = [
        Page("welcome", pictures=[drawing.first_picture()]),
        *(replace(page, number=number) for number, page in enumerate(worked, 1)),
        *(replace(page, number=number) for number, page in enumerate(asked, 1)),
        Page("closing"),
        Page("done"),
    ]
    return Script(mechanism.name, kind, definition, pages)


_QUESTION = {"verdict": "Is this fair?", "comparison": "Which is fairer?"}


def _operators_example(label: Label) -> Page:
    sides = [label.a, label.b] if label.HasField("b") else [label.a]
    return Page(
        "example",
        _QUESTION["comparison" if len(sides) == 2 else "verdict"],
        [Picture.of(side) for side in sides],
        label.free_text,
        right_choice=0 if label.answer in (ANSWER_FAIR, ANSWER_A_FAIRER) else 1,
    )


class _Drawing:
    """Made-up allocations in a mechanism's own names. They teach the picture, never a view."""

    def __init__(self, mechanism: Mechanism) -> None:
        self._mechanism = mechanism
        self._slots = mechanism.slots[:2]
        self._name = self.first_picture().advertisers[0].name

    def first_picture(self) -> Picture:
        return self._picture([0.5, 0.3], [0.3, 0.7])

    def examples(self, kind: Kind) -> list[Page]:
        even, uneven = self._picture([0.6, 0.6], [0.4, 0.4]), self._picture([0.8, 0.1], [0.1, 0.7])
        gaps = self._picture([0.3, 0.3], [None, 0.4])
        look = (
            "Look at how large each advertiser's part is, whether it changes from one bar to the "
            "next, and how much stays unsold. You decide which of these matter."
        )
        unsold = (
            "The striped part of a bar is unsold: no ad is shown there. An advertiser marked "
            "“no bid” made no valid offer for that space, so it could not have been given any."
        )
        if kind == "verdict":
            first = f"{self._describe(uneven)} {look}"
            second = f"{self._describe(gaps)} {unsold}"
            shown = [[uneven], [gaps]]
        else:
            first = (
                f"In option 1, {self._describe(even)} In option 2, {self._describe(uneven)} {look}"
            )
            second = f"In option 1, {self._describe(gaps)} {unsold} If it is a tie, pick either."
            shown = [[even, uneven], [gaps, even]]
        return [
            Page("example", "Reading the bars", shown[0], first),
            Page("example", "Unsold space and missing bids", shown[1], second),
        ]

    def check(self, kind: Kind, right_choice: int) -> Page:
        """A question of fact, which has one answer whatever one's view of fairness."""
        more, less = self._picture([0.8, 0.8], [0.1, 0.1]), self._picture([0.1, 0.1], [0.8, 0.8])
        pictures = [less, more] if right_choice else [more, less]
        slot = f"“{self._slots[0]}”"
        if kind == "verdict":
            heading, pictures = f"Does {self._name} get more than half of {slot}?", pictures[:1]
        else:
            heading = f"In which option does {self._name} get more of {slot}?"
        return Page("question", heading, pictures, right_choice=right_choice)

    def _describe(self, picture: Picture) -> str:
        shares = [f"{percent(bar.parts[0].share or 0)} of “{bar.slot}”" for bar in picture.bars]
        return f"{self._name} gets {' and '.join(shares)}."

    def _picture(self, *rows: list[float | None]) -> Picture:
        rows = rows[: self._mechanism.seats]
        cells = [share for row in rows for share in row[: len(self._slots)]]
        allocation = Allocation(
            bidders=len(rows),
            shares=[share or 0.0 for share in cells],
            eligible=[share is not None for share in cells],
            slots=self._slots,
            bidder_ids=self._mechanism.bidder_ids,
        )
        return Picture.of(allocation)
