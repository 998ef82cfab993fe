"""Chooses how to rank, by what each contender earns on auctions that it was not fitted to."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np
import torch

from pn_core.arrays import Bools, Floats
from pn_core.formats.ranked.manifest import Vocabulary
from pn_trainer.evaluation.ranked_audit import sell
from pn_trainer.evaluation.ranked_baselines import ReserveSearch, context_cells, context_strides
from pn_trainer.families.ranked.distribution import fit_distribution
from pn_trainer.families.ranked.rules import BidTimesQuality, ScoringRule, virtual_values
from pn_trainer.families.ranked.vocabulary import safe_to_learn_from
from pn_trainer.specs.ranked import RankedSpec
from pn_trainer.traffic.ranked import RankedTraffic

_FOLDS = 4
_VIRTUAL_VALUES = {
    "virtual values": (0.0, 1.0),
    "virtual values of smoothed bids": (0.15, 1.0),
    "virtual values, a quarter of the way to the bids": (0.0, 0.75),
    "virtual values, halfway to the bids": (0.0, 0.5),
}
"""Each contender's smoothing and strength."""


class ChosenRule(NamedTuple):
    method: str
    rule: ScoringRule


class RankedLearner:
    def __init__(
        self,
        spec: RankedSpec,
        traffic: RankedTraffic,
        vocabularies: Mapping[str, Vocabulary],
        search: ReserveSearch,
        device: torch.device,
    ) -> None:
        """`search` is on `traffic`, or on a sample of it."""
        self._spec, self._traffic, self._device = spec, traffic, device
        self._vocabularies, self._search = vocabularies, search
        self._sizes = [each.size for each in vocabularies.values()] or [1]
        self._sample_codes = search.traffic.codes(vocabularies)

    def learn(self, advance: Callable[[float], None]) -> ChosenRule:
        """Cross-validate on stretches of time, then fit the winner to all of the auctions."""
        sample, weights = self._search.traffic, np.array(self._spec.auction.weights)
        folds = np.arange(len(sample)) * _FOLDS // len(sample)
        earned: dict[str, Floats] = defaultdict(lambda: np.zeros(len(sample)))
        for fold in range(_FOLDS):
            judged = sample.take(np.flatnonzero(folds == fold))
            field = judged.field(self._vocabularies)
            others = sample.take(np.flatnonzero(folds != fold))
            for method, rule in self._contenders(others, folds != fold).items():
                awards = sell(field, rule, weights)
                earned[method][folds == fold] = awards.by_auction(judged, awards.paid)
            advance(1 / (_FOLDS + 1))
        contenders = self._contenders(self._traffic, None)
        ranking = sorted(contenders, key=lambda method: -earned[method].sum())
        simple = next(method for method in ranking if method not in _VIRTUAL_VALUES)
        # Virtual values must lead by more than a standard error to replace the simpler rule.
        lead = earned[ranking[0]] - earned[simple]
        method = ranking[0] if lead.mean() > lead.std() / len(lead) ** 0.5 else simple
        advance(1 / (_FOLDS + 1))
        return ChosenRule(method, contenders[method])

    def _contenders(self, traffic: RankedTraffic, among: Bools | None) -> dict[str, ScoringRule]:
        """Every contender, fitted to `traffic`. `among` marks its auctions in the search."""
        contenders = {
            "bid times quality, with one tuned reserve": self._tuned(len(self._sizes), among)
        }
        if self._spec.auction.context:
            by_context = self._tuned(len(self._spec.auction.attributes), among)
            contenders["bid times quality, with a tuned reserve for each context"] = by_context
        codes = traffic.codes(self._vocabularies)
        used = safe_to_learn_from(traffic, self._spec.auction, codes) & (traffic.bids > 0)
        if not used.any():
            return contenders
        bids = traffic.bids[used]
        fitted = fit_distribution(
            torch.tensor(bids, dtype=torch.float64, device=self._device),
            torch.tensor(codes[:, used], device=self._device),
            self._sizes,
            novelty=len(np.unique(bids * len(traffic.bidders.names) + traffic.bidders.codes[used]))
            / len(bids),
            effort=self._spec.training.effort,
        )
        return contenders | {
            method: virtual_values(fitted, *settings)
            for method, settings in _VIRTUAL_VALUES.items()
        }

    def _tuned(self, first_context: int, among: Bools | None) -> ScoringRule:
        strides = context_strides(self._sizes, first_context)
        cells = context_cells(self._search.traffic, self._sample_codes, strides)
        exponent, reserves = self._search.best(cells, among)
        return BidTimesQuality(exponent, torch.tensor(reserves), strides)
