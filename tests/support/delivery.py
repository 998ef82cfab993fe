"""Ranked bundles with delivery goals, made without training them."""

from pn_core.delivery.plan import DeliveryPlan, Tuning
from tests.support import job_board
from tests.support.ranked import make_ranked

PARITY = {"name": "parity", "kind": "parity"}
SMALL = {"name": "small", "kind": "share", "where": {"size": "small"}, "at_least": 0.25}


def plan_of(*goals, segments=job_board.SEGMENTS, rows=(), region=None, **settings):
    """The tuning is what training finds on the job board."""
    return DeliveryPlan(
        settings=settings,
        goals=goals,
        segments=segments,
        weights=job_board.POSITIONS,
        tuning=Tuning(unit_micros=58_000, gain=0.25, width=0.7),
        rows=rows,
        region=region,
    )


def make_steered(*goals, name="jobs", kind="trained", **settings):
    """A new version, with parity and a share for small sellers unless other goals are given."""
    plan = plan_of(*goals or (PARITY, SMALL), **settings)
    return make_ranked(kind, name=name, segments=plan.segments).revised(delivery=plan)
