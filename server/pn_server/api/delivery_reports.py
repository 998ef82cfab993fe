"""Checking and storing what ReportDelivery says was shown. It runs in the store process."""

import time
from collections.abc import Sequence
from dataclasses import replace

from pn_common.errors import InvalidInputError
from pn_core.database import fingerprint
from pn_core.delivery.ledger import LedgerShape
from pn_core.delivery.pages import EXPOSURE
from pn_core.delivery.plan import DeliveryPlan
from pn_core.delivery.store import DeliveryStore, Write
from pn_core.delivery.tally import Tally
from pn_core.records import BIDDER, MAX_ID_LENGTH
from preferencenet.v1 import auction_pb2 as pb

MAX_IMPRESSIONS = 10_000
MAX_COUNT = 10**9


def store_report(
    store: DeliveryStore, request: pb.ReportDeliveryRequest, plans: Sequence[DeliveryPlan]
) -> range:
    """It counts for the goals of every version in service. Gives the revisions that it added."""
    if not 0 < len(request.report_id) <= MAX_ID_LENGTH:
        raise InvalidInputError(f"report_id must have from 1 to {MAX_ID_LENGTH} characters")
    if len(request.impressions) > MAX_IMPRESSIONS:
        raise InvalidInputError(
            f"{len(request.impressions):,} impressions in one report; the limit is "
            f"{MAX_IMPRESSIONS:,}"
        )
    scopes = frozenset(goal.scope for plan in plans for goal in plan.goals)
    layout = replace(LedgerShape.of(plans[0]), scopes=scopes)
    now, source = time.time(), fingerprint(f"report {request.report_id}")
    pages = _tallied(request.impressions, plans[0], layout).drain(layout.period_at(now))
    return store.append(request.mechanism, Write(source, 1, layout.window_s, pages), now)


def _tallied(
    impressions: Sequence[pb.Impressions], plan: DeliveryPlan, layout: LedgerShape
) -> Tally:
    tally = Tally(layout)
    for number, shown in enumerate(impressions):
        count = shown.count if shown.HasField("count") else 1
        problem = None
        if not 0 < len(shown.bidder_id) <= MAX_ID_LENGTH:
            problem = f"bidder_id must have from 1 to {MAX_ID_LENGTH} characters"
        elif shown.slot_id not in plan.weights:
            problem = f"the position {shown.slot_id[:80]!r} is not one of {', '.join(plan.weights)}"
        elif plan.segments and shown.segment and not layout.columns.has(shown.segment):
            problem = f"the segment {shown.segment[:80]!r} is not one of {', '.join(plan.segments)}"
        elif not 0 <= count <= MAX_COUNT:
            problem = f"count must be from 0 to {MAX_COUNT:,}"
        if problem:
            raise InvalidInputError(f"impressions[{number}]: {problem}; nothing was counted")
        columns = {key: [shown.attributes.get(key, "")] for key in layout.keys}
        columns[BIDDER] = [shown.bidder_id]
        segment = layout.columns.of(shown.segment)
        tally.add(EXPOSURE, segment, columns, [count * plan.weights[shown.slot_id]])
    return tally
