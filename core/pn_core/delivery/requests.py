"""What the ledger reads from a ranked auction's request and result."""

from collections.abc import Collection
from itertools import compress, repeat
from math import inf
from operator import and_, le

from pn_core.delivery.tally import Columns
from pn_core.records import BIDDER, Award, Candidates, Request, Result

_NOBODY = Candidates([], [])


def columns_of(request: Request) -> Columns:
    given = request.candidates or _NOBODY
    return {**given.attributes, BIDDER: given.bidder_ids}


def winners_of(request: Request, result: Result, keys: Collection[str]) -> Columns:
    """The winners' values of some keys, among which is BIDDER."""
    winners = [award.bidder_id for award in result.awards]
    if len(keys) == 1:
        return {BIDDER: winners}
    ids = (request.candidates or _NOBODY).bidder_ids
    if len(set(ids)) == len(ids):
        return _picked(request, keys, list(map(ids.index, winners)))
    competing = _competing(request)
    return _picked(request, keys, [_place(request, award, competing) for award in result.awards])


def competitors_of(request: Request, keys: Collection[str]) -> Columns:
    """The same for the candidates that an adjustment could make win."""
    columns, competing = columns_of(request), _competing(request)
    return {key: list(compress(columns.get(key) or repeat(""), competing)) for key in keys}


def _picked(request: Request, keys: Collection[str], places: list[int]) -> Columns:
    columns, chosen = columns_of(request), {}
    for key in keys:
        values = columns.get(key)
        chosen[key] = list(map(values.__getitem__, places)) if values else [""] * len(places)
    return chosen


def _competing(request: Request) -> list[bool]:
    """Whether each candidate reaches its floors, with a usable quality above 0."""
    given = request.candidates or _NOBODY
    valid = map(le, repeat(request.bid_floor_micros), given.bid_micros)
    if given.floor_micros:
        valid = map(and_, valid, map(le, given.floor_micros, given.bid_micros))
    if given.qualities:
        usable = [0 < (quality or 0) < inf for quality in given.qualities]
        valid = map(and_, valid, usable)
    return list(valid)


def _place(request: Request, award: Award, competing: list[bool]) -> int:
    """Which of a bidder's several candidates won: the one with the highest bid times quality."""
    given = request.candidates or _NOBODY
    own = compress(enumerate(given.bidder_ids), competing)
    places = [place for place, bidder_id in own if bidder_id == award.bidder_id]
    if given.ad_ids:
        places = [place for place in places if given.ad_ids[place] == award.ad_id]
    qualities = given.qualities or [1] * len(competing)
    return max(places, key=lambda place: given.bid_micros[place] * (qualities[place] or 0))
