"""What the ledger reads from ranked auctions' requests and results."""

from collections.abc import Collection, Iterator, Sequence
from itertools import chain, compress, repeat
from math import inf
from operator import and_, le

from pn_core.delivery.tally import CandidateColumns
from pn_core.records import Candidates, Request, Result

_NOBODY = Candidates([], [])


class _Joined(Collection[str]):
    """Lists end to end. Copying them into one would touch every string twice more."""

    def __init__(self, parts: list[list[str]]) -> None:
        self._parts = parts

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(self._parts)

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    def __contains__(self, value: object) -> bool:
        return any(value in part for part in self._parts)


def columns_of(candidates: Sequence[Candidates], keys: Collection[str]) -> CandidateColumns:
    """Several auctions' values of some keys."""
    return {key: _Joined([own.values(key) for own in candidates]) for key in keys}


def winners_of(request: Request, result: Result, keys: Collection[str]) -> CandidateColumns:
    given, places = request.candidates or _NOBODY, result.winning_places
    return {key: [*map(given.values(key).__getitem__, places)] for key in keys}


def competitors_of(request: Request, keys: Collection[str]) -> CandidateColumns:
    """The candidates that an adjustment could make win: valid bids, with a quality above 0."""
    given = request.candidates or _NOBODY
    valid = map(le, repeat(request.bid_floor_micros), given.bid_micros)
    if given.floor_micros:
        valid = map(and_, valid, map(le, given.floor_micros, given.bid_micros))
    if given.qualities:
        valid = map(and_, valid, [0 < (quality or 0) < inf for quality in given.qualities])
    competing = list(valid)
    return {key: list(compress(given.values(key), competing)) for key in keys}
