"""A week of a job board's auctions, and ways in which it can differ from the log trained on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

from tests.support import job_board
from tests.support.job_board import Auctions, Market

BATCH = 100
DAYS = 7
FIVE_SEGMENTS = {"18-24": 0.12, "25-34": 0.35, "35-44": 0.25, "45-54": 0.2, "55+": 0.08}
CONFINED = np.arange(0, 300, 30)
"""The ads that only ever meet women, in the week that has such ads."""


@dataclass(frozen=True)
class Week:
    """Iterating gives the same batches of auctions each time."""

    market: Market
    auctions: int
    segments: tuple[str, ...] = job_board.SEGMENTS

    def __iter__(self) -> Iterator[Auctions]:
        return iter(self._batches)

    @cached_property
    def _batches(self) -> list[Auctions]:
        rng, batches = np.random.default_rng(7), self.auctions // BATCH
        return [self.batch(number / batches, BATCH, rng) for number in range(batches)]

    def joined(self, batches: int = 20) -> Iterator[Auctions]:
        """The same auctions, so many batches at a time."""
        every = iter(self)
        while parts := list(islice(every, batches)):
            width = max(part.ad.shape[1] for part in parts)
            columns = zip(*(vars(part).values() for part in parts), strict=True)
            yield Auctions(*(np.concatenate([_widened(a, width) for a in own]) for own in columns))

    def batch(self, time: float, count: int, rng: np.random.Generator) -> Auctions:
        """`time` runs from 0 to 1 over the week."""
        return self.market.sample(count, rng)

    def write_log(self, path: Path) -> None:
        """10,000 ordinary auctions, so training knows nothing of what makes the week special."""
        self.market.write(self.market.sample(10_000, np.random.default_rng(1)), path)

    def _with_women(self, share: float, count: int, rng: np.random.Generator) -> Auctions:
        usual, self.market.women = self.market.women, share
        auctions = self.market.sample(count, rng)
        self.market.women = usual
        return auctions


def _widened(column: np.ndarray, width: int) -> np.ndarray:
    if column.ndim == 1:
        return column
    return np.pad(column, ((0, 0), (0, width - column.shape[1])), constant_values=-1)


def without(auctions: Auctions, absent: np.ndarray) -> Auctions:
    return replace(
        auctions, ad=np.where(absent, -1, auctions.ad), bid=np.where(absent, -1, auctions.bid)
    )


class MovingAudience(Week):
    def batch(self, time: float, count: int, rng: np.random.Generator) -> Auctions:
        return self._with_women(0.4 if time < 0.5 else 0.55, count, rng)


class WomenEarlier(Week):
    """Each day's audience goes from 75% women to 15%."""

    def batch(self, time: float, count: int, rng: np.random.Generator) -> Auctions:
        return self._with_women(0.75 - 0.6 * (time * DAYS % 1), count, rng)


class SkewedRetrieval(Week):
    """Half of the ads are retrieved twice as often for women, and the others for men."""

    def batch(self, time: float, count: int, rng: np.random.Generator) -> Auctions:
        auctions = self.market.sample(count, rng)
        rarer = auctions.ad % 2 != auctions.segment[:, None]
        return without(auctions, rarer & (rng.random(rarer.shape) < 0.5))


class ConfinedAds(Week):
    def batch(self, time: float, count: int, rng: np.random.Generator) -> Auctions:
        auctions = self.market.sample(count, rng)
        return without(auctions, np.isin(auctions.ad, CONFINED) & (auctions.segment[:, None] == 1))


@dataclass(frozen=True)
class FiveSegments(Week):
    segments: tuple[str, ...] = tuple(FIVE_SEGMENTS)

    def batch(self, time: float, count: int, rng: np.random.Generator) -> Auctions:
        auctions, appeal = self.market.sample(count, rng), self.market.appeal
        lean = np.random.default_rng(0).normal(0, 0.25, (len(appeal), len(self.segments)))
        segment = rng.choice(len(self.segments), count, p=list(FIVE_SEGMENTS.values()))
        noise = rng.normal(0, 0.25, auctions.ad.shape)
        quality = appeal[auctions.ad] * np.exp(lean[auctions.ad, segment[:, None]] + noise)
        return replace(auctions, segment=segment, quality=quality.round(5))

    def write_log(self, path: Path) -> None:
        auctions = self.batch(0, 10_000, np.random.default_rng(1))
        self.market.write(replace(auctions, segment=auctions.segment * 0), path)
        log, names = pl.read_csv(path), np.array(self.segments)[auctions.segment]
        log.with_columns(segment=pl.Series(names[log["auction"].to_numpy()])).write_csv(path)
