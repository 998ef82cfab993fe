"""Running many training steps, which on a GPU are replays of one CUDA graph.

These networks are so small that launching kernels takes longer than running them. To be captured, a
step keeps its shapes, updates its state in place, and never moves a value to or from the host.
"""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

_WARM_UP_STEPS = 3
"""Run directly, so that optimisers and libraries have allocated their state before the capture."""


def run_steps(
    step: Callable[[Tensor], None], schedule: Tensor, advance: Callable[[float], None]
) -> None:
    """Call `step` on each row of `schedule`, which holds all that differs between steps."""
    if not schedule.is_cuda or len(schedule) <= _WARM_UP_STEPS:
        for row in schedule:
            step(row)
            advance(1 / len(schedule))
        return
    main, side = torch.cuda.current_stream(), torch.cuda.Stream()  # type: ignore[no-untyped-call]
    side.wait_stream(main)
    with torch.cuda.stream(side):
        for row in schedule[:_WARM_UP_STEPS]:
            step(row)
    main.wait_stream(side)
    advance(_WARM_UP_STEPS / len(schedule))
    graph, current = torch.cuda.CUDAGraph(), schedule[0].clone()
    with torch.cuda.graph(graph):
        step(current)
    for row in schedule[_WARM_UP_STEPS:]:
        current.copy_(row)
        graph.replay()
        advance(1 / len(schedule))


class Adam:
    """Adam whose pace is a tensor, so that it can change between replays."""

    def __init__(
        self, groups: Iterable[tuple[list[nn.Parameter], float]], betas: tuple[float, float]
    ) -> None:
        """Each group is its parameters and its learning rate at pace 1."""
        parameters, rates = zip(*groups, strict=True)
        self._rates = parameters[0][0].new_tensor(rates)
        self._paced = self._rates.clone()
        settings: list[dict[str, Any]] = [
            {"params": group, "lr": rate}
            for group, rate in zip(parameters, self._paced, strict=True)
        ]
        self._adam = torch.optim.Adam(
            settings, betas=betas, fused=True, capturable=self._rates.is_cuda
        )

    def keep_in(self, moments: Moments) -> None:
        """Go on from these moments, and keep them up to date."""
        parameters = [each for group in self._adam.param_groups for each in group["params"]]
        sizes = [each.numel() for each in parameters]
        parts = zip(moments.taken, torch.split(moments.values, sizes, 1), strict=True)
        for parameter, (taken, (mean, power)) in zip(parameters, parts, strict=True):
            self._adam.state[parameter] = {
                "step": taken,
                "exp_avg": mean.view_as(parameter),
                "exp_avg_sq": power.view_as(parameter),
            }

    def step(self, pace: Tensor | None = None) -> None:
        """Apply the gradients, and clear them."""
        if pace is not None:
            torch.mul(self._rates, pace, out=self._paced)
        self._adam.step()
        self._adam.zero_grad()


class Moments(nn.Module):
    """Adam's state as buffers, which a checkpoint holds along with the parameters."""

    taken: Tensor
    values: Tensor

    def __init__(self, parameters: Iterable[nn.Parameter]) -> None:
        super().__init__()
        sizes = [each.numel() for each in parameters]
        self.register_buffer("taken", torch.zeros(len(sizes)))
        self.register_buffer("values", torch.zeros(2, sum(sizes)))
