"""Learning a goal from labels: its scorer, the region to steer into, and what to ask next."""

import copy
import dataclasses
from functools import partial
from typing import NamedTuple

import numpy as np
import safetensors.numpy
import torch

from pn_common.errors import InvalidInputError
from pn_core.bundles.bundle import LABELS, POOL, SCORER
from pn_core.bundles.manifest import PreferenceInfo
from pn_core.bundles.runtime import simplified
from pn_core.delivery.by_group import share_table
from pn_core.delivery.goals import LearnedGoal, comparable
from pn_core.delivery.grid import DeliveryGrid
from pn_core.delivery.ledger import Ledger
from pn_core.delivery.pages import EXPOSURE
from pn_core.delivery.plan import Region
from pn_core.formats.slots.settings import SlotsAuction
from pn_core.records import BIDDER
from pn_trainer.export import Computation, to_onnx
from pn_trainer.pipeline.workshop import Workshop
from pn_trainer.preference.delivery_region import passing_region
from pn_trainer.preference.delivery_tables import TableSpace, table_pool
from pn_trainer.preference.evidence import ROUNDS, Evidence
from pn_trainer.preference.scorer import Scorer
from pn_trainer.preference.stored import newest_promoted, read_stored
from pn_trainer.simulation.labellers import verdicts
from pn_trainer.simulation.verdicts import Rules
from pn_trainer.specs.ranked import RankedSpec
from pn_trainer.tensors import seed
from pn_trainer.traffic.ranked import RankedTraffic

MAX_ROWS = 16
"""Nobody can judge a longer table."""


class GoalLearning(NamedTuple):
    files: dict[str, bytes]
    region: Region | None
    info: PreferenceInfo | None
    failures: list[str]


def table_rows(goal: LearnedGoal, traffic: RankedTraffic) -> tuple[str, ...]:
    """The values of the goal's attribute, or none for a goal per bidder."""
    if goal.per == BIDDER:
        return ()
    given = traffic.values[goal.per].names
    spelled = dict(zip(comparable(goal.per, given), given, strict=True))
    wanted = dict(goal.scope.where).get(goal.per, spelled)
    rows = tuple(name.strip() for key, name in sorted(spelled.items()) if key and key in wanted)
    if not 2 <= len(rows) <= MAX_ROWS:
        raise InvalidInputError(
            f"the goal {goal.name} needs from 2 to {MAX_ROWS} values of {goal.per} for its tables, "
            f"and the traffic has {len(rows):,}. Train on a log that has them, or list those to "
            "judge in the goal's where"
        )
    return rows


def learn_goal(
    spec: RankedSpec,
    goal: LearnedGoal,
    rows: tuple[str, ...],
    unsteered: Ledger,
    workshop: Workshop,
) -> GoalLearning:
    grid = DeliveryGrid.of(spec.auction.segments, rows)
    usual = np.full((1, len(grid.slots)), 1 / len(grid.slots))
    if rows:
        counts = unsteered.books[goal.scope.key].counts_of(list(comparable(goal.per, rows)))
        usual = share_table(counts[:, EXPOSURE])
    space, evidence = TableSpace(grid, torch.tensor(usual).float()), _evidence(spec, grid, workshop)
    seed(spec.seed, evidence.digest, "questions")
    for number in range(len(ROUNDS) if _simulates(spec) else 1):
        if _simulates(spec):
            evidence.ask(table_pool(space, evidence.fit.scorer if evidence.fit else None), number)
        evidence.refit()
    scorer = evidence.fit.scorer if evidence.fit else None
    files = {POOL: safetensors.numpy.save(dataclasses.asdict(table_pool(space, scorer)))}
    if scorer is None:
        return GoalLearning(files, None, None, [])
    files[SCORER] = _exported(scorer, grid)
    files[LABELS] = safetensors.numpy.save({"fingerprints": evidence.fingerprints})
    region, failures = passing_region(space, scorer), evidence.failures()
    if region is None and not failures:
        failures = [f"the scorer of {goal.name} passes no table with a margin; collect more labels"]
    return GoalLearning(files, region, evidence.info(), failures)


def _simulates(spec: RankedSpec) -> bool:
    return bool(spec.preference.rule) and "rule" in (spec.preference.sources or ["rule"])


def _evidence(spec: RankedSpec, grid: DeliveryGrid, workshop: Workshop) -> Evidence:
    current = newest_promoted(workshop.models, spec.name)
    stored, labellers = read_stored(spec, grid, workshop.labels_url, current), None
    if _simulates(spec):
        shape = SlotsAuction(slots=grid.slots, bidders=grid.bidder_ids or grid.seats)
        labellers = partial(verdicts, Rules(spec.preference, shape), spec.preference)
    return Evidence(spec, grid, stored, labellers)


def _exported(scorer: Scorer, grid: DeliveryGrid) -> bytes:
    table = torch.ones(3, grid.seats, len(grid.slots), dtype=torch.float64)
    inputs = {"allocation": table, "eligible": table.clone()}
    graphs = to_onnx({SCORER: Computation(copy.deepcopy(scorer).double().score, inputs, ["score"])})
    return simplified(graphs[SCORER].SerializeToString())
