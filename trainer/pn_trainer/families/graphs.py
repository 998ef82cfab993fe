"""A trained mechanism and preference as the ONNX files of a bundle, in micros."""

import copy

import torch
from torch import Tensor, nn

from pn_core.bundles.runtime import simplified
from pn_core.formats.slots.design import SEATED
from pn_trainer.export import Computation, in_float32, to_onnx, with_plain_sigmoids
from pn_trainer.families.learner import Learner
from pn_trainer.preference.base import Preference


def export_graphs(learner: Learner, preference: Preference | None) -> dict[str, bytes]:
    auction = learner.spec.auction
    scale = torch.tensor(learner.market.scale_micros, dtype=torch.float64)
    table = torch.ones(3, auction.seats, len(auction.slots), dtype=torch.float64)
    example = {"bids": table, "floors": table[:, 0].clone()}
    mechanism, adversary = learner.mechanism(), learner.adversary()

    def in_ranges(bids: Tensor, floors: Tensor) -> tuple[Tensor, Tensor]:
        # Validity is settled first: dividing could round a bid up to its floor.
        under = (bids < floors.unsqueeze(1)).to(bids.dtype)
        return bids / scale * (1 - 1e-6 * under), floors / scale

    def run(bids: Tensor, floors: Tensor) -> tuple[Tensor, Tensor]:
        allocation, premiums = mechanism(*in_ranges(bids, floors))
        return allocation, premiums * scale

    exact = to_onnx({"m": Computation(run, example, ["allocation", "premiums"])})["m"]
    graphs = {SEATED.mechanism: with_plain_sigmoids(exact), SEATED.explorer: in_float32(exact)}
    if adversary is not None:

        def guess(bids: Tensor, floors: Tensor) -> Tensor:
            return adversary(bids / scale, floors / scale) * scale

        graphs[SEATED.adversary] = in_float32(
            to_onnx({"m": Computation(guess, example, ["guesses"])})["m"]
        )
    if preference is not None:
        if isinstance(preference, nn.Module):
            preference = copy.deepcopy(preference)
            preference.cpu().double()
        shares = {"allocation": table, "eligible": table.clone()}
        graphs[SEATED.scorer] = with_plain_sigmoids(
            to_onnx({"m": Computation(preference.score, shares, ["score"])})["m"]
        )
    return {name: simplified(graph.SerializeToString()) for name, graph in graphs.items()}
