"""Why each bidder of a slots auction has no award."""

from pn_core.formats.slots.design import ServedDesign
from pn_core.formats.slots.seating import Seating
from pn_core.records import AuctionWarning, Award, BidderResult, LossReason, WarningCode


def explain_losses(
    design: ServedDesign, seating: Seating, results: dict[str, BidderResult], awards: list[Award]
) -> None:
    """Give each seated loser its reason, and warn of a slot that a missing price left unsold."""
    winners = {award.bidder_id for award in awards}
    if len(winners) == len(results):
        return
    delivered = seating.request.deliver_slot
    sold = {slot for each in results.values() for slot, share in each.allocation.items() if share}
    unsold: set[str] = set()
    for entrant, result in zip(seating.seated.values(), results.values(), strict=True):
        if result.bidder_id in winners:
            continue
        wanted, shares = entrant.valid_slots, result.allocation
        if shares[delivered] if delivered else any(shares.values()):
            result.loss_reason = LossReason.NOT_DRAWN
        elif delivered and delivered not in wanted:
            result.loss_reason = LossReason.MISSING_PRICE
        elif len(wanted) < len(shares) and design.lots and not _enters_a_lot(design, wanted):
            result.loss_reason = LossReason.MISSING_PRICE
            unsold.update(set(wanted) - sold)
        elif sold.isdisjoint((delivered,) if delivered else wanted):
            result.loss_reason = LossReason.UNDER_RESERVE
        else:
            result.loss_reason = LossReason.OUTBID
    if unsold:
        message = (
            f"{', '.join(sorted(unsold))} went unsold: this mechanism sells slots together, and "
            "a bidder has no valid price on some of them"
        )
        seating.warnings.append(AuctionWarning(WarningCode.UNSOLD_FOR_MISSING_PRICE, message))


def _enters_a_lot(design: ServedDesign, valid_slots: tuple[str, ...]) -> bool:
    return any(lot.issubset(valid_slots) for lot in design.lots)
