"""Writes labels as a file that `label_reader` reads back as the same labels."""

import csv
import unicodedata
from collections.abc import Iterable
from typing import IO

from pn_client.files.label_columns import NO_BID, ShareColumns
from pn_client.files.label_headers import ANSWER_WORDS, CHECK_WORDS, OPPOSITE, VOTE_HEADERS
from pn_client.label_grid import LabelGrid
from pn_common.errors import InvalidInputError
from pn_common.labels import join_cells
from pn_common.layout import Layout
from pn_common.text import bare, guard_formula
from preferencenet.v1 import labels_pb2 as pb


class LabelExport:
    """Columns go by the mechanism's names. If a label has other names than those, they go by
    position, and a `layout` column gives each row's own."""

    def __init__(self, labels: Iterable[pb.Label], grid: LabelGrid | None) -> None:
        # The header depends on every label, and serialised ones take the least room meanwhile.
        self._labels: list[bytes] = []
        layouts, counted = set(), set()
        self._rows, self._sides = 1, "a"
        for label in labels:
            self._labels.append(label.SerializeToString())
            if label.answer:
                layouts.add(_layout(label.a))
                self._rows = max(
                    self._rows, label.a.bidders, label.b.bidders, len(label.a.bidder_ids)
                )
                self._sides = "ab" if label.HasField("b") else self._sides
            if label.votes + label.opposing_votes > 1:
                counted |= {label.answer, OPPOSITE[label.answer]}
        self._counted = sorted(counted)
        self._named = grid and _shared_layout(grid, layouts, self._rows)
        if self._named:
            self._slots = len(self._named.slots)
            self._rows = len(self._named.bidder_ids) or self._rows
        else:
            self._slots = max((len(layout.slots) for layout in layouts), default=1)

    def __len__(self) -> int:
        return len(self._labels)

    def write(self, file: IO[str]) -> None:
        layout = self._named or Layout(tuple(str(slot + 1) for slot in range(self._slots)))
        shares = [name for side in self._sides for name in _header(side, layout, self._rows)]
        votes = [VOTE_HEADERS[answer] for answer in self._counted]
        about = ["basis", "question_id", "create_time", "attention_check", "free_text"]
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(
            ["id", "labeller", *shares, "answer", *votes, *about, *["layout"] * (not self._named)]
        )
        writer.writerows(self._row(pb.Label.FromString(label)) for label in self._labels)

    def _row(self, label: pb.Label) -> list[object]:
        row: list[object] = [guard_formula(label.id), guard_formula(label.labeller_id)]
        for side in self._sides:
            row += self._shares(label.a if side == "a" else label.b)
        row.append(ANSWER_WORDS[label.answer][0])
        votes = {label.answer: label.votes, OPPOSITE.get(label.answer): label.opposing_votes}
        row += [votes.get(answer, "") for answer in self._counted]
        row += [
            ("bidder" if label.a.basis == pb.BASIS_BIDDER else "slot") if label.answer else "",
            guard_formula(label.question_id),
            label.create_time.ToJsonString(),
            CHECK_WORDS.get(label.attention_check, ""),
            guard_formula(label.free_text),
        ]
        if not self._named:
            row.append(_layout(label.a).to_json() if label.answer else "")
        return row

    def _shares(self, allocation: pb.Allocation) -> list[object]:
        if not allocation.bidders:
            return [""] * (self._rows * self._slots)
        own = _layout(allocation)
        target = self._named or own
        cells = join_cells(allocation.shares[:], allocation.eligible[:])
        columns = [own.slots.index(slot) for slot in target.slots]
        row_of = dict(zip(own.bidder_ids, range(allocation.bidders), strict=False))
        rows = [row_of.get(id_) for id_ in target.bidder_ids] or range(allocation.bidders)
        written: list[object] = []
        for row in rows:
            shares = [-1 if row is None else cells[row * len(columns) + at] for at in columns]
            written += [NO_BID if share < 0 else share for share in shares]
            written += [""] * (self._slots - len(columns))
        return written + [""] * (self._rows * self._slots - len(written))


def _layout(allocation: pb.Allocation) -> Layout:
    return Layout(tuple(allocation.slots[:]), tuple(allocation.bidder_ids[:]))


def _header(side: str, layout: Layout, rows: int) -> list[str]:
    bidders = layout.bidder_ids or range(1, rows + 1)
    return [f"{side}_{bidder}_{slot}" for bidder in bidders for slot in layout.slots]


def _shared_layout(grid: LabelGrid, layouts: set[Layout], rows: int) -> Layout | None:
    """The mechanism's layout, if its names suit every label and make a header that reads back."""
    layout = grid.layout
    suits = rows <= grid.seats and all(
        set(own.slots) == set(layout.slots)
        and bool(own.bidder_ids) == bool(layout.bidder_ids)
        and set(own.bidder_ids) <= set(layout.bidder_ids)
        for own in layouts
    )
    header = _header("a", layout, rows)
    try:
        places = [place for row in ShareColumns.by_name(header, layout).a for place in row]
    except InvalidInputError:
        return None
    as_read = [bare(unicodedata.normalize("NFC", name)) for name in header if name.isprintable()]
    return layout if suits and places == list(range(len(header))) and as_read == header else None
