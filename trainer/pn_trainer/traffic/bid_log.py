"""A bid log as dictionaries, for callers that do not use `BidLog` yet."""

from collections.abc import Sequence
from pathlib import Path

from pn_trainer.traffic.log_columns import LogColumns
from pn_trainer.traffic.log_reading import read_log

LoggedAuction = tuple[dict[str, dict[str, int]], dict[str, int]]
"""Each bidder's price for each slot, and each slot's floor, in micros."""


def read_bid_log(path: Path, columns: LogColumns, slots: Sequence[str]) -> list[LoggedAuction]:
    log = read_log(path, columns, mechanism="", currency="USD", slots=slots)
    auctions: list[LoggedAuction] = [
        ({}, {slot: int(floor) for slot, floor in zip(slots, floors, strict=True) if floor})
        for floors in log.floors_micros
    ]
    for row, bidder in enumerate(log.bidder.tolist()):
        prices = auctions[log.auction[row]][0].setdefault(bidder, {})
        prices[slots[log.slot[row]]] = int(log.bid_micros[row])
    return auctions
