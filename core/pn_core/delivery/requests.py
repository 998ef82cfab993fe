"""What the ledger reads from a ranked auction's request and result."""

import math
from collections.abc import Collection

from pn_core.delivery.goals import BIDDER
from pn_core.delivery.tally import Columns
from pn_core.records import Award, Candidates, Request, Result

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
    return _picked(request, keys, list(_competing(request)))


def _picked(request: Request, keys: Collection[str], places: list[int]) -> Columns:
    columns, chosen = columns_of(request), {}
    for key in keys:
        values = columns.get(key)
        chosen[key] = [values[place] for place in places] if values else [""] * len(places)
    return chosen


def _competing(request: Request) -> dict[int, float]:
    """The bid times quality of each valid candidate, by its place in the request."""
    given, floor = request.candidates or _NOBODY, request.bid_floor_micros
    count = len(given.bidder_ids)
    offers = given.bid_micros, given.qualities or [1] * count, given.floor_micros or [0] * count
    return {
        place: bid * quality
        for place, (bid, quality, own_floor) in enumerate(zip(*offers, strict=True))
        if quality and 0 < quality < math.inf and floor <= bid >= own_floor
    }


def _place(request: Request, award: Award, competing: dict[int, float]) -> int:
    """Which of a bidder's several candidates won."""
    given = request.candidates or _NOBODY
    own = [place for place in competing if given.bidder_ids[place] == award.bidder_id]
    if given.ad_ids:
        own = [place for place in own if given.ad_ids[place] == award.ad_id]
    return max(own, key=competing.__getitem__)
