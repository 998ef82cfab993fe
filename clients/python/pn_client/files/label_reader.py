"""Reads a label file. The format is in docs/labelling.md."""

import hashlib
import re
from array import array
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from functools import lru_cache
from math import inf
from pathlib import Path

from pn_client.files.label_columns import SHARE_HEADER, Layout
from pn_client.files.label_shares import ShareReader
from pn_common.errors import InvalidInputError
from pn_common.labels import bad_id
from pn_common.numerals import Numerals
from pn_common.tables import OldTable, fold, quote, read_text, unguard_formula
from preferencenet.v1 import labels_pb2 as pb
from preferencenet.v1.auction_pb2 import Mechanism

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
    pb.ANSWER_A_FAIRER: ("a", "afairer", "aisfairer"),
    pb.ANSWER_B_FAIRER: ("b", "bfairer", "bisfairer"),
}
"""The first is the one that an export writes."""
CHECK_WORDS = {pb.ATTENTION_CHECK_PASSED: "passed", pb.ATTENTION_CHECK_FAILED: "failed"}

_ANSWERS = {word: answer for answer, words in ANSWER_WORDS.items() for word in words}
_SIGNS = {"1": "fair", "1.0": "fair", "0": "unfair", "0.0": "unfair", "-": "skip", "?": "skip"}
_CHECKS = {word: check for check, word in CHECK_WORDS.items()}
_TEXT_HEADERS = {
    "id": ("id", "label_id"),
    "labeller_id": ("labeller", "labeller_id", "labeler", "labeler_id"),
    "question_id": ("question_id",),
    "free_text": ("free_text",),
}
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}(,[0-9]{3}|\.(?!000)[0-9]{3})")
"""As a price this could be read in two ways, but votes are whole."""
_MAX_VOTES = 2**31 - 1


@lru_cache(maxsize=64)
def _answer(cell: str) -> pb.Answer.ValueType | None:
    word = fold(_SIGNS.get(cell, cell)).removeprefix("answer")
    return _ANSWERS.get(word) if word or not cell else None


def _is_header(names: list[str]) -> bool:
    answers = {"answer", *map(fold, VOTE_HEADERS.values())}
    return any(map(SHARE_HEADER.fullmatch, names)) and not answers.isdisjoint(map(fold, names))


