"""Reads a label file. The format is in docs/files.md."""

import hashlib
import re
from array import array
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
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
from pn_common.names import NO_NAME, tidy_id
from pn_common.tables import Row, Table
from pn_common.text import explained, fold, is_json, quote, read_text, unguard_formula
from pn_common.times import Times
from preferencenet.v1 import labels_pb2 as pb

_CHECKS = {word: check for check, word in CHECK_WORDS.items()}
_THOUSANDS = re.compile(r"[1-9][0-9]{0,2}(,[0-9]{3}|\.(?!000)[0-9]{3})")
"""As a price this could be read in two ways, but votes are whole."""
_MAX_VOTES = 2**31 - 1


class LabelFile:
    """Iterating gives the file's labels, raises at the first bad row, and counts as it goes.

    `labeller` stands in for rows that name none. `choices` must be the same each time that a file
    is read, or its rows get other ids.
    """

    rows = votes = unanswered = rejected = anonymous = untimed = 0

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
        if is_json(text):
            text = label_studio_table(path, text)
        table = Table(path, text, lambda header: LabelColumns(header, chosen), chosen.by_position)
        self._table, self.columns, self.labeller = table, table.columns, labeller
        questions = question_rows(table.sample()[:2])
        table.extra_header_rows = len(questions)
        sample = table.sample()
        with explained(str(path)):
            self._shares = ShareReader(table, grid, basis)
            self.columns.settle(self._shares.places, questions, sample, bool(labeller))
        self._sides = [side for side, role in VOTE_HEADERS.items() if role in self.columns]
        self._numerals = table.numerals(self.columns.of("votes", *VOTE_HEADERS.values()))
        self._times = Times(lambda: (row["create_time"] for row in table.rows()))
        names = self.columns.shares
        self._by_name = sorted(self._shares.places, key=lambda place: names[place].casefold())
        header = " ".join(sorted(fold(names[place]) for place in self._by_name))
        self._header_digest = hashlib.blake2b(header.encode(), digest_size=12)
        self._person = lru_cache(2**14)(_id if self.columns.labeller_is_ours else _tools_person)
        self._others = self.columns.distinguishing()

    def __iter__(self) -> Iterator[pb.Label]:
        self.rows = self.votes = self.unanswered = self.rejected = self.anonymous = self.untimed = 0
        repeats: Counter[str] = Counter()
        row_of_id: dict[str, int] = {}
        for row in self._table.rows(self.columns.of("shares", *VOTE_HEADERS.values())):
            self.rows += 1
            if is_rejected(row):
                self.rejected += 1
                continue
            label = self._said(row)
            share_at = self._shares.read(row, label) if label.answer else {}
            is_comment = label.free_text and not any(row[at] for at in self._shares.places)
            if not (label.answer or label.attention_check or is_comment):
                self.unanswered += 1
                continue
            self._read_time(row, label)
            # An id that comes again on another row is a task's, not a label's.
            label.id = row.read("id", _id) or ""
            if not label.id or row_of_id.setdefault(label.id, own := hash(tuple(row.cells))) != own:
                repeats[digest := self._digest(row, label, share_at)] += 1
                label.id = f"{digest}-{repeats[digest]}"
            self.votes += label.votes + label.opposing_votes
            self.anonymous += not label.labeller_id and label.votes + label.opposing_votes == 1
            yield label

    def _said(self, row: Row) -> pb.Label:
        """Who said what, without the allocations that it is about."""
        label = pb.Label(
            labeller_id=row.read("labeller", self._person) or self.labeller,
            question_id=row.read("question_id", _id) or "",
            free_text=unguard_formula(row["free_text"]),
        )
        if (answer := answer_in(row["answer"])) is None:
            raise row.error(f"{quote(row['answer'])} is not fair, unfair, a or b", "answer")
        if votes := {
            side: n for side in self._sides if (n := row.read(VOTE_HEADERS[side], self._count))
        }:
            for role in (VOTE_HEADERS[OPPOSITE[side]] for side in votes):
                if not row[role]:
                    raise row.error("it is empty; write 0 for no votes", role)
            answer = answer or max(votes, key=votes.__getitem__)
            if answer not in votes or not votes.keys() <= {answer, OPPOSITE[answer]}:
                raise row.error("its answer and vote counts do not go together")
            label.votes, label.opposing_votes = votes[answer], votes.get(OPPOSITE[answer], 0)
        elif answer:
            label.votes = (row.read("votes", self._count) or 0) if row["votes"] else 1
        if label.votes:
            label.answer = answer
        if check := row["attention_check"]:
            if fold(check) not in _CHECKS or label.answer or not label.labeller_id:
                cause = "it must be passed or failed, in a row with a labeller and no answer"
                raise row.error(cause, "attention_check")
            label.attention_check = _CHECKS[fold(check)]
        return label

    def _read_time(self, row: Row, label: pb.Label) -> None:
        if not (cell := row["create_time"]):
            return
        match self._times.readings(cell):
            case [time]:
                label.create_time.FromDatetime(time)
            case [] if self.columns.time_is_certain:
                cause = (
                    f"{quote(cell)} is not a time like 2026-03-31T14:00:00Z; correct or empty it"
                )
                raise row.error(cause, "create_time")
            case _:
                self.untimed += 1

    def _count(self, cell: str) -> int:
        if _THOUSANDS.fullmatch(cell):
            return int(fold(cell))
        number, unit = self._numerals.parse(cell or "0")
        if unit or not 0 <= number <= _MAX_VOTES or number != int(number):
            raise InvalidInputError(f"{quote(cell)} is not a number of votes")
        return int(number)

    def _digest(self, row: Row, label: pb.Label, share_at: dict[int, float]) -> str:
        """The same for the same row, in any order of the columns or of the mechanism's slots."""
        digest = self._header_digest.copy()
        digest.update(array("d", [share_at.get(place, inf) for place in self._by_name]))
        said = label.answer, label.votes, label.opposing_votes, label.attention_check
        digest.update(f"{said} {label.labeller_id}\n{label.free_text}".encode())
        for name, place in self._others:
            if cell := row[place]:
                digest.update(f"\0{name}\0{tidy_id(cell)}".encode())
        return digest.hexdigest()


def _id(cell: str) -> str:
    if cell and (cause := bad_id(cell := unguard_formula(cell))):
        raise InvalidInputError(f"it {cause}")
    return cell


def _tools_person(cell: str) -> str:
    """Taken for an id, a tool's word for nobody would make many people's answers one person's."""
    return "" if cell in NO_NAME or cell.casefold() == "anonymous" else tidy_id(_id(cell))
