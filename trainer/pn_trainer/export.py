"""Torch computations as ONNX graphs."""

import logging
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor, nn


class _Function(nn.Module):
    def __init__(self, function: Callable[[Tensor, Tensor], Any]) -> None:
        super().__init__()
        self.function = function

    def forward(self, first: Tensor, second: Tensor) -> Any:
        return self.function(first, second)


def to_onnx(
    function: Callable[[Tensor, Tensor], Any], inputs: dict[str, Tensor], outputs: list[str]
) -> onnx.ModelProto:
    """Export a function of two example tensors whose first axis, the auctions, may vary."""
    auctions = torch.export.Dim("auctions")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        program = torch.onnx.export(
            _Function(function).eval(),
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=({0: auctions}, {0: auctions}),
            external_data=False,
            optimize=False,
            verbose=False,
        )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    graph = model.graph
    assert all(given.type.tensor_type.shape.dim[0].dim_param for given in graph.input)
    # Metadata holds the paths of source files.
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
        part.ClearField("metadata_props")
    graph.ClearField("value_info")
    return model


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
