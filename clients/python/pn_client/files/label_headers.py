"""Which column of a label file holds what, in our own layout and in those of labelling tools."""

import re
from collections.abc import Sequence
from functools import lru_cache

from pn_client.files.label_columns import SHARE_HEADER
from pn_client.files.label_tools import chosen_words, is_rejected
from pn_common.columns import Choices, Columns, MissingColumnError
from pn_common.errors import InvalidInputError
from pn_common.numerals import is_missing
from pn_common.tables import Row
from pn_common.text import bare, fold, listed, quote
from preferencenet.v1 import labels_pb2 as pb

VOTE_HEADERS = {
    pb.ANSWER_FAIR: "votes_fair",
    pb.ANSWER_UNFAIR: "votes_unfair",
    pb.ANSWER_A_FAIRER: "votes_a",
    pb.ANSWER_B_FAIRER: "votes_b",
}
OPPOSITE = {
    pb.ANSWER_FAIR: pb.ANSWER_UNFAIR,
    pb.ANSWER_UNFAIR: pb.ANSWER_FAIR,
    pb.ANSWER_A_FAIRER: pb.ANSWER_B_FAIRER,
    pb.ANSWER_B_FAIRER: pb.ANSWER_A_FAIRER,
}
ANSWER_WORDS = {
    pb.ANSWER_UNSPECIFIED: ("", "skip", "skipped", "na", "unsure", "unspecified"),
    pb.ANSWER_FAIR: ("fair", "yes", "y", "true"),
    pb.ANSWER_UNFAIR: ("unfair", "notfair", "no", "n", "false"),
    pb.ANSWER_A_FAIRER: ("a", "afairer", "aisfairer", "optiona", "allocationa"),
    pb.ANSWER_B_FAIRER: ("b", "bfairer", "bisfairer", "optionb", "allocationb"),
}
"""The first is the one that an export writes."""
CHECK_WORDS = {pb.ATTENTION_CHECK_PASSED: "passed", pb.ATTENTION_CHECK_FAILED: "failed"}

_ANSWERS = {word: answer for answer, words in ANSWER_WORDS.items() for word in words}
_YES_OR_NO = {"yes", "y", "true", "no", "n", "false"}
_SIGNS = {"1": "fair", "1.0": "fair", "0": "unfair", "0.0": "unfair", "?": "skip"}
_LABELLER = "labeller labeller_id labeler labeler_id"
_PEOPLE = ("worker", "annotator", "rater", "participant", "respondent", "user")
_SAID = ["answer", "votes", *VOTE_HEADERS.values(), "attention_check", "free_text", "labeller"]
_USUAL_NAMES = {
    role: role for role in (*_SAID, "basis", "layout", "question_id", "was_cancelled")
} | {
    "answer": "answer is_fair",
    "labeller": f"{_LABELLER} {' '.join(f'{person}_id {person}' for person in _PEOPLE)} "
    "completed_by prolific_pid username email_address email",
    "create_time": "create_time created_at timestamp submit_time recorded_date end_date start_date",
    "submission": "annotation_id assignment_id response_id",
    "status": "assignment_status status",
}
"""A `submission` is a tool's own id for one person's answer."""
_PERSON_LIKE = re.compile(
    "|".join(
        [
            *_PEOPLE,
            "label+er|judge|voter|reviewer|contributor|person|subject|email|name$",
            "^coder|evaluator|assessor|prolific",
        ]
    )
)
_TOOL_PREFIX = re.compile(r"^(?:Input\.|Answer\.|INPUT:|OUTPUT:|ASSIGNMENT:)")
"""As MTurk and Toloka write them."""
_INPUT = ("Input.", "INPUT:")


@lru_cache(maxsize=64)
def answer_in(cell: str) -> pb.Answer.ValueType | None:
    if is_missing(cell):
        return pb.ANSWER_UNSPECIFIED
    if cell[0] in "[{" and (words := chosen_words(cell)):
        # Not yes or no, which may answer another question of the same form.
        said = {_ANSWERS.get(word) for word in map(fold, words) if word not in _YES_OR_NO} - {
            None,
            pb.ANSWER_UNSPECIFIED,
        }
        return said.pop() if len(said) == 1 else None
    word = fold(_SIGNS.get(cell, cell)).removeprefix("answer")
    return _ANSWERS.get(word) if word else None


