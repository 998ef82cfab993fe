"""Labels and allocations between their wire form and their stored form."""

import uuid
from collections.abc import Iterable, Sequence

import numpy as np

from pn_common.errors import InvalidInputError
from pn_common.labels import MAX_VOTES, split_cells
from pn_common.layout import Layout
from pn_common.text import quote
from pn_core.labels.grid import Grid, layout_of
from pn_core.labels.matching import Matched, count_misfits, match
from pn_core.labels.questions import allocation_ids, question_id
from pn_core.labels.records import (
    Label,
    checked_layout,
    clean_free_text,
    clean_id,
    dump_layout,
    load_layout,
    now_us,
    pack_shares,
    unpack_shares,
)
from preferencenet.v1 import labels_pb2 as pb

_VERDICTS = (pb.ANSWER_FAIR, pb.ANSWER_UNFAIR)
_COMPARISONS = (pb.ANSWER_A_FAIRER, pb.ANSWER_B_FAIRER)
_CHECKS = frozenset(pb.AttentionCheck.values())
_BASES = frozenset(pb.Basis.values())
_LAST_SECOND = 253_402_300_799
"""The end of the year 9999, where a Timestamp's range ends."""


class Intake:
    """Checks what one call sends. An allocation without names gets those of `grid`.

    A mechanism that has not been trained yet has no grid. Only an import may give a labeller
    several votes, because there the name can stand for a panel.
    """

    def __init__(self, grid: Grid | None, *, is_import: bool = False) -> None:
        self._grid = grid
        self._layout = layout_of(grid) if grid else Layout(())
        self._is_import = is_import
        self._now_us = now_us()
        self.count = 0
        self.unmatched = 0

    def labels(self, messages: Iterable[pb.Label]) -> list[Label]:
        labels = []
        for message in messages:
            self.count += 1
            try:
                labels.append(self._label(message))
            except InvalidInputError as error:
                which = f"label {self.count}" + (f" (id {quote(message.id)})" if message.id else "")
                raise InvalidInputError(f"{which}: {error}; nothing was stored") from None
        if self._grid:
            self.unmatched += count_misfits(labels, self._grid)
        return labels

    def allocations(self, messages: Sequence[pb.Allocation]) -> Matched:
        """The allocations in the grid's order, which every one of them must fit."""
        assert self._grid is not None
        layouts, allocations = [], []
        for number, message in enumerate(messages, 1):
            try:
                layout, _, packed = self._allocation(message)
            except InvalidInputError as error:
                raise InvalidInputError(f"allocation {number}: {error}") from None
            layouts.append(dump_layout(layout))
            allocations.append(packed)
        matched = match(layouts, allocations, self._grid)
        if matched.misfits:
            index, reason = min(matched.misfits.items())
            raise InvalidInputError(f"allocation {index + 1}: it has {reason}")
        return matched

    def _label(self, message: pb.Label) -> Label:
        answer, check = message.answer, message.attention_check
        labeller_id = clean_id("labeller_id", message.labeller_id)
        question = clean_id("question_id", message.question_id)
        free_text = clean_free_text(message.free_text)
        votes, opposing_votes = message.votes or 1, message.opposing_votes
        if votes < 0 or opposing_votes < 0:
            raise InvalidInputError("votes cannot be negative")
        if votes + opposing_votes > MAX_VOTES:
            raise InvalidInputError(f"one label holds up to {MAX_VOTES:,} votes")
        if votes + opposing_votes > 1 and labeller_id and not self._is_import:
            raise InvalidInputError(
                "one labeller has one vote; import the counts of a group, or leave out labeller_id"
            )
        if check and (check not in _CHECKS or answer or not labeller_id):
            raise InvalidInputError(
                "an attention check is passed or failed by a labeller_id, and has no answer"
            )
        has_a, has_b = message.HasField("a"), message.HasField("b")
        if answer in _VERDICTS or answer in _COMPARISONS:
            if not has_a or has_b != (answer in _COMPARISONS):
                needs = (
                    "allocations a and b" if answer in _COMPARISONS else "allocation a, and no b"
                )
                raise InvalidInputError(f"{pb.Answer.Name(answer)} needs {needs}")
            layout, bidder_basis, a = self._allocation(message.a)
            b = b""
            if has_b:
                b_layout, b_basis, b = self._allocation(message.b)
                if b_layout != layout or b_basis != bidder_basis:
                    raise InvalidInputError("a and b need the same slots, bidder_ids and basis")
            if labeller_id and not question:
                question = _question_id(layout, a, b)
        elif answer or has_a or has_b or not (check or free_text):
            raise InvalidInputError("it has no answer; leave out a question that was skipped")
        else:
            layout, bidder_basis, a, b, votes, opposing_votes = Layout(()), False, b"", b"", 0, 0
        return Label(
            clean_id("id", message.id) or str(uuid.uuid4()),
            labeller_id,
            question,
            self._created_at_us(message),
            dump_layout(layout),
            bidder_basis,
            a,
            b,
            answer,
            votes,
            opposing_votes,
            check,
            free_text,
        )

    def _allocation(self, message: pb.Allocation) -> tuple[Layout, bool, bytes]:
        # A slice reads a repeated field several times faster than iterating over it.
        slots, bidder_ids = tuple(message.slots[:]), tuple(message.bidder_ids[:])
        if not (slots or self._grid):
            raise InvalidInputError("the mechanism is not trained yet, so name the slots")
        if slots or bidder_ids:
            layout = checked_layout(slots or self._layout.slots, bidder_ids)
        elif self._grid and message.bidders > self._grid.seats:
            raise InvalidInputError(
                f"it has {message.bidders} bidders, and there are {self._grid.seats} seats"
            )
        else:
            layout = self._layout
        if message.basis not in _BASES:
            raise InvalidInputError("basis must be BASIS_SLOT or BASIS_BIDDER")
        bidder_basis = message.basis == pb.BASIS_BIDDER
        shares, eligible = message.shares[:], message.eligible[:]
        return (
            layout,
            bidder_basis,
            pack_shares(message.bidders, shares, eligible, layout, bidder_basis),
        )

    def _created_at_us(self, message: pb.Label) -> int:
        if not message.HasField("create_time"):
            return self._now_us
        time = message.create_time
        if not (0 <= time.seconds <= _LAST_SECOND and 0 <= time.nanos < 10**9):
            raise InvalidInputError("create_time must be in the years 1970 to 9999")
        return time.seconds * 10**6 + time.nanos // 1000


