"""Why each bidder of a slots auction has no award. The first reason that holds is given."""

from itertools import compress

import numpy as np

from pn_core.arrays import Ints
from pn_core.formats.slots.design import ServedDesign
from pn_core.formats.slots.outcome import Outcome
from pn_core.formats.slots.seating import Seating
from pn_core.records import AuctionWarning, LossReason, WarningCode

_REASONS = np.array(
    [
        None,
        LossReason.NOT_DRAWN,
        LossReason.MISSING_PRICE,
        LossReason.OUTBID,
        LossReason.UNDER_RESERVE,
    ]
)


def loss_reasons(
    design: ServedDesign,
    slots: tuple[str, ...],
    seatings: list[Seating],
    outcome: Outcome,
    winners: Ints,
) -> list[list[LossReason | None]]:
    """For each seat of each auction; None for a winner. `winners` is [auctions, slots].

    An auction in which a missing price leaves a slot unsold also gets a warning.
    """
    on_offer = np.ones((len(seatings), 1, len(slots)), bool)
    if any(named := [seating.request.deliver_slot for seating in seatings]):
        names = np.array(named)[:, None, None]
        on_offer = (names == "") | (names == np.array(slots))
    shared, wanted = outcome.allocation > 0, outcome.eligible & on_offer
    sold = shared.any(1, keepdims=True)
    seats = np.arange(shared.shape[1])[:, None]
    won, drawable = (winners[:, None] == seats) & on_offer, shared & on_offer
    shut_out = ~wanted.any(2)
    if len(design.lots) and not outcome.eligible.all():
        shut_out |= (~outcome.eligible @ design.lots.T).all(2)
        unsold = (wanted & ~sold & shut_out[:, :, None]).any(1)
        for auction in np.flatnonzero(unsold.any(1)).tolist():
            message = (
                f"{', '.join(compress(slots, unsold[auction]))} went unsold: this mechanism sells "
                "slots together, and a bidder has no valid price on some of them"
            )
            warning = AuctionWarning(WarningCode.UNSOLD_FOR_MISSING_PRICE, message)
            seatings[auction].warnings.append(warning)
    holds = [won.any(2), drawable.any(2), shut_out, (wanted & sold).any(2), np.ones_like(shut_out)]
    reasons: list[list[LossReason | None]] = _REASONS[np.argmax(holds, 0)].tolist()
    return reasons
