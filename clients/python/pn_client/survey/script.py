"""The pages of a survey, in order: a welcome, examples, questions and checks, and a closing."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from pn_client._requests import Kind
from pn_client.label_grid import LabelGrid
from pn_client.picture import Picture, percent, sides_of
from pn_client.survey.wording import Wording, wording_for
from preferencenet.v1 import labels_pb2 as pb

_QUESTION = {"verdict": "Is this fair?", "comparison": "Which is fairer?"}
_UNDECIDED = {
    "verdict": "If you cannot say, choose “Not sure”.",
    "comparison": "If neither is fairer, choose “About the same”.",
}
_GAPS = (
    "The striped part of a bar is unsold: no ad is shown there. An advertiser marked “no bid” made "
    "no valid offer for that space, so it could not have been given any."
)


@dataclass(frozen=True)
class SurveyPage:
    template: Literal["welcome", "example", "question", "closing", "done"]
    heading: str = ""
    pictures: Sequence[Picture] = ()
    text: str = ""
    number: int = 0
    """Among the examples, or among the questions and checks; from 1."""
    right_choice: int | None = None
    """Which of the two buttons is right, on an attention check or an operator's example."""

    @property
    def is_personal(self) -> bool:
        """Whether its question comes from the server, and is a different one for each person."""
        return self.template == "question" and not self.pictures


@dataclass(frozen=True)
class Script:
    mechanism: str
    grid: LabelGrid
    wording: Wording
    kind: Kind
    definition: str
    pages: Sequence[SurveyPage]

    def count(self, template: str) -> int:
        return sum(page.template == template for page in self.pages)


def write_script(
    mechanism: str,
    grid: LabelGrid,
    kind: Kind,
    definition: str,
    examples: Sequence[pb.Label],
    count: int,
) -> Script:
    lessons = _Lessons(grid, kind)
    asked: list[SurveyPage] = [SurveyPage("question", _QUESTION[kind])] * count
    # The right answers differ, so that always pressing one button fails.
    asked.insert(count * 3 // 4, lessons.check(right_choice=0))
    asked.insert(count // 4, lessons.check(right_choice=1))
    worked = [_operators_example(label, grid, kind) for label in examples] or lessons.examples()
    pages = [
        SurveyPage("welcome", pictures=[lessons.picture([0.55, 0.3], [0.3, 0.7])]),
        *(replace(page, number=number) for number, page in enumerate(worked, 1)),
        *(replace(page, number=number) for number, page in enumerate(asked, 1)),
        SurveyPage("closing"),
        SurveyPage("done"),
    ]
    return Script(mechanism, grid, wording_for(grid), kind, definition, pages)


def _operators_example(label: pb.Label, grid: LabelGrid, kind: Kind) -> SurveyPage:
    return SurveyPage(
        "example",
        _QUESTION[kind],
        [Picture.of(side, grid.delivery_rows) for side in sides_of(label)],
        label.free_text,
        right_choice=0 if label.answer in (pb.ANSWER_FAIR, pb.ANSWER_A_FAIRER) else 1,
    )


class _Lessons:
    """Made-up allocations in a mechanism's own names. They teach the picture, never a view."""

    def __init__(self, grid: LabelGrid, kind: Kind) -> None:
        self._grid = grid
        self._kind = kind
        self._wording = wording_for(grid)

    def examples(self) -> list[SurveyPage]:
        even, uneven = self.picture([0.6, 0.4], [0.6, 0.4]), self.picture([0.8, 0.1], [0.1, 0.7])
        look = (
            f"Look at {self._wording.what_to_look_at}. You decide which of these matter. "
            f"{_UNDECIDED[self._kind]}"
        )
        pages = [self._example("Reading the bars", [uneven, even], look)]
        if self._wording.has_gaps:
            gaps = self.picture([0.3, None], [0.3, 0.4])
            pages.append(self._example("Unsold space and missing bids", [gaps, even], _GAPS))
        return pages

    def check(self, right_choice: int) -> SurveyPage:
        """A question of fact, which has one answer whatever one's view of fairness."""
        more, less = self.picture([0.8, 0.1], [0.8, 0.1]), self.picture([0.1, 0.8], [0.1, 0.8])
        pictures = self._for_kind([less, more] if right_choice else [more, less])
        wording = self._wording
        asked = wording.check_verdict if self._kind == "verdict" else wording.check_comparison
        heading = asked.format(bar=more.bars[0].name, series=more.series[0].name)
        return SurveyPage("question", heading, pictures, right_choice=right_choice)

    def picture(self, *bars: list[float | None]) -> Picture:
        """Two bars of two parts each, as far as the grid has room. An ad's delivery is one bar."""
        grid = self._grid
        if grid.delivery_rows:  # Every showing belongs to somebody.
            bars = tuple([first, 1 - (first or 0)] for first, _ in bars)
        rows = list(bars[:1] if grid.basis == "bidder" else zip(*bars, strict=True))[: grid.seats]
        slots = grid.layout.slots[:2]
        cells = [share for row in rows for share in row[: len(slots)]]
        allocation = pb.Allocation(
            bidders=len(rows),
            shares=[share or 0.0 for share in cells],
            eligible=[share is not None for share in cells],
            basis=pb.BASIS_BIDDER if grid.basis == "bidder" else pb.BASIS_SLOT,
            slots=slots,
            bidder_ids=grid.layout.bidder_ids,
        )
        return Picture.of(allocation, grid.delivery_rows)

    def _for_kind(self, pictures: list[Picture]) -> list[Picture]:
        return pictures[:1] if self._kind == "verdict" else pictures

    def _example(self, heading: str, pictures: list[Picture], lesson: str) -> SurveyPage:
        shown = self._for_kind(pictures)
        places = ["Here"] if len(shown) == 1 else ["In option 1", "In option 2"]
        facts = [
            f"{place}, {self._facts(each)}." for place, each in zip(places, shown, strict=True)
        ]
        return SurveyPage("example", heading, shown, " ".join([*facts, lesson]))

    def _facts(self, picture: Picture) -> str:
        return ", and ".join(
            self._wording.fact.format(
                bar=bar.name, series=picture.series[0].name, share=percent(bar.parts[0].share or 0)
            )
            for bar in picture.bars
        )
