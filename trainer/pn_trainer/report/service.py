"""A version's part in the rollout, and how it compares with the version that serves."""

from typing import NamedTuple

from pn_common.errors import BrokenBundleError, NotFoundError
from pn_core.bundles.bundle import Bundle
from pn_core.bundles.models import Models
from pn_core.bundles.promotion import RevenueComparison, compare_revenue, objections


class Service(NamedTuple):
    current: str | None
    """The version that serves."""
    canary_share: float
    is_shadow: bool
    comparison: RevenueComparison | None
    objections: list[str]
    """Every gate that it fails now, by its audit or by comparison."""


def in_service(bundle: Bundle, models: Models) -> Service:
    rollout, current = models.rollout(bundle.name), models.current(bundle.name)
    try:
        serving = None if current in (None, bundle.version) else models.open(bundle.name)
    except BrokenBundleError, NotFoundError:
        serving = None  # The objections say so.
    comparable = serving is not None and serving.currency == bundle.currency
    return Service(
        current,
        rollout.canary_share if rollout.canary == bundle.version else 0,
        rollout.shadow == bundle.version,
        compare_revenue(bundle, serving) if serving and comparable else None,
        objections(models, bundle),
    )