def _question_id(layout: Layout, *sides: bytes) -> str:
    cells = [np.frombuffer(side).reshape(1, -1, len(layout.slots)) for side in sides if side]
    return question_id(*(allocation_ids(side, layout)[0] for side in cells))


def allocation_message(cells: list[float], layout: Layout, bidder_basis: bool) -> pb.Allocation:
    shares, eligible = split_cells(cells)
    return pb.Allocation(
        bidders=len(cells) // len(layout.slots),
        shares=shares,
        eligible=eligible,
        basis=pb.BASIS_BIDDER if bidder_basis else pb.BASIS_SLOT,
        slots=layout.slots,
        bidder_ids=layout.bidder_ids,
    )


def label_message(label: Label) -> pb.Label:
    layout = load_layout(label.layout)
    a, b = (
        allocation_message(unpack_shares(side), layout, label.bidder_basis) if side else None
        for side in (label.a, label.b)
    )
    message = pb.Label(
        id=label.id,
        labeller_id=label.labeller_id,
        question_id=label.question_id,
        a=a,
        b=b,
        answer=pb.Answer.ValueType(label.answer),
        votes=label.votes,
        opposing_votes=label.opposing_votes,
        attention_check=pb.AttentionCheck.ValueType(label.attention_check),
        free_text=label.free_text,
    )
    message.create_time.FromMicroseconds(label.created_at_us)
    return message
