"""Trained designs and their preference as the ONNX files of a bundle, in micros."""

import copy
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from pn_core.bundles.runtime import simplified
from pn_core.formats.slots.design import OPEN, SEATED, GraphNames
from pn_trainer.export import Computation, in_float32, to_onnx, with_plain_sigmoids
from pn_trainer.families.learner import Mechanism
from pn_trainer.preference.base import Preference
from pn_trainer.traffic.market import Market

_EXAMPLE_CROWD = 151
"""Longer than any fixed length that the exporter might compare it with."""


class OpenMechanism(NamedTuple):
    mechanism: Mechanism
    winners: int
    """The most bidders that can win a lot in one auction."""


def export_graphs(
    market: Market,
    seated: Mechanism,
    *,
    adversary: Callable[[Tensor, Tensor], Tensor] | None = None,
    open_design: OpenMechanism | None = None,
    preference: Preference | None = None,
) -> dict[str, bytes]:
    """The mechanisms must be in float64 on the CPU."""
    if isinstance(preference, nn.Module):
        preference = copy.deepcopy(preference)
        preference.cpu().double()
    computations = dict(_computations(market, SEATED, seated, adversary, preference))
    if open_design is not None:
        judge = preference.for_crowds(open_design.winners) if preference else None
        computations.update(_computations(market, OPEN, open_design.mechanism, None, judge))
    exported = to_onnx(computations)
    graphs = {name: with_plain_sigmoids(graph) for name, graph in exported.items()}
    for names in (SEATED, OPEN):
        for name, source in [(names.explorer, names.mechanism), (names.adversary, names.adversary)]:
            if source in exported:
                graphs[name] = in_float32(exported[source])
    return {name: simplified(graph.SerializeToString()) for name, graph in graphs.items()}


def _computations(
    market: Market,
    names: GraphNames,
    mechanism: Mechanism,
    adversary: Callable[[Tensor, Tensor], Tensor] | None,
    preference: Preference | None,
) -> Iterator[tuple[str, Computation]]:
    scale = torch.tensor(market.scale_micros, dtype=torch.float64)
    rows = _EXAMPLE_CROWD if names is OPEN else market.auction.seats
    table = torch.ones(3, rows, len(market.auction.slots), dtype=torch.float64)
    request = {"bids": table, "floors": table[:, 0]}
    varying = dict.fromkeys(["bids", "allocation", "eligible"], (0, 1) if names is OPEN else (0,))

    def run(bids: Tensor, floors: Tensor) -> tuple[Tensor, Tensor]:
        # Validity is settled first: dividing could round a bid up to its floor.
        under = (bids < floors.unsqueeze(1)).to(bids.dtype)
        allocation, premiums = mechanism(bids / scale * (1 - 1e-6 * under), floors / scale)
        return allocation, premiums * scale

    yield names.mechanism, Computation(run, request, ["allocation", "premiums"], varying)
    if adversary is not None:

        def guess(bids: Tensor, floors: Tensor) -> Tensor:
            return adversary(bids / scale, floors / scale) * scale

        yield names.adversary, Computation(guess, request, ["guesses"], varying)
    if preference is not None:
        shares = {"allocation": table, "eligible": table}
        yield names.scorer, Computation(preference.score, shares, ["score"], varying)
