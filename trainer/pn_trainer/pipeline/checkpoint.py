"""The state of a run after its last whole stage, kept beside the mechanism's versions."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from pn_trainer.digests import code_digest, files_digest
from pn_trainer.specs.common import Spec
from pn_trainer.traffic.log_reading import log_files


def inputs_key(spec: Spec, labels_digest: str) -> str:
    """The same for two runs that would give the same mechanism."""
    log = files_digest(log_files(spec.values.log)) if spec.values.log else ""
    inputs = f"{spec.model_dump_json()} {labels_digest} {log} {code_digest()}"
    return hashlib.sha256(inputs.encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Checkpoint:
    """Each stage seeds itself, so this is all there is to resume."""

    learner: dict[str, Tensor]
    evidence: dict[str, Tensor]
    stages: int
    """How many are done."""

    def save(self, path: Path) -> None:
        tensors = {f"labels/{name}": each for name, each in self.evidence.items()}
        tensors |= {f"learner/{name}": each.cpu().clone() for name, each in self.learner.items()}
        tensors["stages"] = torch.tensor(self.stages)
        path.parent.mkdir(parents=True, exist_ok=True)
        staged = path.with_suffix(f".{os.getpid()}.part")
        staged.write_bytes(safetensors.torch.save(contiguous(tensors)))
        staged.replace(path)

    @classmethod
    def load(cls, path: Path) -> Checkpoint | None:
        """None where there is no checkpoint, or a power cut left it damaged."""
        try:
            tensors = safetensors.torch.load(path.read_bytes())
        except FileNotFoundError, safetensors.SafetensorError:
            return None
        stages = int(tensors.pop("stages"))
        parts: dict[str, dict[str, Tensor]] = {"learner": {}, "labels": {}}
        for key, tensor in tensors.items():
            part, name = key.split("/", 1)
            parts[part][name] = tensor
        return cls(parts["learner"], parts["labels"], stages)


def contiguous(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Tensors as safetensors takes them."""
    return {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
