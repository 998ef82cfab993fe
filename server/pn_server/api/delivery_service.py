"""GetDelivery and ReportDelivery, the two methods of AuctionService that concern goals."""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import replace

from pn_common.errors import InvalidInputError, PreferenceNetError
from pn_core.database import fingerprint
from pn_core.delivery.goals import Goal
from pn_core.delivery.ledger import LedgerShape
from pn_core.delivery.pages import EXPOSURE
from pn_core.delivery.plan import DeliveryPlan, GoalState
from pn_core.delivery.standing import GoalStanding
from pn_core.delivery.store import Write
from pn_core.delivery.tally import Tally
from pn_core.records import BIDDER, MAX_ID_LENGTH
from pn_server.api.transport import Call
from pn_server.engine.delivery import Delivery, Steered, in_service
from pn_server.engine.registry import Registry
from pn_server.engine.threads import Threads
from preferencenet.v1 import auction_pb2 as pb

MAX_LISTED = 10_000
MAX_IMPRESSIONS = 10_000
MAX_COUNT = 10**9
_USUALLY_LISTED = 10
_CATCH_UP_S = 1.0
_STATES = {state: pb.GoalState.Value(f"GOAL_STATE_{state.name}") for state in GoalState}


class DeliveryService:
    def __init__(self, registry: Registry, delivery: Delivery) -> None:
        self._registry, self._delivery = registry, delivery
        # Apart from the ledgers' own, so that a flood of reports cannot hold up their exchanges.
        self._reports = Threads("report delivery")

    async def GetDelivery(
        self, request: pb.GetDeliveryRequest, call: Call
    ) -> pb.GetDeliveryResponse:
        if not 0 <= request.limit <= MAX_LISTED:
            raise InvalidInputError(f"limit must be from 0 to {MAX_LISTED:,}")
        version = self._steered(request.mechanism)[0]
        await version.replica.catch_up(_CATCH_UP_S)
        ledger, segments = version.replica.account.ledger, version.plan.segments
        response = pb.GetDeliveryResponse(
            mechanism_version=version.name,
            window_seconds=version.plan.settings.window_s,
            audience=dict(zip(segments, ledger.audience.tolist(), strict=True)),
            exposure=_by_segment(segments, ledger.exposure.tolist()),
            age_seconds=version.replica.age_s,
        )
        steerers = version.steering.steerers
        reports = [steerer.report(request.limit or _USUALLY_LISTED) for steerer in steerers]

        def judged() -> pb.GetDeliveryResponse:
            for steerer, report in zip(steerers, reports, strict=True):
                response.goals.append(_goal_message(steerer.goal, report(), segments))
            return response

        return await asyncio.to_thread(judged)

    async def ReportDelivery(
        self, request: pb.ReportDeliveryRequest, call: Call
    ) -> pb.ReportDeliveryResponse:
        name = request.mechanism
        versions = self._steered(name)
        counting = [each for each in versions if each.plan.settings.count == "reports"]
        if not counting:
            raise PreferenceNetError(
                f"{name} counts its awards, so a report would count them twice. To count reports "
                'instead, set delivery.count = "reports" in its spec'
            )
        if not 0 < len(request.report_id) <= MAX_ID_LENGTH:
            raise InvalidInputError(f"report_id must have from 1 to {MAX_ID_LENGTH} characters")
        if len(request.impressions) > MAX_IMPRESSIONS:
            raise InvalidInputError(
                f"{len(request.impressions):,} impressions in one report; the limit is "
                f"{MAX_IMPRESSIONS:,}"
            )
        # A canary's goals need the report as well.
        scopes = frozenset(goal.scope for each in counting for goal in each.plan.goals)
        plan, replica = counting[0].plan, counting[0].replica
        layout = replace(replica.account.layout, scopes=scopes)

        def store() -> range:
            now, source = time.time(), fingerprint(f"report {request.report_id}")
            pages = _tallied(request.impressions, plan, layout).drain(layout.period_at(now))
            return self._delivery.store.append(name, Write(source, 1, layout.window_s, pages), now)

        added = await self._reports.run(store)
        replica.note_written(added)
        return pb.ReportDeliveryResponse(duplicate=not added)

    def _steered(self, name: str) -> list[Steered]:
        """The versions in service that have goals: the current one, the canary, the shadow."""
        route = self._registry.routes.get(name)
        if route is None:
            raise self._registry.not_served(name)
        if found := list(filter(None, map(self._delivery.steered, in_service(route)))):
            return found
        raise PreferenceNetError(
            f"{name} has no delivery goals. A ranked auction's spec gives them as [[goals]]"
        )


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


def _by_segment(segments: Sequence[str], exposure: Sequence[float]) -> dict[str, float]:
    """The unknown segment has a key only if it has some exposure."""
    *known, unknown = exposure
    return dict(zip(segments, known, strict=True)) | ({"": unknown} if unknown else {})


def _goal_message(goal: Goal, standing: GoalStanding, segments: Sequence[str]) -> pb.GoalStanding:
    return pb.GoalStanding(
        name=goal.name,
        kind=goal.kind,
        target=goal.target,
        state=_STATES[standing.state],
        standing=standing.standing,
        judged=standing.judged,
        off_track=standing.off_track,
        out_of_reach=standing.out_of_reach,
        summary=standing.summary,
        furthest=[
            pb.BidderStanding(
                bidder_id=member.name,
                exposure=_by_segment(segments, member.exposure),
                gap=member.gap,
                state=_STATES[member.state],
                score=member.score,
            )
            for member in standing.furthest
        ],
    )
