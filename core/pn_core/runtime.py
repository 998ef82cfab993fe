"""ONNX Runtime, with its telemetry off. Nothing else imports it."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read once, on import.

from typing import Any

import onnxruntime
from numpy.typing import NDArray


class Graph:
    """One ONNX graph, called with its inputs in order. Safe to call from several threads."""

    def __init__(self, model: bytes) -> None:
        options = onnxruntime.SessionOptions()
        # The graphs are small: a thread pool costs more CPU than it saves time.
        options.intra_op_num_threads = 1
        options.log_severity_level = 3
        self._session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
        self._inputs = [argument.name for argument in self._session.get_inputs()]

    def __call__(self, *inputs: NDArray[Any]) -> list[NDArray[Any]]:
        outputs: list[NDArray[Any]] = self._session.run(
            None, dict(zip(self._inputs, inputs, strict=True))
        )
        return outputs