class LabelColumns(Columns):
    """`shares` is the header with only the names that may be a share's, such as `a_1_top`."""

    USUAL_NAMES = _USUAL_NAMES

    def __init__(self, header: Sequence[str], choices: Choices) -> None:
        mapped_shares = list(filter(SHARE_HEADER.fullmatch, choices.given))
        choices.check_roles([*_USUAL_NAMES, "id", *mapped_shares])
        names = [bare(_TOOL_PREFIX.sub("", title)) for title in header]
        super().__init__(header, choices, names)
        self.shares = [""] * len(header)
        for place in self.free():
            self.shares[place] = names[place]
        for name in mapped_shares:
            self.shares[self.places.pop(name)[0]] = name
        if not any(map(SHARE_HEADER.fullmatch, self.shares)):
            raise MissingColumnError(
                "it needs a header with columns like a_<bidder>_<slot>; map others with "
                "--column a_1_SLOT=HEADER"
            )
        for role in ("basis", "layout", "question_id"):
            self.find(role)
        # A task's own data may hold an expected answer and its author, which are not this person's.
        for place in (at for at, title in enumerate(header) if title.startswith(_INPUT)):
            self._names[place] = ""
        if self.find("submission"):
            self.find("labeller", "annotator")
        for role in _USUAL_NAMES:
            self.find(role)
        self._given = choices.given
        self.time_is_certain = "create_time" in {*choices.given, *header}
        self.labeller_is_ours = self._named("labeller", _LABELLER)

    def settle(
        self, shares: list[int], questions: list[Row], sample: list[Row], has_labeller: bool
    ) -> None:
        """Find what the header alone does not show, once the shares have their columns."""
        self.places["shares"] = shares
        for answer, name in VOTE_HEADERS.items():
            if name in self and VOTE_HEADERS[OPPOSITE[answer]] not in self:
                raise InvalidInputError(f"the column {VOTE_HEADERS[OPPOSITE[answer]]} is missing")
        if self._named("submission", "assignment_id"):
            self.find("reject")
        # An id that is a plain number starts again in the next survey or installation.
        self._is_numbered = all(row["submission"].isdigit() for row in sample if row["submission"])
        if self._named("submission", "response_id"):
            if self._is_numbered:
                del self.places["submission"]
            elif not has_labeller:  # Each response to a survey is one person's.
                self.places.setdefault("labeller", self.places["submission"])
        accepted = [row for row in sample if not is_rejected(row)] or sample
        if not self.of("answer", *VOTE_HEADERS.values()):
            self._take_answer(self._like_answers(questions[:1], accepted))
        elif self._named("submission", "annotation_id") and self._named("answer", "answer"):
            # Label Studio's CSV does not show which columns were the task's own data.
            self._take_answer(self.of("answer") + self._like_answers([], accepted))
        filled = [place for place in self.free() if any(row[place] for row in sample)]
        is_empty = "labeller" in self and not any(row["labeller"] for row in sample)
        if (self.lacks_labeller or (is_empty and not self.labeller_is_ours)) and not has_labeller:
            for place in filled:
                if _PERSON_LIKE.search(fold(self.header[place])):
                    raise InvalidInputError(
                        f"the column {quote(self.header[place])} may say who answered. If so, pass "
                        "--column labeller=HEADER. If not, pass --labeller ID or --ignore HEADER"
                    )
        # In another tool's file, `id` is a task's or a row's, which other people's files repeat.
        unmarked = not (has_labeller or "labeller" in self or len(filled) > 1)
        ours = (unmarked or self.labeller_is_ours) and "submission" not in self
        self.find("id", "label_id", *["id"] * ours)

    @property
    def lacks_labeller(self) -> bool:
        """Whether the rows are single people's answers, and nothing says whose."""
        return not self.of("labeller", "votes", *VOTE_HEADERS.values())

    def distinguishing(self) -> list[tuple[str, int]]:
        """The names and places of the other columns that tell two rows with one answer apart.

        A submission's id outlasts changes to the rest, such as its approval.
        """
        known = self.ignored.union(self.of(*_SAID, "shares", "basis", "layout"))
        others = set(range(len(self.header))) - known
        if "submission" in self:
            others = {*self.of("submission", *["create_time"] * self._is_numbered)}
        return sorted((fold(self.header[place]), place) for place in others)

    def _named(self, role: str, names: str) -> bool:
        return role in self and fold(self.header[self[role]]) in map(fold, names.split())

    def _like_answers(self, questions: list[Row], sample: list[Row]) -> list[int]:
        """The columns of answers in words whose question or answers speak of fairness."""
        found = []
        for place in (at for at in self.free() if not self.header[at].startswith(_INPUT)):
            cells = {row[place] for row in sample} - {""}
            words = " ".join([self.header[place], *(row[place] for row in questions), *cells])
            in_words = all(cell not in _SIGNS and answer_in(cell) is not None for cell in cells)
            asks = re.findall("(?:un|not )?fair", words.casefold())
            # "Yes" to "Is this unfair?" would be read the wrong way round.
            is_clear = set(asks) == {"fair"} or "fair" in fold("".join(cells))
            if fold(self.header[place]) in ("choice", "label", "preference"):
                is_clear |= _YES_OR_NO.isdisjoint(map(fold, cells))
            if in_words and is_clear and any(map(answer_in, cells)):
                found.append(place)
        return found

    def _take_answer(self, found: list[int]) -> None:
        if len(found) != 1 and "answer" not in self._given:
            titles = listed([self.header[place] for place in found or self.free()], 20)
            raise InvalidInputError(
                "it needs a header with answer, or with vote counts such as votes_a and votes_b. "
                f"Pass --column answer=HEADER to pick one of: {titles}"
            )
        self.places["answer"] = found[:1]
