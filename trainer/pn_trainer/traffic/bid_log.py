"""A CSV bid log: one row for each bid, in any order."""

from collections.abc import Sequence
from pathlib import Path

from pn_common.bid_tables import HEADERS, Amounts, Names, spelled_twice
from pn_common.errors import InvalidInputError
from pn_common.tables import OldTable, fold, quote, read_text
from pn_trainer.traffic.log_columns import LogColumns

LoggedAuction = tuple[dict[str, dict[str, int]], dict[str, int]]
"""Each bidder's price for each slot, and each slot's floor, in micros."""


def read_bid_log(path: Path, columns: LogColumns, slots: Sequence[str]) -> list[LoggedAuction]:
    """The log's auctions, in the order of first appearance.

    Of repeated rows, the highest bid and the highest floor count. A row with an empty bid still
    gives its auction and its floor.
    """
    table, found = _open(path, columns, needs_slot=len(slots) > 1)
    auction_at, bidder_at, bid_at = found["auction"], found["bidder"], found["bid"]
    slot_at, floor_at = found.get("slot"), found.get("floor")
    amounts, names = Amounts(table, [bid_at, floor_at]), Names(slots)
    auctions: dict[str, LoggedAuction] = {}
    for line, cells in table.rows(found.values()):
        bid, floor = amounts.micros(line, cells, bid_at), amounts.micros(line, cells, floor_at)
        for column, micros in ((bid_at, bid), (floor_at, floor)):
            if micros is not None and micros < 0:
                raise table.error(line, "the amount is negative; correct or empty it", column)
        if not cells[auction_at]:
            raise table.error(line, "it is empty; give every row its auction", auction_at)
        bids, floors = auctions.setdefault(cells[auction_at], ({}, {}))
        if bid is None and floor is None:
            continue
        slot = slots[0] if slot_at is None else names.find(cells[slot_at])
        if slot is None:
            assert slot_at is not None
            raise table.error(
                line,
                f"{quote(cells[slot_at])} is not one of the spec's slots "
                f"({', '.join(map(quote, slots))}); add it there, or remove its rows",
                slot_at,
            )
        if floor is not None:
            floors[slot] = max(floor, floors.get(slot, 0))
        if bid is not None:
            if not cells[bidder_at]:
                raise table.error(line, "it is empty; give every bid its bidder", bidder_at)
            prices = bids.setdefault(cells[bidder_at], {})
            prices[slot] = max(bid, prices.get(slot, 0))
    for auction, (bids, _) in auctions.items():
        if cause := spelled_twice(bids):
            raise InvalidInputError(f"{path}, auction {quote(auction)}: {cause}")
    if not any(bids for bids, _ in auctions.values()):
        raise InvalidInputError(f"{path} has no bids below its header")
    return list(auctions.values())


def _open(path: Path, columns: LogColumns, *, needs_slot: bool) -> tuple[OldTable, dict[str, int]]:
    """The table, and the position of each column that it has."""
    named: dict[str, str | None] = columns.model_dump()
    headers = {
        role: usual if named[role] in (None, role) else (str(named[role]),)
        for role, usual in HEADERS.items()
    }
    required = [role for role in headers if named[role] or (role == "slot" and needs_slot)]

    def is_header(cells: list[str]) -> bool:
        present = set(map(fold, cells))
        return all(present.intersection(map(fold, headers[role])) for role in required)

    expected = ", ".join(quote(headers[role][0]) for role in required)
    example = 'columns = { bidder = "Advertiser", slot = "Placement" }'
    table = OldTable(
        path,
        read_text(path),
        is_header,
        f"{expected} (name other headers under [values], as in {example})",
    )
    found = {role: table.column(*names) for role, names in headers.items()}
    return table, {role: column for role, column in found.items() if column is not None}
