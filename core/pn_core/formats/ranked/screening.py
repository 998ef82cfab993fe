"""From requests to a field of candidates: what is refused, rejected or served as the pool."""

from collections.abc import Iterable, Sequence, Sized
from itertools import chain, repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike, NDArray

from pn_common.errors import InvalidInputError
from pn_core.arrays import Ints
from pn_core.bundles.bundle import check_request
from pn_core.delivery.goals import SegmentColumns
from pn_core.formats.ranked.manifest import POOL, RankedManifest
from pn_core.formats.ranked.ranking import Field
from pn_core.records import (
    MAX_ATTRIBUTES,
    MAX_ID_LENGTH,
    AuctionWarning,
    Candidates,
    RejectionReason,
    Request,
    WarningCode,
)

_NO_CANDIDATES = Candidates([], [])
_HIGHEST_QUALITY = 1e100
"""A higher one counts as this, so that no score overflows."""
_UNKNOWN = -1


class Screened(NamedTuple):
    field: Field
    candidates: list[Candidates]
    starts: list[int]
    """The first row of each auction."""
    rejected: list[dict[int, RejectionReason]]
    """For each auction, by the candidate's place in its request."""
    warnings: list[list[AuctionWarning]]

    def ids(self, auction: int, row: int) -> tuple[str, str]:
        """A candidate's bidder and ad."""
        own, place = self.candidates[auction], row - self.starts[auction]
        return own.bidder_ids[place], own.ad_ids[place] if own.ad_ids else ""


class Screener:
    """Screens requests for one bundle. Validity is decided on integers, never on floats."""

    def __init__(self, manifest: RankedManifest) -> None:
        self._auction = manifest.auction
        self._segments = SegmentColumns(manifest.auction.segments)
        self._vocabularies = manifest.vocabularies

    def check(self, request: Request) -> None:
        """Raises InvalidInputError for a request that is ambiguous as a whole."""
        if request.bids or request.floor_micros or request.deliver_slot:
            raise InvalidInputError(
                f"{request.mechanism} is a ranked auction: send candidates and bid_floor_micros, "
                "not bids, floor_micros or deliver_slot"
            )
        check_request(request, self._auction.currency)
        if request.bid_floor_micros < 0:
            raise InvalidInputError("bid_floor_micros is negative; give 0 or more")
        if not 0 <= request.positions <= len(self._auction.positions):
            raise InvalidInputError(
                f"positions is {request.positions}, and {request.mechanism} has "
                f"{len(self._auction.positions)}; give up to that many, or 0 for all"
            )
        if len(request.context) > MAX_ATTRIBUTES:
            raise InvalidInputError(f"context is over the limit of {MAX_ATTRIBUTES} keys")
        given = request.candidates or _NO_CANDIDATES
        for ids in given.bidder_ids, given.ad_ids:
            if len("".join(ids)) > MAX_ID_LENGTH and len(max(ids, key=len)) > MAX_ID_LENGTH:
                raise InvalidInputError(
                    f"the id {max(ids, key=len)[:80]!r} is over the limit of {MAX_ID_LENGTH} "
                    "characters"
                )
        columns: list[Sized] = [given.qualities, given.ad_ids, given.floor_micros]
        columns += [request.adjustments_micros, *given.attributes.values()]
        lengths = set(map(len, columns)) - {0}
        if lengths | {len(given.bid_micros)} != {len(given.bidder_ids)}:
            raise InvalidInputError("the candidates' columns differ in length")

    def screen(self, requests: Sequence[Request]) -> Screened:
        """For requests that have passed `check`."""
        candidates = [request.candidates or _NO_CANDIDATES for request in requests]
        sizes = [len(each.bidder_ids) for each in candidates]
        counts, total = np.array(sizes), sum(sizes)

        def joined(columns: list[list[Any]], default: float, kind: DTypeLike) -> NDArray[Any]:
            if not any(columns):
                return np.full(total, default, kind)
            filled = [each or [default] * size for each, size in zip(columns, sizes, strict=True)]
            return np.fromiter(chain.from_iterable(filled), kind, total)

        bids = joined([each.bid_micros for each in candidates], 0, np.int64)
        qualities = joined([each.qualities for each in candidates], 1.0, np.float64)
        floors = np.maximum(
            joined([each.floor_micros for each in candidates], 0, np.int64),
            np.array([request.bid_floor_micros for request in requests]).repeat(counts),
        )
        usable = (qualities >= 0) & (qualities < np.inf)
        adjustments = np.zeros(total)
        if any(given := [request.adjustments_micros for request in requests]):
            parts = [each or np.zeros(size) for each, size in zip(given, sizes, strict=True)]
            adjustments = np.concatenate(parts, dtype=np.float64)
        warnings: list[list[AuctionWarning]] = [[] for _ in requests]
        field = Field(
            counts,
            np.array([each.positions or len(self._auction.positions) for each in requests]),
            np.maximum(bids, 0),
            np.where(usable, np.minimum(qualities, _HIGHEST_QUALITY), 0),
            floors,
            self._coded(requests, candidates, counts, warnings),
            adjustments,
            usable & (bids >= floors),
        )
        ends = counts.cumsum()
        starts = (ends - counts).tolist()
        rejected: list[dict[int, RejectionReason]] = [{} for _ in requests]
        bad = np.flatnonzero(~field.standing)
        for row, auction in zip(
            bad.tolist(), ends.searchsorted(bad, "right").tolist(), strict=True
        ):
            reason = RejectionReason.UNDER_FLOOR if usable[row] else RejectionReason.BAD_QUALITY
            negative = bids[row] < 0
            rejected[auction][row - starts[auction]] = (
                RejectionReason.NEGATIVE_PRICE if negative else reason
            )
        for own, start, reasons in zip(candidates, starts, rejected, strict=True):
            ids = set(own.bidder_ids)
            if len(ids) < len(own.bidder_ids) or "" in ids:
                _reject_by_id(own, reasons)
                field.standing[[start + place for place in reasons]] = False
        return Screened(field, candidates, starts, rejected, warnings)

    def _coded(
        self,
        requests: Sequence[Request],
        candidates: list[Candidates],
        counts: Ints,
        warnings: list[list[AuctionWarning]],
    ) -> Ints:
        auction = self._auction
        codes = np.full((len(auction.keys) or 1, counts.sum()), POOL)
        for row, key in enumerate(auction.keys):
            if not self._vocabularies[key].codes:
                continue
            if key in auction.context:
                values = [[request.context.get(key, "")] for request in requests]
                codes[row] = self._look_up(key, values, warnings).repeat(counts)
            else:
                values = [each.values(key) for each in candidates]
                codes[row] = self._look_up(key, values, warnings)
        for request, own in zip(requests, warnings, strict=True):
            if request.segment and auction.segments and not self._segments.has(request.segment):
                message = (
                    f"the segment {request.segment[:80]!r} is not one of "
                    f"{', '.join(auction.segments)}, so it counts as unknown"
                )
                own.append(AuctionWarning(WarningCode.UNKNOWN_VALUE, message))
        return codes

    def _look_up(
        self, key: str, values: list[list[str]], warnings: list[list[AuctionWarning]]
    ) -> Ints:
        """The codes of each auction's values, end to end."""
        exact, total = self._vocabularies[key].codes, sum(map(len, values))
        found = map(exact.get, chain.from_iterable(values), repeat(_UNKNOWN))
        codes = np.fromiter(found, np.int64, total)
        if not total or codes.min() != _UNKNOWN:
            return codes
        start = 0
        for own, own_warnings in zip(values, warnings, strict=True):
            unknown = set()
            for place in np.flatnonzero(codes[start : start + len(own)] == _UNKNOWN).tolist():
                code = self._vocabularies[key].code_of(own[place], _UNKNOWN)
                codes[start + place] = POOL if code == _UNKNOWN else code
                if code == _UNKNOWN:
                    unknown.add(own[place])
            if unknown:
                own_warnings.append(_unknown_value(key, unknown))
            start += len(own)
        return codes


