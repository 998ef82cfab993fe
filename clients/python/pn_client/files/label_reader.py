"""Reads a label file. The format is in docs/files.md."""

import hashlib
import re
from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice
from math import inf
from pathlib import Path

from pn_client.files.label_headers import (
    CHECK_WORDS,
    OPPOSITE,
    VOTE_HEADERS,
    LabelColumns,
    answer_in,
)
from pn_client.files.label_shares import ShareReader
from pn_client.files.label_tools import is_rejected, label_studio_table, question_rows
from pn_client.label_grid import LabelGrid
from pn_common.columns import Choices
from pn_common.errors import InvalidInputError
from pn_common.labels import bad_id
from pn_common.numerals import Numerals
from pn_common.tables import Table, fold, is_json_list, quote, read_text, tidy_id, unguard_formula
from pn_common.times import Times
from preferencenet.v1 import labels_pb2 as pb

_CHECKS = {word: check for check, word in CHECK_WORDS.items()}
_TEXTS = {"labeller": "labeller_id", "question_id": "question_id", "free_text": "free_text"}
"""The field of a label that each role fills."""
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}(,[0-9]{3}|\.(?!000)[0-9]{3})")
"""As a price this could be read in two ways, but votes are whole."""
_MAX_VOTES = 2**31 - 1


class LabelFile:
    """Iterating gives the file's labels, and raises at the first bad row.

    `labeller` stands in for rows that name none. `choices` must be the same each time that a file
    is read, or its rows get other ids.
    """

    def __init__(
        self,
        path: Path,
        grid: LabelGrid,
        basis: str | None = None,
        *,
        choices: Choices | None = None,
        labeller: str = "",
    ) -> None:
        chosen, text = choices or Choices(), read_text(path)
        if is_json_list(text):
            text = label_studio_table(path, text)
        self._table = table = Table(
            path, text, lambda header: LabelColumns(header, chosen), by_position=chosen.by_position
        )
        self.columns = columns = table.columns
        self.labeller = labeller
        self._questions = question_rows(columns, [cells for _, cells in islice(table.rows(), 2)])
        self._shares = ShareReader(table, self._answer_rows, grid, basis)
        try:
            columns.settle(self._shares.places, self._questions, self._answer_rows, bool(labeller))
        except InvalidInputError as error:
            raise InvalidInputError(f"{path}: {error}") from None
        self._text_at = {
            field: place
            for role, field in _TEXTS.items()
            if (place := columns.find(role)) is not None
        }
        self._votes_at = {
            answer: columns.require(name)
            for answer, name in VOTE_HEADERS.items()
            if name in columns.places
        }
        self._answer_at, self._count_at = columns.find("answer"), columns.find("votes")
        self._check_at, self._time_at = columns.find("attention_check"), columns.find("create_time")
        self._id_at = columns.find("id")
        self._numerals = Numerals(
            table, [*self._votes_at.values(), *columns.places.get("votes", ())]
        )
        self._times = Times(lambda: (cells[self._time_at or 0] for _, cells in self._answer_rows()))
        name_at = {place: columns.shares[place].casefold() for place in self._shares.places}
        self._by_name = sorted(name_at, key=name_at.__getitem__)
        names = sorted(map(fold, name_at.values()))
        self._header_digest = hashlib.blake2b(" ".join(names).encode(), digest_size=12)
        self._others = columns.distinguishing()
        self._start()

    def _start(self) -> None:
        self.rows = self.unanswered = self.votes = self.rejected = 0
        self.anonymous = self.untimed = 0
        self._repeats: Counter[str] = Counter()
        self._row_of_id: dict[str, int] = {}

    def __iter__(self) -> Iterator[pb.Label]:
        self._start()
        for line, cells in self._answer_rows([*self._shares.places, *self._votes_at.values()]):
            self.rows += 1
            if is_rejected(self.columns, cells):
                self.rejected += 1
            elif (label := self._label(line, cells)) is None:
                self.unanswered += 1
            else:
                self.votes += label.votes + label.opposing_votes
                self.anonymous += not label.labeller_id and label.votes + label.opposing_votes == 1
                yield label

    def _answer_rows(self, needed: Sequence[int] = ()) -> Iterator[tuple[int, list[str]]]:
        return islice(self._table.rows(needed), len(self._questions), None)

    def _label(self, line: int, cells: list[str]) -> pb.Label | None:
        label = pb.Label(labeller_id=self.labeller)
        for field, place in self._text_at.items():
            if text := self._text(line, cells, place, is_id=field != "free_text"):
                setattr(label, field, text)
        if "submission" in self.columns.places:
            label.labeller_id = tidy_id(label.labeller_id)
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
                time = self._times.read(cell)
            except InvalidInputError as error:
                if self.columns.time_is_certain:
                    raise self._table.error(line, error, self._time_at) from None
                time = None
            if time:
                label.create_time.FromDatetime(time)
            self.untimed += not time
        own_id = "" if self._id_at is None else self._text(line, cells, self._id_at)
        # An id that comes again on another row is a task's, not a label's.
        if own_id and self._row_of_id.setdefault(own_id, row := hash(tuple(cells))) == row:
            label.id = own_id
        label.id = label.id or self._new_id(label, share_at, cells)
        return label

    def _text(self, line: int, cells: list[str], place: int, *, is_id: bool = True) -> str:
        text = unguard_formula(cells[place])
        if is_id and (cause := bad_id(text)):
            raise self._table.error(line, f"it {cause}", place)
        return text

    def _read_answer(self, line: int, cells: list[str], label: pb.Label) -> None:
        answer = answer_in("" if self._answer_at is None else cells[self._answer_at])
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

    def _new_id(self, label: pb.Label, share_at: dict[int, float], cells: list[str]) -> str:
        """The same row always gets the same id, and each repeat of it in one file its own.

        Neither the order of the columns nor that of the mechanism's slots makes a difference.
        """
        digest = self._header_digest.copy()
        digest.update(array("d", [share_at.get(place, inf) for place in self._by_name]))
        said = label.answer, label.votes, label.opposing_votes, label.attention_check
        digest.update(f"{said} {label.labeller_id}\n{label.free_text}".encode())
        for name, place in self._others:
            if cells[place]:
                digest.update(f"\0{name}\0{tidy_id(cells[place])}".encode())
        content = digest.hexdigest()
        self._repeats[content] += 1
        return f"{content}-{self._repeats[content]}"
