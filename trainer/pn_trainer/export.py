"""Torch computations as ONNX graphs."""

import logging
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx.utils
import torch
from torch import Tensor, nn

from pn_common.garbage import collector_paused


class Computation(NamedTuple):
    """A function of tensors, to be exported as one graph."""

    function: Callable[..., Any]
    inputs: Mapping[str, Tensor]
    """An example of each argument, in order. An axis that varies must be 2 or more long."""
    outputs: Sequence[str]
    varying: Mapping[str, Sequence[int]] = {}
    """The axes of each input whose length varies. Unless named here, only the first does."""


class _Together(nn.Module):
    def __init__(self, computations: Sequence[Computation]) -> None:
        super().__init__()
        self.functions = [each.function for each in computations]

    def forward(self, arguments: list[list[Tensor]]) -> list[Tensor]:
        outputs: list[Tensor] = []
        for function, own in zip(self.functions, arguments, strict=True):
            result = function(*own)
            outputs += [result] if isinstance(result, Tensor) else result
        return outputs


@collector_paused()
def to_onnx(computations: Mapping[str, Computation]) -> dict[str, onnx.ModelProto]:
    """A graph for each. The exporter takes seconds for even a tiny one, so it runs just once."""
    ends = {
        key: ([f"{key}/{name}" for name in each.inputs], [f"{key}/{name}" for name in each.outputs])
        for key, each in computations.items()
    }
    examples = [[given.clone() for given in each.inputs.values()] for each in computations.values()]
    axes = [
        [
            dict.fromkeys(each.varying.get(name, [0]), torch.export.Dim.DYNAMIC)
            for name in each.inputs
        ]
        for each in computations.values()
    ]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            _Together([*computations.values()]).eval(),
            (examples,),
            input_names=[name for inputs, _ in ends.values() for name in inputs],
            output_names=[name for _, outputs in ends.values() for name in outputs],
            dynamic_shapes=(axes,),
            external_data=False,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    extractor = onnx.utils.Extractor(program.model_proto)
    return {
        key: _tidied(extractor.extract_model(*ends[key]), f"{key}/", each)
        for key, each in computations.items()
    }


def _tidied(model: onnx.ModelProto, prefix: str, computation: Computation) -> onnx.ModelProto:
    """With its inputs and outputs under their own names, and without the source files' paths."""
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        part.ClearField("metadata_props")
    graph.ClearField("value_info")
    _number_names(graph, prefix)
    for given in graph.input:
        # Calling len() on a tensor fixes that axis without any error.
        lengths = given.type.tensor_type.shape.dim
        assert all(lengths[axis].dim_param for axis in computation.varying.get(given.name, [0]))
    return model


def _number_names(graph: onnx.GraphProto, prefix: str) -> None:
    """Make the same computation give the same bytes.

    The exporter tries several ways to trace a function, and each of them names things differently.
    """
    ends = (*graph.input, *graph.output)
    # An empty name stands for an optional input that is left out.
    renamed = {"": ""} | {end.name: end.name.removeprefix(prefix) for end in ends}
    for place, node in enumerate(graph.node):
        node.name = f"node{place}"
        for names in (node.input, node.output):
            names[:] = [renamed.setdefault(name, f"value{len(renamed)}") for name in names]
    for constant in graph.initializer:
        constant.name = renamed[constant.name]
    graph.initializer.sort(key=lambda each: each.name)
    lengths: dict[str, str] = {}
    for end in ends:
        end.name = renamed[end.name]
        for axis in end.type.tensor_type.shape.dim:
            if axis.dim_param:
                axis.dim_param = lengths.setdefault(axis.dim_param, f"length{len(lengths)}")


def in_float32(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy of a float64 graph in float32, which runs several times as fast."""
    double, single = onnx.TensorProto.DOUBLE, onnx.TensorProto.FLOAT
    copy = onnx.ModelProto.FromString(model.SerializeToString())
    attributes = [attribute for node in copy.graph.node for attribute in node.attribute]
    for tensor in (*copy.graph.initializer, *(attribute.t for attribute in attributes)):
        if tensor.data_type == double:
            array = onnx.numpy_helper.to_array(tensor).astype(np.float32)
            tensor.CopyFrom(onnx.numpy_helper.from_array(array, tensor.name))
    for attribute in attributes:
        if attribute.name == "to" and attribute.i == double:
            attribute.i = single
    for end in (*copy.graph.input, *copy.graph.output):
        end.type.tensor_type.elem_type = single
    return copy


def with_plain_sigmoids(model: onnx.ModelProto) -> onnx.ModelProto:
    """A copy of a float64 graph with each sigmoid as 1 / (1 + exp(-x)), which is vectorised."""
    copy, node = onnx.ModelProto.FromString(model.SerializeToString()), onnx.helper.make_node
    copy.graph.initializer.append(onnx.numpy_helper.from_array(np.array(1.0), "one"))
    copy.graph.ClearField("node")
    for original in model.graph.node:
        if original.op_type != "Sigmoid":
            copy.graph.node.append(original)
            continue
        (out,) = original.output
        copy.graph.node.extend(
            [
                node("Neg", original.input, [f"{out}-"]),
                node("Exp", [f"{out}-"], [f"{out}e"]),
                node("Add", [f"{out}e", "one"], [f"{out}+"]),
                node("Reciprocal", [f"{out}+"], [out]),
            ]
        )
    return copy
