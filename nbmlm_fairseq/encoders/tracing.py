"""Converts an encoder from torch to an ONNX graph, by tracing it once."""

from __future__ import annotations

import io
import json
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnx
import safetensors.numpy
import torch

from nbmlm_fairseq.encoders.folder import GRAPH_FILE, GRAPH_NOTES_FILE, OTHER_WEIGHTS_FILE, Files, read_files
from nbmlm_fairseq.encoders.narrowing import MATRIX, WEIGHTS_FILE
from nbmlm_fairseq.encoders.running import Runner
from nbmlm_fairseq.encoders.runtime import IDS, open_session
from nbmlm_fairseq.errors import first_line

OPSET = 17
_TRACED_LENGTH = 9
_LONGEST_PROBE = 160  # tokens; past ModernBERT's sliding window
_TOLERANCE = 1e-3


class CannotConvert(Exception):
    """Says why an encoder has to stay with torch."""


class Traceable(Runner, Protocol):
    model: Any  # the Transformers model, whose weights ``save`` writes
    modules: torch.nn.Module  # that, and any other layers

    def outputs(self, ids_BT: torch.Tensor) -> dict[str, torch.Tensor]:
        """Return every output for samples of one length, by the model's own forward pass."""


def converted(encoder: Traceable) -> Files:
    """Return the files of the encoder's folder, with a graph in fp32 in place of its weights."""
    network = _Network(encoder).eval()
    implementation = encoder.model.config._attn_implementation
    try:
        encoder.model.set_attn_implementation("eager")  # it has the plainest graph
        model, widths = _traced(network, _probe(encoder, _TRACED_LENGTH))
        with tempfile.TemporaryDirectory() as scratch:
            encoder.save(Path(scratch))
            files = read_files(Path(scratch))
        other_weights = _name_matrices(model.graph, safetensors.numpy.load(files.pop(WEIGHTS_FILE)))
        graph = model.SerializeToString()
        _check(graph, network, [_probe(encoder, length) for length in (3, _LONGEST_PROBE)])
    except Exception as error:  # tracing runs a stranger's model, and a graph over 2 GB cannot be written
        raise CannotConvert(first_line(error)) from error
    finally:
        encoder.model.set_attn_implementation(implementation)
    notes = {"framing": encoder.framing.settings, "widths": widths}
    return {
        **files,
        GRAPH_FILE: graph,
        GRAPH_NOTES_FILE: json.dumps(notes).encode(),
        OTHER_WEIGHTS_FILE: safetensors.numpy.save(other_weights),
    }


class _Network(torch.nn.Module):
    def __init__(self, encoder: Traceable) -> None:
        super().__init__()
        self.model = encoder.model  # first, so that its weights are named from here
        self.others = encoder.modules
        self.outputs = encoder.outputs

    def forward(self, ids_BT: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(self.outputs(ids_BT).values())


def _probe(encoder: Traceable, length: int) -> torch.Tensor:
    """Return two samples, each with up to ``length`` tokens of text."""
    framing = encoder.framing
    rows = [framing.ids(text * length)[: min(length, framing.room)] for text in ("a good film. ", "why not, then? ")]
    return torch.tensor([[*framing.before, *row, *framing.after] for row in rows])


@torch.no_grad()
def _traced(network: _Network, ids_BT: torch.Tensor) -> tuple[onnx.ModelProto, dict[str, int]]:
    """Return the graph, and the width of each output."""
    widths = {name: output.shape[-1] for name, output in network.outputs(ids_BT).items()}
    file: Any = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of what a trace may get wrong, which is checked afterwards
        torch.onnx.export(
            network,
            (ids_BT,),
            file,
            dynamo=False,  # this takes a tenth of the time, and no further package
            input_names=[IDS],
            output_names=list(widths),
            dynamic_axes={IDS: {0: "samples", 1: "tokens"}},
            opset_version=OPSET,
            do_constant_folding=False,  # it would rename the matrices
        )
    return onnx.load_from_string(file.getvalue()), widths


def _name_matrices(graph: onnx.GraphProto, weights: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Mark the initializers that are matrices of the model's own file, and return that file's other weights."""
    others = dict(weights)
    new_names = {}
    for tensor in graph.initializer:
        key = tensor.name.removeprefix("model.").removeprefix("others.0.model.")
        if len(tensor.dims) == 2 and key in others and others[key].tobytes() == tensor.raw_data:
            del others[key]
            new_names[tensor.name] = MATRIX + key
            tensor.name = MATRIX + key
    for node in graph.node:
        node.input[:] = [new_names.get(name, name) for name in node.input]
    return others


@torch.no_grad()
def _check(graph: bytes, network: _Network, probes: Sequence[torch.Tensor]) -> None:
    """A trace follows one path through the code, so try the graph on batches of other shapes."""
    session = open_session(graph)
    for ids_BT in probes:
        ids_BT = ids_BT[:1]
        for found, expected in zip(session.run(None, {IDS: ids_BT.numpy()}), network(ids_BT), strict=True):
            if not np.allclose(found, expected, atol=_TOLERANCE * float(expected.abs().max())):
                raise ValueError("its graph gives other numbers than torch does")
