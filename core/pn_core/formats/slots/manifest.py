"""What the manifest of a slots auction adds."""

from pn_core.bundles.manifest import Audit, Estimate, Manifest, Record
from pn_core.formats.slots.settings import SlotsAuction


class Conditions(Record):
    """What training saw. An auction outside these gets a warning."""

    low_micros: tuple[int, ...]
    """For each seat, the lowest and highest bid of the trained range."""
    high_micros: tuple[int, ...]
    max_floor_micros: int
    empty_seats: bool
    missing_bids: bool
    """Whether a seated bidder could lack a valid bid on some slot."""


class RegretAudit(Record):
    """Regret for each auction, summed over bidders, as found by search: a lower bound."""

    auctions: int
    mean: Estimate
    p99: Estimate
    worst: float
    under_floor: Estimate
    """The part of the mean that belongs to bidders with a value under a floor."""
    in_range: Estimate | None = None
    """Where measured: the mean if bids stay in the trained range and none is withdrawn."""
    best_response_revenue: Estimate
    """Revenue on these auctions when every bidder makes the best bid found for it."""
    truthful_revenue: Estimate
    """Revenue on the same auctions when every bidder bids its values."""


class SlotsAudit(Audit):
    scorer_pca: Estimate | None
    """The share of auctions whose allocation the scorer passes."""
    rule_pca: Estimate | None
    """The same by the simulated labellers' own rule: reported, never a gate."""
    regret: RegretAudit
    simple_auction_pca: Estimate | None = None
    """The share of the tuned simple auction's allocations that the scorer passes."""
    fairness_cost: Estimate | None = None
    """With a preference: how much more the best simple auction, which ignores it, earns on the
    same auctions, or 0. A design trained for revenue alone might earn a few percent more still."""
    crowded: SlotsAudit | None = None
    """A further audit, of auctions with more bidders than seats."""

    @property
    def mean_regret(self) -> float:
        return self.regret.mean.value


class DesignInfo(Record):
    """What serving must know of one design."""

    strategyproof: bool
    """Whether a bidder that clears all its floors provably has no regret."""
    lots: tuple[tuple[int, ...], ...] = ()
    """Where slots are sold only together: to win, a bidder needs a valid price on every slot of
    one of these. Slots go by their place in the auction's list."""


class SlotsManifest(Manifest):
    format: str = "slots"
    auction: SlotsAuction
    conditions: Conditions
    seated: DesignInfo
    """Serves auctions whose bidders all have a seat."""
    open: DesignInfo | None = None
    """Serves larger ones. Named bidders need none, and bundles of format 1 have none."""
    audit: SlotsAudit | None = None


def lots_needed(offered: list[list[float]]) -> tuple[tuple[int, ...], ...]:
    """`DesignInfo.lots`, from the shares of each lot that a design offers."""
    sets = {frozenset(slot for slot, share in enumerate(lot) if share) for lot in offered}
    sets.discard(frozenset())
    smallest = [one for one in sets if not any(other < one for other in sets)]
    if all(len(one) == 1 for one in smallest) and len(smallest) == len(offered[0]):
        return ()
    return tuple(sorted(tuple(sorted(one)) for one in smallest))
