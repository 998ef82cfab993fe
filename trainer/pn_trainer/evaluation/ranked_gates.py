"""What the audit of a ranked auction must show before its bundle may become current."""

from pn_core.formats.ranked.manifest import RankedAudit
from pn_trainer.evaluation.gates import below_baseline, not_numbers
from pn_trainer.evaluation.ranked_audit import VCG
from pn_trainer.specs.ranked import RankedSpec


def failed_ranked_gates(spec: RankedSpec, audit: RankedAudit) -> list[str]:
    """Each failure with its cause. Regret is no gate: next-price has some by design."""
    failures = [*not_numbers(audit), *below_baseline(audit, VCG)]
    if audit.share_sold.value < spec.training.min_sold:
        failures.append(
            f"the share sold {audit.share_sold.value:.1%} is under min_sold "
            f"{spec.training.min_sold:.1%} (too few bids clear the floors and reserves)"
        )
    elif audit.delivery and audit.delivery.share_sold < spec.training.min_sold:
        failures.append(
            f"with its goals, the share sold {audit.delivery.share_sold:.1%} is under min_sold "
            f"{spec.training.min_sold:.1%} (loosen a goal)"
        )
    return failures
