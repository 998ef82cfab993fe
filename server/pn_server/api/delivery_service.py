"""GetDelivery and ReportDelivery, the two methods of AuctionService that concern goals."""

import asyncio
from collections.abc import Callable, Sequence

from pn_common.errors import InvalidInputError, PreferenceNetError
from pn_core.delivery.goals import Goal
from pn_core.delivery.plan import GoalState
from pn_core.delivery.standing import GoalStanding, MemberStanding
from pn_server.api.framing import delivery_part, reported_mechanism
from pn_server.api.rpc import Method, unparsed
from pn_server.api.transport import Call
from pn_server.engine.delivery import Delivery, Steered, in_service
from pn_server.engine.registry import Registry
from pn_server.engine.side_process import SideProcess
from pn_server.engine.store_process import REPORTS
from pn_server.engine.threads import Threads
from preferencenet.v1 import auction_pb2 as pb

MAX_LISTED = 10_000
_USUALLY_LISTED = 10
_CATCH_UP_S = 1.0
_STATES = {state: pb.GoalState.Value(f"GOAL_STATE_{state.name}") for state in GoalState}


class DeliveryService:
    def __init__(self, registry: Registry, delivery: Delivery, stores: SideProcess) -> None:
        self._registry, self._delivery, self._stores = registry, delivery, stores
        # One at a time: each takes a copy of the ledger, and then shares the GIL with auctions.
        self._judging, self._judge = asyncio.Lock(), Threads("judge delivery", threads=1)

    async def GetDelivery(self, request: pb.GetDeliveryRequest, call: Call) -> bytes:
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

        def judged(reports: list[Callable[[], GoalStanding]]) -> bytes:
            return response.SerializeToString() + b"".join(
                delivery_part(_goal_message(steerer.goal, report(), segments))
                for steerer, report in zip(steerers, reports, strict=True)
            )

        async with self._judging:
            limit = request.limit or _USUALLY_LISTED
            return await self._judge.run(judged, [steerer.report(limit) for steerer in steerers])

    @unparsed
    async def ReportDelivery(
        self, message: bytes, call: Call, method: Method
    ) -> pb.ReportDeliveryResponse:
        name = reported_mechanism(message)
        versions = self._steered(name)
        counting = [each for each in versions if each.plan.settings.count == "reports"]
        if not counting:
            raise PreferenceNetError(
                f"{name} counts its awards, so a report would count them twice. To count reports "
                'instead, set delivery.count = "reports" in its spec'
            )
        plans = [each.plan for each in counting]
        added = await self._stores.run(REPORTS, "report", message, plans)
        counting[0].replica.note_written(added)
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


def _by_segment(segments: Sequence[str], exposure: Sequence[float]) -> dict[str, float]:
    """The unknown segment has a key only if it has some exposure."""
    *known, unknown = exposure
    return dict(zip(segments, known, strict=True)) | ({"": unknown} if unknown else {})


def _goal_message(goal: Goal, standing: GoalStanding, segments: Sequence[str]) -> bytes:
    """Serialized a member at a time, since protobuf keeps the GIL for the whole of a message."""
    head = pb.GoalStanding(
        name=goal.name,
        kind=goal.kind,
        target=goal.target,
        state=_STATES[standing.state],
        standing=standing.standing,
        judged=standing.judged,
        off_track=standing.off_track,
        out_of_reach=standing.out_of_reach,
        summary=standing.summary,
    )
    members = (
        pb.GoalStanding(furthest=[_member_message(member, segments)]).SerializeToString()
        for member in standing.furthest
    )
    return head.SerializeToString() + b"".join(members)


def _member_message(member: MemberStanding, segments: Sequence[str]) -> pb.BidderStanding:
    return pb.BidderStanding(
        bidder_id=member.name,
        exposure=_by_segment(segments, member.exposure),
        gap=member.gap,
        state=_STATES[member.state],
        score=member.score,
    )
