"""A bundle as the Mechanism message."""

from pn_common.money import MAX_MICROS, MICROS_PER_UNIT
from pn_core.bundles.bundle import PASS_MARK, Bundle
from pn_core.bundles.manifest import Audit, PreferenceInfo
from pn_core.records import MAX_BIDDERS, MAX_ID_LENGTH, MAX_PRICES
from pn_server.engine.registry import Route
from pn_server.settings import MAX_BATCH, MAX_MESSAGE_BYTES
from preferencenet.v1 import auction_pb2 as pb

_LIMITS = pb.Limits(
    max_bidders=MAX_BIDDERS,
    max_slots=MAX_PRICES,
    max_batch=MAX_BATCH,
    max_message_bytes=MAX_MESSAGE_BYTES,
    max_id_length=MAX_ID_LENGTH,
)


def describe(bundle: Bundle, route: Route | None) -> pb.Mechanism:
    manifest, auction = bundle.manifest, bundle.auction
    ranges = zip(manifest.conditions.low_micros, manifest.conditions.high_micros, strict=True)
    return pb.Mechanism(
        name=bundle.name,
        version=bundle.version,
        family=manifest.spec.family,
        slots=auction.slots,
        seats=auction.seats,
        bidder_ids=auction.bidder_ids,
        demand=pb.DEMAND_UNIT if auction.demand == "unit" else pb.DEMAND_ADDITIVE,
        currency=auction.currency,
        supply=auction.supply,
        strategyproof=manifest.strategyproof,
        trained_ranges=[
            pb.BidRange(low_micros=min(low, MAX_MICROS), high_micros=min(high, MAX_MICROS))
            for low, high in ranges
        ],
        audit=_audit(manifest.audit) if manifest.audit else None,
        preference=_preference(manifest.preference) if manifest.preference else None,
        limits=_LIMITS,
        rollout=_rollout(route) if route else None,
        failed_gates=manifest.failures,
    )


def _audit(audit: Audit) -> pb.Audit:
    return pb.Audit(
        auctions=audit.auctions,
        revenue_micros=audit.revenue.value * MICROS_PER_UNIT,
        share_sold=audit.share_sold.value,
        scorer_pca=audit.scorer_pca.value if audit.scorer_pca else None,
        rule_pca=audit.rule_pca.value if audit.rule_pca else None,
        mean_regret_micros=audit.regret.mean.value * MICROS_PER_UNIT,
        p99_regret_micros=audit.regret.p99.value * MICROS_PER_UNIT,
        worst_regret_micros=audit.regret.worst * MICROS_PER_UNIT,
        baseline_revenue_micros={
            name: revenue.value * MICROS_PER_UNIT for name, revenue in audit.baselines.items()
        },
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
        candidate_version=route.candidate.version if route.candidate else "",
        candidate_share=route.candidate_share if route.candidate else 0.0,
        shadow_version=route.shadow.version if route.shadow else "",
    )
