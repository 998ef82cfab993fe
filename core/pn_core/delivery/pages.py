"""Additions to the ledger, in the form in which workers exchange and store them."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from compression import zstd
from itertools import count
from typing import NamedTuple

import msgspec
import numpy as np

from pn_core.arrays import Floats, Ints
from pn_core.delivery.room import grown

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

    @property
    def is_large(self) -> bool:
        return len(self.members) > PAGE_MEMBERS * 3 // 4


_Heading = tuple[float, str, tuple[str, ...]]


def make_way(page: Page, pause_s: float = 0.0015) -> None:
    """After a large page, a background thread leaves most of the time to the one that serves."""
    if page.is_large:
        time.sleep(pause_s)


def numbering() -> defaultdict[str, int]:
    """Gives each new name the next number, from 0."""
    return defaultdict(count().__next__)


def numbered(names: Iterable[str], numbers: defaultdict[str, int]) -> Ints:
    return np.fromiter(map(numbers.__getitem__, names), np.intp)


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
_LIST = b"\xdd"
"""In MessagePack, it comes before a list's length. The items can then be packed one at a time."""


def packed(pages: Sequence[Page]) -> bytes:
    """Zstandard of a MessagePack list of pages, each packed by itself, with float64 counts."""
    encode, compressor = msgspec.msgpack.encode, zstd.ZstdCompressor(level=1)
    parts = [compressor.compress(_LIST + len(pages).to_bytes(4))]
    for page in pages:
        part = encode([*page[:-1], page.counts.astype("<f8").tobytes()])
        parts.append(compressor.compress(encode(part)))
        make_way(page)
    return b"".join([*parts, compressor.flush()])


def unpacked(content: bytes) -> Iterator[Page]:
    for part in msgspec.msgpack.decode(zstd.decompress(content), type=list[memoryview]):
        period, scope, segments, members, counts = msgspec.msgpack.decode(part, type=_Stored)
        shape = (len(members), len(KINDS), len(segments) + 1)
        page = Page(period, scope, segments, members, np.frombuffer(counts, "<f8").reshape(shape))
        yield page
        make_way(page, 0.0003)  # Steering may be waiting for thousands of these.
