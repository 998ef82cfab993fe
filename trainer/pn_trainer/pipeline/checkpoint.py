"""The state of a run after its last whole stage, kept beside the mechanism's versions."""

import dataclasses
import hashlib
import json
import os
from dataclasses import dataclass
from pathlib import Path

import safetensors
import safetensors.torch
from torch import Tensor

from pn_trainer.digests import code_digest, files_digest
from pn_trainer.families.learner import Progress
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
    history: list[Progress]

    def save(self, path: Path) -> None:
        tensors = {f"labels/{name}": each for name, each in self.evidence.items()}
        tensors |= {f"learner/{name}": each.cpu().clone() for name, each in self.learner.items()}
        history = json.dumps([dataclasses.astuple(stage) for stage in self.history])
        path.parent.mkdir(parents=True, exist_ok=True)
        staged = path.with_suffix(f".{os.getpid()}.part")
        staged.write_bytes(safetensors.torch.save(contiguous(tensors), {"history": history}))
        staged.replace(path)

    @classmethod
    def load(cls, path: Path) -> "Checkpoint | None":
        """None where there is no checkpoint, or a power cut left it damaged."""
        parts: dict[str, dict[str, Tensor]] = {"learner": {}, "labels": {}}
        try:
            with safetensors.safe_open(path, "pt") as file:
                history = [Progress(*stage) for stage in json.loads(file.metadata()["history"])]
                for key in file.keys():  # noqa: SIM118  (it is not a mapping)
                    part, name = key.split("/", 1)
                    parts[part][name] = file.get_tensor(key).clone()
        except (FileNotFoundError, safetensors.SafetensorError):
            return None
        return cls(parts["learner"], parts["labels"], history)


def contiguous(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """Tensors as safetensors takes them."""
    return {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
