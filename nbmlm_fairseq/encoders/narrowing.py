"""Stores a converted encoder's matrices in eight bits, and gives its weights back to torch.

In the graph, a matrix keeps the name that it has in the model's safetensors file. Each of its rows has a scale.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import onnx
import safetensors.numpy
from onnx import NodeProto, TensorProto
from onnx.helper import make_node, make_opsetid
from onnx.numpy_helper import from_array, to_array

from nbmlm_fairseq.encoders.folder import (
    GRAPH_FILE,
    GRAPH_NOTES_FILE,
    OTHER_WEIGHTS_FILE,
    Files,
)
from nbmlm_fairseq.encoders.runtime import IDS, open_session

WEIGHTS_FILE = "model.safetensors"
MATRIX = "matrix:"  # begins the name of an initializer that stands for an entry of that file
_TRANSPOSED = ":transposed"
_SCALES = "scales:"
_DAMPING = "damping:"
_TOP = 127
_TINY = 1e-30
_SHARE_MOVED = 0.6  # of a channel's excess, in logarithms, from the input to the weights
_RUNTIME_DOMAIN = "com.microsoft"  # ONNX Runtime's own operators


def narrowed(files: Files, integer_products: bool, samples: Sequence[np.ndarray] = ()) -> Files:
    """Return a converted encoder with its matrices in eight bits.

    With ``integer_products``, a linear layer's input is rounded to eight bits too, which doubles the speed. Without,
    the weights are widened on loading, and the answers are exactly those of torch with the same weights.

    In some models a few channels of that input are so large that the others would be rounded away. Those that are
    large on the ``samples`` are scaled down, and their weights up (SmoothQuant: Xiao et al., 2023).
    """
    model = onnx.load_from_string(files[GRAPH_FILE])
    graph = _Narrowing(model.graph)
    matrices = [name for name in graph.arrays if name.startswith(MATRIX)]
    small_weights = safetensors.numpy.load(files[OTHER_WEIGHTS_FILE])
    if integer_products and samples:
        inputs = {name: graph.input_of(name) for name in matrices if graph.is_linear_layer(name)}
        graph.dampings = _dampings(model, sorted(set(inputs.values())), samples)
        small_weights |= {_DAMPING + name: graph.dampings[x] for name, x in inputs.items()}
    for name in matrices:
        if graph.is_table(name):
            graph.narrow_table(name)
        elif integer_products and graph.is_linear_layer(name):
            graph.narrow_products(name)
        else:
            graph.narrow_alone(name)
    graph.write_back()
    model.opset_import.append(make_opsetid(_RUNTIME_DOMAIN, 1))
    return {**files, GRAPH_FILE: model.SerializeToString(), OTHER_WEIGHTS_FILE: safetensors.numpy.save(small_weights)}


def _dampings(model: onnx.ModelProto, inputs: list[str], samples: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """Return, for each of those values of the graph, a factor of at most 1 for each of its channels."""
    own_outputs = len(model.graph.output)
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in inputs)
    session = open_session(model.SerializeToString())
    del model.graph.output[own_outputs:]
    by_sample = [session.run(inputs, {IDS: sample[None].astype(np.int64)}) for sample in samples]
    dampings = {}
    for name, values in zip(inputs, zip(*by_sample, strict=True), strict=True):
        sizes = np.abs(np.vstack([value.reshape(-1, value.shape[-1]) for value in values])).max(axis=0) + _TINY
        dampings[name] = np.minimum(np.median(sizes) / sizes, 1) ** _SHARE_MOVED
    return dampings


class _Narrowing:
    """A graph while it is being rewritten."""

    def __init__(self, graph: onnx.GraphProto) -> None:
        self.arrays = {tensor.name: to_array(tensor) for tensor in graph.initializer}
        self.arrays |= {"middle": np.array(128, np.uint8), "step": np.array(1 / _TOP, np.float32)}
        self.arrays["tiny"] = np.array(_TINY, np.float32)
        self.dampings: dict[str, np.ndarray] = {}  # by the name of a linear layer's input
        self._graph = graph
        self._first_nodes: list[NodeProto] = []
        self._replacements: dict[str, list[NodeProto]] = {}  # by the output of the node that they replace
        self._rounded: dict[str, np.ndarray | None] = {}  # the inputs to round, each with any damping

    def is_table(self, name: str) -> bool:
        return all(node.op_type == "Gather" and node.input[0] == name for node in self._users(name))

    def is_linear_layer(self, name: str) -> bool:
        transposes = self._users(name)
        if len(transposes) != 1 or transposes[0].op_type != "Transpose":
            return False
        (transposed,) = transposes[0].output
        return all(node.op_type == "MatMul" and node.input[1] == transposed for node in self._users(transposed))

    def input_of(self, linear_layer: str) -> str:
        (transpose,) = self._users(linear_layer)
        return self._users(transpose.output[0])[0].input[0]

    def narrow_table(self, name: str) -> None:
        """Widen only the rows that are looked up, so that the table stays small in memory too."""
        self._store(name, _largest_entries(self.arrays[name]))
        for gather in self._users(name):
            rows, (output,) = gather.input[1], gather.output
            self._replacements[output] = [
                make_node("Gather", [name, rows], [f"{output}/integers"]),
                make_node("Gather", [_SCALES + name, rows], [f"{output}/scales"]),
                *_widening(f"{output}/integers", f"{output}/scales", output),
            ]

    def narrow_alone(self, name: str) -> None:
        self._store(name, _largest_entries(self.arrays[name]))
        for node in self._users(name):
            node.input[:] = [f"{name}/wide" if own == name else own for own in node.input]
        self._first_nodes += _widening(name, _SCALES + name, f"{name}/wide")

    def narrow_products(self, name: str) -> None:
        damping = self.dampings.get(self.input_of(name))
        if damping is not None:
            self.arrays[name] = self.arrays[name] / damping
        self._store(name, _largest_pairs(self.arrays[name]))
        weights, scales = name + _TRANSPOSED, _SCALES + name
        self.arrays[weights] = self.arrays.pop(name).T
        self.arrays[scales] = self.arrays[scales].ravel()
        (transpose,) = self._users(name)
        self._replacements[transpose.output[0]] = []
        for product in self._users(transpose.output[0]):
            x, (output,) = product.input[0], product.output
            self._rounded.setdefault(x, damping)
            inputs = [f"{x}/integers", weights, "step", scales, "middle"]
            self._replacements[output] = [
                make_node("MatMulIntegerToFloat", inputs, [f"{output}/unscaled"], domain=_RUNTIME_DOMAIN),
                make_node("Mul", [f"{output}/unscaled", f"{x}/largest"], [output]),
            ]

    def write_back(self) -> None:
        nodes = list(self._first_nodes)
        for node in self._graph.node:
            nodes += self._replacements.get(node.output[0], [node])
            for x in self._rounded.keys() & set(node.output):
                nodes += self._damping_and_rounding(x)
        used = {name for node in nodes for name in node.input}
        initializers = [from_array(array, name) for name, array in self.arrays.items() if name in used]
        graph = self._graph
        graph.CopyFrom(onnx.helper.make_graph(nodes, graph.name, graph.input, graph.output, initializers))

    def _damping_and_rounding(self, x: str) -> list[NodeProto]:
        damping = self._rounded[x]
        if damping is None:
            return _rounding(x, x)
        self.arrays[_DAMPING + x] = damping
        return [make_node("Mul", [x, _DAMPING + x], [f"{x}/damped"]), *_rounding(x, f"{x}/damped")]

    def _users(self, name: str) -> list[NodeProto]:
        return [node for node in self._graph.node if name in node.input]

    def _store(self, name: str, limits: np.ndarray) -> None:
        """Round a matrix so that each row's limit becomes the top of the range."""
        scales = np.where(limits > 0, limits / _TOP, 1).astype(np.float32)
        self.arrays[name] = np.rint(self.arrays[name] / scales).astype(np.int8)
        self.arrays[_SCALES + name] = scales


