"""Running screened requests: rank, price, and write each auction's result."""

import dataclasses
from collections.abc import Sequence
from functools import partial

import numpy as np

from pn_core.formats.ranked.manifest import RankedManifest
from pn_core.formats.ranked.other_bids import NO_BID_WINS, OtherBids
from pn_core.formats.ranked.pricing import price, whole_micros
from pn_core.formats.ranked.ranking import NOBODY, rank
from pn_core.formats.ranked.scoring import Scoring
from pn_core.formats.ranked.screening import Screened
from pn_core.records import (
    AuctionWarning,
    Award,
    BidderResult,
    LossReason,
    PriceCause,
    PricePart,
    RegretCheck,
    RejectedBid,
    RejectionReason,
    Request,
    Result,
    WarningCode,
)
from pn_core.seeds import seat_rank


def _tie_key(requests: Sequence[Request], screened: Screened, auction: int, row: int) -> bytes:
    return seat_rank(requests[auction].seed, screened.ids(auction, row)[0])


class RankedBatch:
    """Auctions that are ranked and priced together."""

    def __init__(
        self,
        manifest: RankedManifest,
        scoring: Scoring,
        requests: Sequence[Request],
        screened: Screened,
    ) -> None:
        self._manifest, self._scoring = manifest, scoring
        self._requests, self._screened, self._field = requests, screened, screened.field
        self._names = list(manifest.auction.positions)
        self._weights = np.array(manifest.auction.weights)
        self._truthful = manifest.auction.pricing == "truthful"
        # Not a method: that would make a cycle, which keeps the batch until a long collection.
        self._tie_key = partial(_tie_key, requests, screened)
        self._ranking = rank(self._field, scoring, len(self._names), self._tie_key)
        self._winners = price(
            self._field, self._ranking, scoring, self._weights, truthful=self._truthful
        )
        self._other_bids = OtherBids(self._field, self._ranking, scoring, self._tie_key)

    def results(self, version: str) -> list[Result]:
        currency, screened = self._manifest.auction.currency, self._screened
        results = [
            Result(version, currency, [], [], self._rejected(auction), warnings)
            for auction, warnings in enumerate(screened.warnings)
        ]
        winners = self._add_winners(results)
        if not self._truthful:
            self._add_regrets(winners)
        if explained := [number for number, each in enumerate(self._requests) if each.explain]:
            self._add_parts(results)
            self._add_losers(results, explained)
        return results

    def _rejected(self, auction: int) -> list[RejectedBid]:
        rejected = []
        for place, reason in self._screened.rejected[auction].items():
            bidder_id, ad_id = self._screened.ids(auction, self._screened.starts[auction] + place)
            rejected.append(RejectedBid(bidder_id, "", reason, ad_id))
        rejected.sort()
        return rejected

    def _add_winners(self, results: list[Result]) -> list[BidderResult]:
        winners, high = self._winners, self._manifest.high_micros
        regrets = [
            None if each.regret_check is RegretCheck.NONE else 0.0 for each in self._requests
        ]
        entries, starts = [], self._screened.starts
        for auction, place, row, charged, payment, bid in zip(
            winners.auctions.tolist(),
            winners.places.tolist(),
            winners.rows.tolist(),
            winners.prices.tolist(),
            (winners.events * winners.prices).tolist(),
            self._field.bids[winners.rows].tolist(),
            strict=True,
        ):
            result, name, regret = results[auction], self._names[place], regrets[auction]
            bidder_id, ad_id = self._screened.ids(auction, row)
            entry = BidderResult(bidder_id, {name: 1.0}, payment, regret, regret is not None)
            entry.ad_id = ad_id
            entries.append(entry)
            result.bidders.append(entry)
            result.awards.append(Award(name, bidder_id, charged, ad_id))
            result.winning_places.append(row - starts[auction])
            if bid > high:
                message = f"the winning bid is above the highest in training, {high} micros"
                result.warnings.append(
                    AuctionWarning(WarningCode.BID_OUT_OF_RANGE, message, bidder_id)
                )
        return entries

    def _add_regrets(self, entries: list[BidderResult]) -> None:
        regrets = self._other_bids.next_price_regrets(self._winners, self._weights)
        for entry, gain, bid, place in zip(
            entries, *(each.tolist() for each in regrets), strict=True
        ):
            if gain and entry.regret_proven:
                entry.regret_micros, entry.better_bid_micros = gain, {self._names[place]: bid}

    def _add_parts(self, results: list[Result]) -> None:
        winners = self._winners
        for winner, auction in enumerate(winners.auctions.tolist()):
            if self._requests[auction].explain:
                award = results[auction].awards[winners.places[winner]]
                award.adjustment_micros = int(self._field.adjustments[winners.rows[winner]])
                award.parts = self._parts(winner, award.price_micros)

    def _parts(self, winner: int, price_micros: int) -> list[PricePart]:
        winners = self._winners
        auction, floor = winners.auctions[winner], self._field.floors[winners.rows[winner]]
        (places,) = winners.shares[winner].nonzero()
        shares, thresholds = winners.shares[winner, places], winners.thresholds[winner, places]
        # Rounding the running total makes the parts sum to the price exactly.
        totals = np.minimum(whole_micros((shares * thresholds).cumsum()), price_micros)
        totals[-1] = price_micros
        parts = []
        for place, share, threshold, shown, amount in zip(
            places.tolist(),
            shares.tolist(),
            thresholds.tolist(),
            whole_micros(thresholds).tolist(),
            np.diff(totals, prepend=0).tolist(),
            strict=True,
        ):
            rival, cause, rival_id = self._ranking.rows[auction, place + 1], PriceCause.RESERVE, ""
            if threshold <= floor and (floor or rival == NOBODY):
                cause = PriceCause.FLOOR
            elif rival != NOBODY and (threshold > winners.reserves[winner] or not threshold):
                cause, rival_id = PriceCause.RIVAL, self._screened.ids(auction, rival)[0]
            parts.append(PricePart(self._names[place], amount, shown, share, cause, rival_id))
        return parts

    def _add_losers(self, results: list[Result], explained: list[int]) -> None:
        """List every candidate of these auctions, in the order of its request."""
        field, screened, winners = self._field, self._screened, self._winners
        auctions = np.arange(len(results)).repeat(field.counts)
        places = dict(zip(winners.rows.tolist(), winners.places.tolist(), strict=True))
        hopeful = np.isin(auctions, explained) & (field.qualities > 0)
        hopeful[winners.rows] = False
        least = np.full(len(hopeful), NO_BID_WINS)
        least[hopeful] = self._other_bids.least_winning(auctions[hopeful], np.flatnonzero(hopeful))
        least_bids, reasons = least.tolist(), self._loss_reasons()
        for auction in explained:
            result, start = results[auction], screened.starts[auction]
            checked = self._requests[auction].regret_check is not RegretCheck.NONE
            listed = []
            for row in range(start, start + field.counts[auction]):
                if row in places:
                    listed.append(result.bidders[places[row]])
                    continue
                bidder_id, ad_id = self._screened.ids(auction, row)
                entry = BidderResult(bidder_id, {}, 0.0, 0.0 if checked else None, ad_id=ad_id)
                rejection = screened.rejected[auction].get(row - start)
                if rejection not in (None, RejectionReason.UNDER_FLOOR):
                    entry.loss_reason = LossReason.REJECTED
                else:
                    entry.loss_reason, entry.regret_proven = reasons[row], checked
                    if least_bids[row] != NO_BID_WINS:
                        entry.least_winning_bid_micros = least_bids[row]
                listed.append(entry)
            result.bidders = listed

    def _loss_reasons(self) -> list[LossReason]:
        """For each row, why it would have lost. The first cause that holds is given."""
        field = self._field
        scores = self._scoring.scores(field.bids.astype(np.float64), field.qualities, field.codes)
        steered_out = np.zeros(len(scores), bool)
        if field.adjustments.any():
            unsteered = dataclasses.replace(field, adjustments=np.zeros(len(scores)))
            rows = rank(unsteered, self._scoring, len(self._names), self._tie_key).rows
            offered = np.arange(rows.shape[1]) < field.positions[:, None]
            steered_out[rows[offered & (rows != NOBODY)]] = True
        causes = {
            LossReason.ZERO_QUALITY: field.qualities == 0,
            LossReason.UNDER_FLOOR: field.bids < field.floors,
            LossReason.DELIVERY_GOAL: steered_out,
            LossReason.UNDER_RESERVE: scores + field.adjustments <= 0,
            LossReason.OUTBID: np.ones(len(scores), bool),
        }
        reasons = list(causes)
        return [reasons[first] for first in np.argmax(list(causes.values()), axis=0).tolist()]
