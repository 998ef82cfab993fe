"""ONNX Runtime, with its telemetry off. Nothing else imports it."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read once, on import.

import ctypes
import tempfile
import timeit
from functools import partial
from pathlib import Path
from typing import Any

import onnxruntime
import onnxruntime.datasets
from numpy.typing import NDArray

from pn_common.errors import InvalidInputError

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_FEWEST_GPU_ROWS = 32
"""Under this, copies and launches alone outlast the CPU, so the GPU is not even tried."""

_providers = [_CPU]


def use_device(device: str) -> list[str]:
    """Choose "cpu", "cuda" or "auto" for graphs loaded from now on, and give the providers.

    With "auto" and a working GPU, each graph runs a batch wherever that size proved faster.
    """
    obstacle = None if device == "cpu" else _cuda_obstacle()
    if device == "cuda" and obstacle:
        raise InvalidInputError(f"--device cuda cannot be used: {obstacle}; or use --device cpu")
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
    onnxruntime.preload_dlls()
    try:
        _session(Path(onnxruntime.datasets.get_example("sigmoid.onnx")).read_bytes(), _CUDA)
    except Exception as error:  # ONNX Runtime's errors share no narrower base class.
        return f"{error}; check the GPU and the CUDA and cuDNN libraries"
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
        self._sessions = [_session(model, provider, fuse=fuse) for provider in _providers]
        self._fastest: dict[int, onnxruntime.InferenceSession] = {}

    def __call__(self, **feed: NDArray[Any]) -> list[NDArray[Any]]:
        session = self._sessions[0]
        if len(self._sessions) > 1 and (rows := max(map(len, feed.values()))) >= _FEWEST_GPU_ROWS:
            session = self._fastest_for(rows.bit_length(), feed)
        outputs: list[NDArray[Any]] = session.run(None, feed)
        return outputs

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
