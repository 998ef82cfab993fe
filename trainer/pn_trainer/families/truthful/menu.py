"""A design whose plans come and go during training."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from pn_trainer.families.truthful.design import Design, Shape
from pn_trainer.traffic.market import Market

_AXIS_OF_PLANS = {"share_logits": 0, "boosts": 0, "floor_boosts": 0, "reserves": 1}


class Menu(Design):
    """Its plans have lots alone, none of whose shares is held at 0, so any plan fits any place."""

    def __init__(self, shape: Shape, market: Market) -> None:
        super().__init__(shape, market)
        self.register_load_state_dict_pre_hook(_resize)  # type: ignore[no-untyped-call]

    def extended(self, lots: Tensor, reserves: Tensor, boosts: Tensor) -> Menu:
        """A copy with further plans after its own. The arguments are as in a `Shape`."""
        lots = lots.clamp(min=1e-6)
        shape = dataclasses.replace(self.shape, lots=lots, reserves=reserves, boosts=boosts)
        longer = Menu(shape, self.market).to(self.market.device)
        own, new = self.state_dict(), longer.state_dict()
        longer.load_state_dict(
            own | {key: torch.cat([own[key], new[key]], a) for key, a in _AXIS_OF_PLANS.items()}
        )
        return longer

    def take(self, other: Menu, plans: list[int]) -> None:
        """Replace its plans with these of another menu."""
        state, index = other.state_dict(), torch.tensor(plans, device=self.market.device)
        self.load_state_dict(
            state | {key: state[key].index_select(a, index) for key, a in _AXIS_OF_PLANS.items()}
        )


def _resize(menu: Menu, state: dict[str, Tensor], prefix: str, *_: Any) -> None:
    """Give a menu as many plans as the state that it is about to load."""
    shape, first = menu.shape, [0] * len(state[f"{prefix}boosts"])
    menu.start_from(
        dataclasses.replace(
            shape,
            lots=shape.lots[first],
            reserves=shape.reserves[:, first],
            boosts=shape.boosts[first],
        )
    )
    menu.to(menu.market.device)
