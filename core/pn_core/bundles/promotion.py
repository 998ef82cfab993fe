"""Whether a version may take traffic. It is compared with whichever version is current now."""

from collections.abc import Sequence
from compression import zstd
from typing import NamedTuple

import msgspec

from pn_common.errors import BrokenBundleError, NotFoundError
from pn_common.money import MICROS_PER_UNIT
from pn_core.bundles.bundle import SAMPLE, Bundle
from pn_core.bundles.models import Models
from pn_core.records import Request, Result


class RevenueComparison(NamedTuple):
    """Two versions' mean revenue on the same auctions, in units of the currency."""

    auctions: int
    new: float
    current: float

    @property
    def loss(self) -> float:
        """How far the new version is below the current one, as a share of the current one."""
        return 1 - self.new / self.current if self.current else 0.0


def pack_sample(requests: Sequence[Request]) -> bytes:
    """The content of a bundle's sample file."""
    return zstd.compress(msgspec.json.Encoder().encode_lines(requests))


def sample_of(bundle: Bundle) -> list[Request]:
    """Empty for a bundle of format 1."""
    if SAMPLE not in bundle.files:
        return []
    return msgspec.json.Decoder(Request).decode_lines(zstd.decompress(bundle.files[SAMPLE]))


def compare_revenue(new: Bundle, current: Bundle) -> RevenueComparison | None:
    """On the new version's sample or else the current one's. None if neither has a sample."""
    requests = sample_of(new) or sample_of(current)
    # A version may refuse a request that names a slot which only the other one has.
    earned = [
        (one.expected_revenue_micros, other.expected_revenue_micros)
        for one, other in zip(new.run(requests), current.run(requests), strict=True)
        if isinstance(one, Result) and isinstance(other, Result)
    ]
    if not earned:
        return None
    means = (sum(each) / len(each) / MICROS_PER_UNIT for each in zip(*earned, strict=True))
    # The sample runs unsteered, so what each version's goals cost is taken from its audit.
    costs = (
        each.manifest.audit.steering_cost if each.manifest.audit else 0 for each in (new, current)
    )
    return RevenueComparison(
        len(earned), *(mean * (1 - cost) for mean, cost in zip(means, costs, strict=True))
    )


def objections(models: Models, new: Bundle, max_revenue_loss: float | None = None) -> list[str]:
    """The gates that a version failed in its audit, and those that it fails by comparison."""
    causes = list(new.manifest.failures)
    if models.current(new.name) in (None, new.version):
        return causes
    try:
        current = models.open(new.name)
    except (BrokenBundleError, NotFoundError) as error:
        return [*causes, f"it cannot be compared with the current version: {error}"]
    if broken := _breaks(new, current):
        return causes + broken
    allowed = new.manifest.max_revenue_loss if max_revenue_loss is None else max_revenue_loss
    if (compared := compare_revenue(new, current)) and not compared.loss <= allowed:
        causes.append(
            f"it earns {compared.loss:.1%} less than the current version on the same "
            f"{compared.auctions:,} auctions, which is over max_revenue_loss {allowed:.1%} (if "
            "that is the price of its preference, raise --max-revenue-loss)"
        )
    return causes


def _breaks(new: Bundle, current: Bundle) -> list[str]:
    """What callers of the current version would lose."""
    was, now = current.manifest, new.manifest
    if was.format != now.format:
        return [f"it changes the format from {was.format} to {now.format}"]
    broken = list(new.breaks(current))
    if was.preference and not now.preference:
        broken.append("it drops the current version's preference")
    if new.currency != current.currency:
        broken.append(f"it drops the current version's currency {current.currency}")
    return broken
