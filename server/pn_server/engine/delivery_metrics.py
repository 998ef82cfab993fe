"""Each goal's standing, as gauges and as a line in the log when it changes."""

import asyncio
import logging
from collections.abc import Mapping

from pn_core.delivery.plan import GoalState
from pn_server.engine.delivery import Delivery, Steered
from pn_server.engine.registry import Route
from pn_server.process.metric_names import Gauges

_log = logging.getLogger(__name__)
_MEMBERS_A_SECOND = 20_000
"""A large ledger is judged less often, so that this takes little of the CPU."""
_MISSED = (GoalState.OFF_TRACK, GoalState.OUT_OF_REACH)


class DeliveryMetrics:
    def __init__(self, delivery: Delivery) -> None:
        self.gauges: Gauges = {}
        self._delivery = delivery
        self._missed: set[tuple[str, str]] = set()

    async def update(self, routes: Mapping[str, Route]) -> None:
        gauges: Gauges = {}
        members = 0
        for name, route in routes.items():
            if version := self._delivery.steered(route.current):
                gauges |= _of_ledger(name, version) | await self._of_goals(name, version)
                members += sum(len(steerer.book.rows) for steerer in version.steering.steerers)
        self.gauges = gauges
        await asyncio.sleep(members / _MEMBERS_A_SECOND)

    async def _of_goals(self, name: str, version: Steered) -> Gauges:
        gauges: Gauges = {}
        for steerer in version.steering.steerers:
            standing, labels = await asyncio.to_thread(steerer.report(0)), (name, steerer.goal.name)
            gauges["pn_goal_standing", labels] = standing.standing
            for state in GoalState:
                gauges["pn_goal_state", (*labels, state.value)] = state is standing.state
            for state, count in {
                GoalState.ON_TRACK: standing.judged - standing.off_track,
                GoalState.OFF_TRACK: standing.off_track,
                GoalState.OUT_OF_REACH: standing.out_of_reach,
            }.items():
                gauges["pn_goal_bidders", (*labels, state.value)] = count
            if (standing.state in _MISSED) != (labels in self._missed):
                self._missed ^= {labels}
                fields = {"mechanism": name, "goal": labels[1], "standing": standing.summary}
                if labels in self._missed:
                    _log.warning("a delivery goal is not met", extra=fields)
                else:
                    _log.info("a delivery goal is no longer missed", extra=fields)
        return gauges


def _of_ledger(name: str, version: Steered) -> Gauges:
    ledger, segments = version.replica.account.ledger, version.plan.segments
    gauges: Gauges = {
        ("pn_delivery_age_seconds", (name,)): version.replica.age_s,
        ("pn_delivery_members", (name,)): ledger.members,
    }
    for segment, exposure in zip((*segments, ""), ledger.exposure.tolist(), strict=True):
        gauges["pn_delivery_exposure", (name, segment)] = exposure
    for segment, share in zip(segments, ledger.audience.tolist(), strict=True):
        gauges["pn_delivery_audience", (name, segment)] = share
    return gauges
