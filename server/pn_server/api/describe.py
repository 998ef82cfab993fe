"""A bundle as the Mechanism message."""

from functools import singledispatch

from pn_common.money import MAX_MICROS, MICROS_PER_UNIT
from pn_core.bundles.bundle import Bundle
from pn_core.bundles.manifest import Audit, Manifest, PreferenceInfo
from pn_core.delivery.grid import DeliveryGrid
from pn_core.formats.ranked.manifest import RankedManifest
from pn_core.formats.slots.manifest import SlotsAudit, SlotsManifest
from pn_core.records import (
    MAX_ATTRIBUTES,
    MAX_AUCTION_PRICES,
    MAX_BIDDERS,
    MAX_ID_LENGTH,
    MAX_PRICES,
    PASS_MARK,
)
from pn_server.engine.registry import Route
from pn_server.settings import MAX_ANSWER_BYTES, MAX_BATCH, MAX_MESSAGE_BYTES
from preferencenet.v1 import auction_pb2 as pb

_LIMITS = pb.Limits(
    max_bidders=MAX_BIDDERS,
    max_slots=MAX_PRICES,
    max_batch=MAX_BATCH,
    max_message_bytes=MAX_MESSAGE_BYTES,
    max_answer_bytes=MAX_ANSWER_BYTES,
    max_id_length=MAX_ID_LENGTH,
    max_auction_prices=MAX_AUCTION_PRICES,
    max_attributes=MAX_ATTRIBUTES,
)


def mechanism_message(bundle: Bundle, route: Route | None) -> pb.Mechanism:
    manifest = bundle.manifest
    message = pb.Mechanism(
        name=bundle.name,
        version=bundle.version,
        family=manifest.family,
        currency=bundle.currency,
        audit=_audit(manifest.audit) if manifest.audit else None,
        preference=_preference(manifest.preference) if manifest.preference else None,
        limits=_LIMITS,
        rollout=_rollout(route) if route else None,
        failed_gates=manifest.failures,
    )
    message.MergeFrom(_of_format(manifest))
    return message


@singledispatch
def _of_format(manifest: Manifest) -> pb.Mechanism:
    """The fields that depend on the format."""
    raise NotImplementedError


@_of_format.register
def _(manifest: SlotsManifest) -> pb.Mechanism:
    auction, audit = manifest.auction, manifest.audit
    ranges = zip(manifest.conditions.low_micros, manifest.conditions.high_micros, strict=True)
    return pb.Mechanism(
        format=pb.FORMAT_SLOTS,
        slots=auction.slots,
        seats=auction.seats,
        any_number_of_bidders=manifest.open is not None,
        bidder_ids=auction.bidder_ids,
        demand=pb.DEMAND_UNIT if auction.demand == "unit" else pb.DEMAND_ADDITIVE,
        supply=auction.supply,
        strategyproof=manifest.seated.strategyproof,
        trained_ranges=[_bid_range(*ends) for ends in ranges],
        audit=_slots_audit(audit) if audit else None,
    )


@_of_format.register
def _(manifest: RankedManifest) -> pb.Mechanism:
    auction, plan = manifest.auction, manifest.delivery
    learned = plan.learned if plan else None
    grid = DeliveryGrid.of(plan.segments, plan.rows) if plan and learned else None
    return pb.Mechanism(
        format=pb.FORMAT_RANKED,
        seats=grid.seats if grid else 0,
        bidder_ids=grid.bidder_ids if grid else None,
        slots=auction.positions,
        any_number_of_bidders=True,
        demand=pb.DEMAND_UNIT,
        strategyproof=auction.pricing == "truthful",
        trained_ranges=[_bid_range(manifest.low_micros, manifest.high_micros)],
        ranked=pb.RankedSettings(
            weights=auction.positions.values(),
            attributes=auction.attributes,
            context=auction.context,
            segments=auction.segments,
            pricing=auction.pricing,
            goals=[goal.name for goal in plan.goals] if plan else [],
            label_rows=learned.per if learned else "",
        ),
    )


def _bid_range(low: int, high: int) -> pb.BidRange:
    return pb.BidRange(low_micros=min(low, MAX_MICROS), high_micros=min(high, MAX_MICROS))


def _audit(audit: Audit) -> pb.Audit:
    return pb.Audit(
        auctions=audit.auctions,
        revenue_micros=audit.revenue.value * MICROS_PER_UNIT,
        share_sold=audit.share_sold.value,
        mean_regret_micros=audit.mean_regret * MICROS_PER_UNIT,
        baseline_revenue_micros={
            name: revenue.value * MICROS_PER_UNIT for name, revenue in audit.baselines.items()
        },
    )


def _slots_audit(audit: SlotsAudit) -> pb.Audit:
    return pb.Audit(
        scorer_pca=audit.scorer_pca.value if audit.scorer_pca else None,
        rule_pca=audit.rule_pca.value if audit.rule_pca else None,
        p99_regret_micros=audit.regret.p99.value * MICROS_PER_UNIT,
        worst_regret_micros=audit.regret.worst * MICROS_PER_UNIT,
    )


def _preference(preference: PreferenceInfo) -> pb.Preference:
    return pb.Preference(
        pass_mark=PASS_MARK,
        rests_on=preference.pass_mark,
        basis=preference.basis,
        stored_labels=preference.labels.stored,
        simulated_labels=preference.labels.simulated,
    )


def _rollout(route: Route) -> pb.Rollout:
    return pb.Rollout(
        current_version=route.current.version,
        candidate_version=route.canary.version if route.canary else "",
        candidate_share=route.canary_share if route.canary else 0.0,
        shadow_version=route.shadow.version if route.shadow else "",
    )