def _unknown_value(key: str, values: Iterable[str]) -> AuctionWarning:
    example = min(values)
    problem = (
        f"has a value that training did not see, {example[:80]!r}" if example else "is missing"
    )
    message = f"{key} {problem}; the reserve for all values together is used"
    return AuctionWarning(WarningCode.UNKNOWN_VALUE, message)


def _reject_by_id(candidates: Candidates, rejected: dict[int, RejectionReason]) -> None:
    """Reject candidates without a bidder, and all but the best of each bidder's."""

    def merit(place: int) -> tuple[object, ...]:
        # Everything about a candidate is in here, so the order of the request decides nothing.
        bid = candidates.bid_micros[place]
        quality = (candidates.qualities[place] or 0) if candidates.qualities else 1
        others: list[Sequence[object]] = [candidates.ad_ids, candidates.floor_micros]
        others += [candidates.attributes[key] for key in sorted(candidates.attributes)]
        return bid * quality, bid, *(each[place] for each in others if each)

    by_bidder: dict[str, list[int]] = {}
    for place, bidder_id in enumerate(candidates.bidder_ids):
        by_bidder.setdefault(bidder_id, []).append(place)
    rejected.update(dict.fromkeys(by_bidder.pop("", ()), RejectionReason.UNKNOWN_BIDDER))
    for places in by_bidder.values():
        if len(places) > 1:
            valid = sorted((place for place in places if place not in rejected), key=merit)
            rejected.update(dict.fromkeys(valid[:-1], RejectionReason.DUPLICATE_BIDDER))
