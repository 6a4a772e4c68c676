"""Graphs to ONNX files."""

import io
import warnings

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from bsq_runtime.packs.manifest import lenders
from bsq_train.export.graphs import Graphs
from bsq_train.models.base import Graph, Model

WEIGHT_PREFIX, STORED_SUFFIX = "model.", ".fp16"


def example_inputs(graphs: Graphs, rows: int = 4, columns: int = 6) -> dict[str, Tensor]:
    """Enough to run every graph in order, each adding its outputs."""
    stride, top = graphs.model.stride, 2**graphs.alphabet.stages
    inputs = {
        "pixels": torch.randint(256, (2, rows * stride, columns * stride, 3), dtype=torch.uint8),
        "setting": torch.tensor([len(graphs.channels) // 2]),
        "neighbours": torch.randint(-3, 4, (rows, 4, graphs.memory)).float(),
        "context": torch.randint(-1, 2, (rows, graphs.prior.context)).float(),
    }
    return inputs | {
        f"values{i}": torch.randint(top, (rows, n), dtype=torch.int16)
        for i, n in enumerate(graphs.groups)
    }


def trace_all(graphs: Graphs, wanted: dict[str, Graph]) -> dict[str, bytes]:
    known, protos = example_inputs(graphs), {}
    for name, graph in wanted.items():
        known |= graph.example(known)
        inputs = tuple(known[key] for key in graph.inputs)
        known |= zip(graph.outputs, graph.function(*inputs), strict=True)
        axes = {
            key: {axis: f"{key}_{axis}" for axis in _free_axes(known[key], key in graph.planar)}
            for key in (*graph.inputs, *graph.outputs)
            if key not in ("setting", "frames", "turn")
        }
        protos[name] = _trace(graphs.model, graph, inputs, axes)
    return {
        name: _file(proto, [protos[each] for each in lenders(name, protos)])
        for name, proto in protos.items()
    }


def _file(proto: onnx.ModelProto, lending: list[onnx.ModelProto]) -> bytes:
    """Its weights, less those that it borrows, and then the rest. ONNX reads the two as one."""
    lent = {weight.name for other in lending for weight in other.graph.initializer}
    weights, rest = onnx.ModelProto(), onnx.ModelProto()
    weights.graph.initializer.extend(w for w in proto.graph.initializer if w.name not in lent)
    rest.CopyFrom(proto)
    rest.graph.ClearField("initializer")
    return weights.SerializeToString() + rest.SerializeToString()


def _free_axes(example: Tensor, planar: bool) -> tuple[int, ...]:
    return (0,) if example.ndim != 4 else (0, 2, 3) if planar else (0, 1, 2)


class _Traced(nn.Module):
    def __init__(self, model: Model, graph: Graph) -> None:
        super().__init__()
        self.model, self.function = model, graph.function

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        return self.function(*inputs)


def _trace(
    model: Model, graph: Graph, inputs: tuple[Tensor, ...], axes: dict[str, dict[int, str]]
) -> onnx.ModelProto:
    """Weights keep their names and are not folded, so that training can resume from a pack."""
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            _Traced(model, graph).eval(),
            inputs,
            file := io.BytesIO(),  # type: ignore[arg-type]
            input_names=graph.inputs,
            output_names=graph.outputs,
            dynamic_axes=axes,
            opset_version=18,
            dynamo=False,
            do_constant_folding=False,
            keep_initializers_as_inputs=True,
        )
    proto = onnx.load_from_string(file.getvalue())
    for entry in [entry for entry in proto.graph.input if entry.name not in graph.inputs]:
        proto.graph.input.remove(entry)
    for weight in proto.graph.initializer:  # in fp16 if that is exact, widened as the session loads
        name, array = weight.name, numpy_helper.to_array(weight)
        with np.errstate(over="ignore"):
            if not np.array_equal(half := array.astype(np.float16), array):
                continue
        weight.CopyFrom(numpy_helper.from_array(half, name + STORED_SUFFIX))
        proto.graph.node.insert(
            0,
            onnx.helper.make_node(
                "Cast", [weight.name], [name], name + ".widen", to=onnx.TensorProto.FLOAT
            ),
        )
    _shorten_names(proto.graph)
    return proto


def _shorten_names(graph: onnx.GraphProto) -> None:
    """The tracer names each node and value by its whole path, which would be most of a small file."""
    kept, short = {output.name for output in graph.output}, dict[str, str]()
    for node in graph.node:
        node.ClearField("name")
        short |= {
            name: f"_{len(short) + at}" for at, name in enumerate(node.output) if name not in kept
        }
        for names in (node.input, node.output):
            names[:] = [short.get(name, name) for name in names]
