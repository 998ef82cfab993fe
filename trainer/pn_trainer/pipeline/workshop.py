"""What a training run works with, whatever its format."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from rich.progress import Progress

from pn_core.bundles.models import Models


class Workshop(NamedTuple):
    models: Models
    labels_url: str
    device: torch.device
    bars: Progress

    def say(self, message: str) -> None:
        self.bars.console.print(message, markup=False, highlight=False, soft_wrap=True)

    def bar(self, title: str, total: float, done: int = 0) -> Callable[[float], None]:
        """Add a progress bar, and give the function that advances it."""
        return partial(self.bars.advance, self.bars.add_task(title, total=total, completed=done))