def _largest_entries(matrix: np.ndarray) -> np.ndarray:
    return np.abs(matrix).max(axis=1, keepdims=True)


def _largest_pairs(matrix: np.ndarray) -> np.ndarray:
    """Return each row's largest sum of two neighbours' sizes.

    An x86 CPU without VNNI adds two neighbouring products in 16 bits. Within this limit that sum cannot overflow, so
    such a CPU gives the answers of any other.
    """
    return _largest_entries(np.add.reduceat(np.abs(matrix), np.arange(0, matrix.shape[1], 2), axis=1))


def _widening(integers: str, scales: str, output: str) -> list[NodeProto]:
    return [
        make_node("Cast", [integers], [f"{output}/unscaled"], to=TensorProto.FLOAT),
        make_node("Mul", [f"{output}/unscaled", scales], [output]),
    ]


def _rounding(x: str, values: str) -> list[NodeProto]:
    """Round each token's state by a scale of its own. One scale for a batch would let its texts change each other."""
    return [
        make_node("Abs", [values], [f"{x}/sizes"]),
        make_node("ReduceMax", [f"{x}/sizes"], [f"{x}/largest or zero"], axes=[-1]),
        make_node("Max", [f"{x}/largest or zero", "tiny"], [f"{x}/largest"]),
        make_node("Div", [values, f"{x}/largest"], [f"{x}/shares"]),
        make_node("QuantizeLinear", [f"{x}/shares", "step", "middle"], [f"{x}/integers"]),
    ]


def for_torch(files: Files) -> Files:
    """Return a converted encoder as the files that Transformers and sentence-transformers open."""
    arrays = {tensor.name: to_array(tensor) for tensor in onnx.load_from_string(files[GRAPH_FILE]).graph.initializer}
    weights = safetensors.numpy.load(files[OTHER_WEIGHTS_FILE])
    for stored_name, matrix in arrays.items():
        if stored_name.startswith(MATRIX):
            name = stored_name.removesuffix(_TRANSPOSED)
            scales = arrays.get(_SCALES + name, np.float32(1)).reshape(-1, 1)
            damping = weights.pop(_DAMPING + name, np.float32(1))
            rows = matrix if name == stored_name else matrix.T
            weights[name.removeprefix(MATRIX)] = np.ascontiguousarray(rows * scales * damping)
    ours = (GRAPH_FILE, GRAPH_NOTES_FILE, OTHER_WEIGHTS_FILE)
    theirs = {name: content for name, content in files.items() if name not in ours}
    return {**theirs, WEIGHTS_FILE: safetensors.numpy.save(weights, {"format": "pt"})}