class LabelFile:
    """Iterating gives the file's labels, and raises at the first bad row."""

    def __init__(self, path: Path, mechanism: Mechanism, basis: str | None = None) -> None:
        expected = (
            "a_<bidder>_<slot> columns, and answer or vote counts such as votes_a and votes_b"
        )
        self._table = table = OldTable(path, read_text(path), _is_header, expected)
        layout = Layout(tuple(mechanism.slots), tuple(mechanism.bidder_ids))
        self._shares = ShareReader(table, layout, mechanism.seats, basis)
        texts = {field: table.column(*names) for field, names in _TEXT_HEADERS.items()}
        self._text_at = {field: place for field, place in texts.items() if place is not None}
        votes = {answer: table.column(name) for answer, name in VOTE_HEADERS.items()}
        self._votes_at = {answer: place for answer, place in votes.items() if place is not None}
        for answer in self._votes_at:
            if OPPOSITE[answer] not in self._votes_at:
                raise InvalidInputError(
                    f"{path}: the column {VOTE_HEADERS[OPPOSITE[answer]]} is missing"
                )
        self._answer_at, self._count_at = table.column("answer"), table.column("votes")
        self._check_at, self._time_at = table.column("attention_check"), table.column("create_time")
        counts = [*self._votes_at.values(), self._count_at]
        self._numerals = Numerals(table, [place for place in counts if place is not None])
        name_at = {place: table.header[place].casefold() for place in self._shares.places}
        self._by_name = sorted(name_at, key=name_at.__getitem__)
        self._repeats: Counter[str] = Counter()
        names = sorted(map(fold, name_at.values()))
        self._header_digest = hashlib.blake2b(" ".join(names).encode(), digest_size=12)
        self.rows = self.unanswered = self.votes = 0

    def __iter__(self) -> Iterator[pb.Label]:
        self.rows = self.unanswered = self.votes = 0
        self._repeats.clear()
        for line, cells in self._table.rows([*self._shares.places, *self._votes_at.values()]):
            self.rows += 1
            label = self._label(line, cells)
            if label is None:
                self.unanswered += 1
                continue
            self.votes += label.votes + label.opposing_votes
            yield label

    def _label(self, line: int, cells: list[str]) -> pb.Label | None:
        label = pb.Label()
        for field, place in self._text_at.items():
            if text := unguard_formula(cells[place]):
                if field != "free_text" and (cause := bad_id(text)):
                    raise self._table.error(line, f"it {cause}", place)
                setattr(label, field, text)
        self._read_answer(line, cells, label)
        share_at = {}
        if self._check_at is not None and (cell := cells[self._check_at]):
            if fold(cell) not in _CHECKS or label.answer or not label.labeller_id:
                cause = "it must be passed or failed, in a row with a labeller and no answer"
                raise self._table.error(line, cause, self._check_at)
            label.attention_check = _CHECKS[fold(cell)]
        elif label.answer:
            share_at = self._shares.read(line, cells, label)
        elif not label.free_text or any(cells[place] for place in self._shares.places):
            return None
        if self._time_at is not None and (cell := cells[self._time_at]):
            try:
                time = datetime.fromisoformat(cell)
                label.create_time.FromDatetime(time if time.tzinfo else time.replace(tzinfo=UTC))
            except (ValueError, OverflowError):
                cause = (
                    f"{quote(cell)} is not a time like 2026-03-31T14:00:00Z; correct or empty it"
                )
                raise self._table.error(line, cause, self._time_at) from None
        label.id = label.id or self._new_id(label, share_at)
        return label

    def _read_answer(self, line: int, cells: list[str], label: pb.Label) -> None:
        answer = _answer("" if self._answer_at is None else cells[self._answer_at])
        if answer is None:
            assert self._answer_at is not None
            cause = f"{quote(cells[self._answer_at])} is not fair, unfair, a or b"
            raise self._table.error(line, cause, self._answer_at)
        votes = {
            side: count
            for side, place in self._votes_at.items()
            if cells[place] and (count := self._count(line, cells, place))
        }
        if votes:
            for side in votes:
                if not cells[place := self._votes_at[OPPOSITE[side]]]:
                    raise self._table.error(line, "it is empty; write 0 for no votes", place)
            answer = answer or max(votes, key=votes.__getitem__)
            if answer not in votes or not votes.keys() <= {answer, OPPOSITE[answer]}:
                raise self._table.error(line, "its answer and vote counts do not go together")
            label.votes, label.opposing_votes = votes[answer], votes.get(OPPOSITE[answer], 0)
        elif answer:
            counted = self._count_at is not None and cells[self._count_at]
            label.votes = self._count(line, cells, self._count_at or 0) if counted else 1
        if label.votes:
            label.answer = answer

    def _count(self, line: int, cells: list[str], place: int) -> int:
        if _THOUSANDS.fullmatch(cells[place]):
            return int(fold(cells[place]))
        number, unit = self._numerals.read(line, cells, place)
        if unit or not 0 <= number <= _MAX_VOTES or number != int(number):
            raise self._table.error(line, f"{quote(cells[place])} is not a number of votes", place)
        return int(number)

    def _new_id(self, label: pb.Label, share_at: dict[int, float]) -> str:
        """The same row always gets the same id, and each repeat of it in one file its own.

        Neither the order of the columns nor that of the mechanism's slots makes a difference.
        """
        digest = self._header_digest.copy()
        digest.update(array("d", [share_at.get(place, inf) for place in self._by_name]))
        said = label.answer, label.votes, label.opposing_votes, label.attention_check
        digest.update(f"{said} {label.labeller_id}\n{label.free_text}".encode())
        content = digest.hexdigest()
        self._repeats[content] += 1
        return f"{content}-{self._repeats[content]}"
