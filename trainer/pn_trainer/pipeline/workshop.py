"""What a training run works with, whatever its format."""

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
