"""ONNX Runtime, with its telemetry off. Nothing else imports it."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read once, on import.

import ctypes
import logging
import tempfile
import timeit
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from pn_common.errors import InvalidInputError

_log = logging.getLogger(__name__)
_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_FEWEST_GPU_ROWS = 32
"""Under this, copies and launches alone outlast the CPU, so the GPU is not even tried."""
PROBE = bytes.fromhex(
    "08083a600a110a01780a017812016d22064d61744d756c0a1e0a016d12017922095265647563654d61782a0b"
    "0a04617865734001a001071201705a130a0178120e0a0c080b12080a0208020a02080262130a0179120e0a0c"
    "080b12080a0208020a02080142040a001011"
)
"""An ONNX graph: `y = ReduceMax(MatMul(x, x), axes=[1])` for a 2 by 2 `x` of float64. ONNX Runtime
loads cuBLAS and cuDNN only when an operator needs them, so only running these finds one missing."""

_providers = [_CPU]


def use_device(device: str) -> list[str]:
    """Choose "cpu", "cuda" or "auto" for graphs loaded from now on, and give the providers.

    With "auto" and a working GPU, each graph runs a batch wherever that size proved faster.
    """
    obstacle = None if device == "cpu" else _cuda_obstacle()
    if device == "cuda" and obstacle:
        raise InvalidInputError(f"--device cuda cannot be used: {obstacle}; or use --device cpu")
    if obstacle:
        _log.info("not using a GPU", extra={"cause": obstacle})
    choices = {"cpu": [_CPU], "cuda": [_CUDA], "auto": [_CPU] if obstacle else [_CPU, _CUDA]}
    _providers[:] = choices[device]
    return choices[device]


def _cuda_obstacle() -> str | None:
    if _CUDA not in onnxruntime.get_available_providers():
        return "this build of ONNX Runtime has no CUDA provider; install onnxruntime-gpu"
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return "no NVIDIA driver was found; install one"
    try:
        onnxruntime.preload_dlls()
        _session(PROBE, _CUDA).run(None, {"x": np.eye(2)})
    except Exception as error:  # ONNX Runtime's errors share no narrower base class.
        return f"{error}; check the GPU, and install CUDA and cuDNN with the [cuda] extra"
    return None


def _session(model: bytes, provider: str, *, fuse: bool = False) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # The graphs are small: a thread pool costs more CPU than it saves time.
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    if not fuse:
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings = {"use_tf32": "0"} if provider == _CUDA else {}
    session = onnxruntime.InferenceSession(model, options, [(provider, settings)])
    if provider not in session.get_providers():  # It falls back to the CPU without raising.
        raise RuntimeError(f"ONNX Runtime could not start its {provider}")
    session.disable_fallback()  # Or a run that fails would also move to the CPU, in silence.
    return session


def simplified(model: bytes) -> bytes:
    """A graph with its constants folded, still in standard ONNX. It loads twice as fast."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = str(saved := Path(folder, "graph.onnx"))
        onnxruntime.InferenceSession(model, options, [_CPU])
        return saved.read_bytes()


class Graph:
    """One ONNX graph, called with its inputs by name. Safe to call from several threads."""

    def __init__(self, model: bytes, *, fuse: bool = False) -> None:
        """`fuse` gains a few percent, but doubles the load, during which a server is held up."""
        first, *others = _providers
        self._sessions = [_session(model, first, fuse=fuse)]
        self._fastest: dict[int, onnxruntime.InferenceSession] = {}
        try:
            self._sessions += [_session(model, provider, fuse=fuse) for provider in others]
        except Exception as error:  # ONNX Runtime's errors share no narrower base class.
            self._leave_gpu(error)

    def __call__(self, **feed: NDArray[Any]) -> list[NDArray[Any]]:
        outputs: list[NDArray[Any]]
        failure = None
        if len(self._sessions) > 1 and (rows := max(map(len, feed.values()))) >= _FEWEST_GPU_ROWS:
            try:
                outputs = self._fastest_for(rows.bit_length(), feed).run(None, feed)
                return outputs
            except Exception as error:
                failure = error
        outputs = self._sessions[0].run(None, feed)
        if failure:  # The CPU took the same input, so the fault is the GPU's.
            self._leave_gpu(failure)
        return outputs

    def _leave_gpu(self, error: Exception) -> None:
        _log.warning(
            "a graph failed on the GPU, and now runs on the CPU", extra={"cause": str(error)}
        )
        self._sessions, self._fastest = self._sessions[:1], {}

    def _fastest_for(self, size: int, feed: dict[str, Any]) -> onnxruntime.InferenceSession:
        """Race the devices on the first batch of each size, counted in powers of two."""
        if size not in self._fastest:
            self._fastest[size] = min(
                self._sessions,
                key=lambda one: min(
                    timeit.repeat(partial(one.run, None, feed), repeat=3, number=1)
                ),
            )
        return self._fastest[size]
