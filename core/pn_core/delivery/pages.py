"""Additions to the ledger, in the form in which workers exchange and store them."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import count
from typing import NamedTuple

import msgspec
import numpy as np
import zstandard

from pn_core.arrays import Floats, Ints

EXPOSURE, APPEARANCES, PUSHES = KINDS = range(3)
"""What is counted. PUSHES sums, over a member's appearances, how hard it was being steered."""
PAGE_MEMBERS = 500
"""Work on one page holds Python's global lock for well under a millisecond."""


class Page(NamedTuple):
    """What some members of one scope were given in one period."""

    period: float
    """When the period began, in seconds since 1970."""
    scope: str
    segments: tuple[str, ...]
    members: list[str]
    """Without repeats."""
    counts: Floats
    """[members, KINDS, segments and then unknown]"""


_Heading = tuple[float, str, tuple[str, ...]]


def make_way(page: Page) -> None:
    """After a large page, a background thread lets the thread that serves auctions run."""
    if len(page.members) > PAGE_MEMBERS // 2:
        time.sleep(0.0003)


def numbering() -> defaultdict[str, int]:
    """Gives each new name the next number, from 0."""
    return defaultdict(count().__next__)


def numbered(names: Iterable[str], numbers: defaultdict[str, int]) -> Ints:
    return np.fromiter(map(numbers.__getitem__, names), np.intp)


def grown(counts: Floats, rows: int) -> Floats:
    """The array itself if it has so many rows, or else a copy with room to spare."""
    if rows <= len(counts):
        return counts
    larger = np.zeros((rows + rows // 2, *counts.shape[1:]))
    larger[: len(counts)] = counts
    return larger


def merged(pages: Iterable[Page]) -> list[Page]:
    """The same counts, with each member once in each period and scope."""
    numbers: dict[_Heading, defaultdict[str, int]] = defaultdict(numbering)
    sums: dict[_Heading, Floats] = {}
    for page in pages:
        key = page.period, page.scope, page.segments
        rows = numbered(page.members, numbers[key])
        sums[key] = grown(sums.get(key, page.counts[:0]), len(numbers[key]))
        sums[key][rows] += page.counts
        make_way(page)
    whole = []
    for key, members in numbers.items():
        names, counts = list(members), sums[key][: len(members)]
        for start in range(0, len(names), PAGE_MEMBERS):
            part = slice(start, start + PAGE_MEMBERS)
            whole.append(Page(*key, names[part], counts[part]))
    return whole


_Stored = tuple[float, str, tuple[str, ...], list[str], bytes]


def packed(pages: Iterable[Page]) -> bytes:
    """Zstandard of a MessagePack list of pages, each packed by itself, with float64 counts."""
    parts = []
    for page in pages:
        parts.append(msgspec.msgpack.encode([*page[:-1], page.counts.astype("<f8").tobytes()]))
        make_way(page)
    return zstandard.compress(msgspec.msgpack.encode(parts), 1)


def unpacked(content: bytes) -> Iterator[Page]:
    for part in msgspec.msgpack.decode(zstandard.decompress(content), type=list[memoryview]):
        period, scope, segments, members, counts = msgspec.msgpack.decode(part, type=_Stored)
        shape = (len(members), len(KINDS), len(segments) + 1)
        page = Page(period, scope, segments, members, np.frombuffer(counts, "<f8").reshape(shape))
        yield page
        make_way(page)
