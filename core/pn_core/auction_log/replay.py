"""Running logged auctions again, on the versions that ran them or on another."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice, repeat
from typing import NamedTuple

from msgspec.structs import replace

from pn_common.errors import PreferenceNetError
from pn_core.auction_log.files import Entry
from pn_core.bundles.bundle import Bundle
from pn_core.bundles.models import Models
from pn_core.records import RegretCheck, Result

_BATCH = 512
_EXAMPLES = 10


class Replayed(NamedTuple):
    entry: Entry
    answer: Result | PreferenceNetError
    bundle: Bundle | None
    """The version that ran it, unless that could not be opened."""


def replay(entries: Iterable[Entry], models: Models, version: str | None) -> Iterator[Replayed]:
    """Each entry with its new result, without regret, or with why it cannot be run."""

    @lru_cache(maxsize=64)
    def bundle(name: str, version: str) -> Bundle | PreferenceNetError:
        try:
            return models.open(name, version)
        except PreferenceNetError as error:
            return error

    remaining = iter(entries)
    while batch := list(islice(remaining, _BATCH)):
        groups: dict[tuple[str, str], list[Entry]] = {}
        for entry in batch:
            key = entry.request.mechanism, version or entry.result.mechanism_version
            groups.setdefault(key, []).append(entry)
        for key, group in groups.items():
            if isinstance(found := bundle(*key), Bundle):
                requests = [
                    replace(one.request, regret_check=RegretCheck.NONE, dry_run=True)
                    for one in group
                ]
                yield from map(Replayed, group, found.run(requests), repeat(found))
            else:
                yield from (Replayed(entry, found, None) for entry in group)


@dataclass
class Totals:
    """What a set of results came to."""

    awards: int = 0
    revenue_micros: dict[str, int] = field(default_factory=dict)
    """By currency. A price for a click counts by the click's chance."""
    scored: int = 0
    preference_met: int = 0

    def add(self, result: Result, bundle: Bundle) -> None:
        self.awards += len(result.awards)
        earlier = self.revenue_micros.get(result.currency, 0)
        self.revenue_micros[result.currency] = earlier + round(bundle.billed_micros(result))
        if result.preference_met is not None:
            self.scored += 1
            self.preference_met += result.preference_met


@dataclass
class Comparison:
    """Logged results beside replayed ones."""

    auctions: int = 0
    identical: int = 0
    """The same winners, and prices within a micro."""
    other_winners: int = 0
    other_prices: int = 0
    not_run: int = 0
    largest_price_gap_micros: int = 0
    """Where the winners are the same."""
    logged: Totals = field(default_factory=Totals)
    replayed: Totals = field(default_factory=Totals)
    differing_ids: list[str] = field(default_factory=list)
    """The first few."""
    not_run_causes: list[str] = field(default_factory=list)

    def add(self, replayed: Replayed) -> None:
        entry, answer, bundle = replayed
        self.auctions += 1
        if bundle is None or not isinstance(answer, Result):
            self.not_run += 1
            _note(self.not_run_causes, str(answer))
            return
        self.logged.add(entry.result, bundle)
        self.replayed.add(answer, bundle)
        was, now = _prices(entry.result), _prices(answer)
        if was.keys() != now.keys():
            self.other_winners += 1
        else:
            gap = max((abs(was[award] - now[award]) for award in was), default=0)
            self.largest_price_gap_micros = max(self.largest_price_gap_micros, gap)
            if gap <= 1:
                self.identical += 1
                return
            self.other_prices += 1
        _note(self.differing_ids, entry.result.auction_id)


def _prices(result: Result) -> dict[tuple[str, str], int]:
    return {(award.slot_id, award.bidder_id): award.price_micros for award in result.awards}


def _note(examples: list[str], example: str) -> None:
    if len(examples) < _EXAMPLES and example not in examples:
        examples.append(example)
