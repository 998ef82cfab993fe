"""Measures a ranked bundle on auctions that training never saw, by the code that serves it."""

from collections.abc import Iterator, Mapping

import numpy as np

from pn_common.money import MICROS_PER_UNIT
from pn_core.arrays import Bools, Floats
from pn_core.bundles.manifest import Estimate
from pn_core.formats.ranked.bundle import RankedBundle
from pn_core.formats.ranked.manifest import Breakdown, RankedAudit, RankedManifest, Sales
from pn_core.formats.ranked.other_bids import OtherBids
from pn_core.formats.ranked.pricing import Winners, price
from pn_core.formats.ranked.ranking import Field, rank
from pn_core.formats.ranked.scoring import Scoring
from pn_trainer.evaluation.means import RunningMeans
from pn_trainer.evaluation.ranked_baselines import (
    Awards,
    ReserveSearch,
    SortedByBid,
    context_cells,
    context_strides,
)
from pn_trainer.traffic.ranked import RankedTraffic

VCG, TUNED_VCG, GSP = "VCG", "tuned VCG", "GSP"
_FALLS = (10, 30)
"""Percentages taken off every bid, as when bidders learn to shade or the market cools."""
_MOST_VALUES = 30
"""Of each key in the breakdown: the commonest."""


def awards_of(field: Field, winners: Winners) -> Awards:
    rows, events = winners.rows, winners.events
    return Awards(rows, events * winners.prices, events * field.bids[rows])


def sell(field: Field, scoring: Scoring, weights: Floats, *, truthful: bool = True) -> Awards:
    ranking = rank(field, scoring, len(weights))
    return awards_of(field, price(field, ranking, scoring, weights, truthful=truthful))


def audit_ranked(
    bundle: RankedBundle, traffic: RankedTraffic, search: ReserveSearch
) -> RankedAudit:
    """`search` is on the training auctions, so that the baseline is tuned on what it was given."""
    manifest, scoring = bundle.manifest, bundle.scoring
    auction, vocabularies = manifest.auction, manifest.vocabularies
    weights, truthful = np.array(auction.weights), auction.pricing == "truthful"
    sizes = [each.size for each in vocabularies.values()] or [1]
    strides = context_strides(sizes, len(auction.attributes))
    tuned = search.best(context_cells(search.traffic, search.traffic.codes(vocabularies), strides))
    field = traffic.field(vocabularies)
    cells = context_cells(traffic, field.codes, strides)

    def baselines_on(bids: RankedTraffic) -> dict[str, Awards]:
        plain = SortedByBid(bids, weights)
        tuned_awards = tuned.sell(bids, weights, cells)
        return {VCG: plain.sell(), TUNED_VCG: tuned_awards, GSP: plain.sell(next_price=True)}

    def revenues(awards: Awards) -> Floats:
        return awards.by_auction(traffic, awards.paid) / MICROS_PER_UNIT

    ranking = rank(field, scoring, len(weights))
    winners = price(field, ranking, scoring, weights, truthful=truthful)
    ours, baselines = awards_of(field, winners), baselines_on(traffic)
    regrets: Floats = np.zeros(len(ours.rows))
    if not truthful:
        regrets = OtherBids(field, ranking, scoring).next_price_regrets(winners, weights).gains
    fallen = {fall: traffic.with_bids_times(1 - fall / 100) for fall in _FALLS}
    everything = np.ones(len(traffic.bids), bool)
    return RankedAudit(
        auctions=len(traffic),
        revenue=_mean(revenues(ours)),
        welfare=_mean(ours.by_auction(traffic, ours.worth) / MICROS_PER_UNIT),
        share_sold=_mean(ours.by_auction(traffic) / traffic.positions),
        regret=_mean(ours.by_auction(traffic, regrets) / MICROS_PER_UNIT),
        baselines={name: _mean(revenues(each)) for name, each in baselines.items()},
        gains={name: _mean(revenues(ours) - revenues(each)) for name, each in baselines.items()},
        baseline_sales={
            name: _sales(traffic, each, everything, np.ones(len(traffic), bool))
            for name, each in baselines.items()
        },
        breakdown=tuple(_breakdown(manifest, scoring, traffic, field, ours, baselines)),
        if_bids_fall={
            fall: _mean(
                revenues(sell(bids.field(vocabularies), scoring, weights, truthful=truthful))
            )
            for fall, bids in fallen.items()
        },
        baselines_if_bids_fall={
            fall: {name: revenues(each).mean() for name, each in baselines_on(bids).items()}
            for fall, bids in fallen.items()
        },
    )


def _breakdown(
    manifest: RankedManifest,
    scoring: Scoring,
    traffic: RankedTraffic,
    field: Field,
    ours: Awards,
    baselines: Mapping[str, Awards],
) -> Iterator[Breakdown]:
    reserves = scoring.least_bids(np.zeros(len(field.bids)), np.ones(len(field.bids)), field.codes)
    for key in manifest.auction.keys:
        column = traffic.values[key]
        counts = np.bincount(column.codes)
        commonest = np.argsort(-counts, kind="stable")[: min(_MOST_VALUES, (counts > 0).sum())]
        for code in sorted(commonest.tolist(), key=column.names.__getitem__):
            rows = column.codes == code
            auctions = np.bincount(traffic.auction_of_row[rows], minlength=len(traffic)) > 0
            yield Breakdown(
                key=key,
                value=column.names[code],
                auctions=int(auctions.sum()),
                reserve=max(float(np.median(reserves[rows])), 0) / MICROS_PER_UNIT,
                sales=_sales(traffic, ours, rows, auctions),
                baselines={
                    name: _sales(traffic, each, rows, auctions) for name, each in baselines.items()
                },
            )


def _sales(traffic: RankedTraffic, awards: Awards, rows: Bools, auctions: Bools) -> Sales:
    """The awards to these rows, on average over these auctions."""
    own, count = rows[awards.rows], auctions.sum()
    return Sales(
        revenue=awards.paid[own].sum() / count / MICROS_PER_UNIT,
        welfare=awards.worth[own].sum() / count / MICROS_PER_UNIT,
        share_sold=(1 / traffic.positions[traffic.auction_of_row[awards.rows[own]]]).sum() / count,
    )


def _mean(sample: Floats) -> Estimate:
    means = RunningMeans()
    means.add({"": sample})
    return means[""]
