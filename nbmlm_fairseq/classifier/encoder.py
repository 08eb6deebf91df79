"""A saved model's encoder. It runs under ONNX Runtime, and gives a large job to torch where that has a GPU."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from nbmlm_fairseq.classifier import with_torch
from nbmlm_fairseq.encoders.folder import GRAPH_FILE, GRAPH_NOTES_FILE, MASK, TEMPLATE, Files, read_files, write_files
from nbmlm_fairseq.encoders.running import FEATURES, STATES, Runner, has_gpu, run_in_batches
from nbmlm_fairseq.encoders.runtime import IDS, open_session, usable_cores
from nbmlm_fairseq.tokens.framing import Framing
from nbmlm_fairseq.tokens.templates import Template

_TOKENS_AT_ONCE = 256  # so that a layer's states stay in a core's own cache
_LARGE_JOB = 30_000  # tokens; two cores take about as long for these as torch takes to start on a GPU


def open_encoder(folder: Path) -> Runner:
    """Open the encoder in a part's folder. One that was never converted, as by an earlier release, needs torch."""
    if not (folder / GRAPH_FILE).exists():
        return with_torch.open_folder(folder)
    encoder = OnnxEncoder(read_files(folder))
    encoder.run(encoder.framing.windows(["a"]).items)  # so that a service's first request need not wait
    return encoder


class OnnxEncoder:
    """It holds its files in memory, so that those on disk may change."""

    def __init__(self, files: Files) -> None:
        self.files = files
        graph_notes = json.loads(files[GRAPH_NOTES_FILE])
        self.framing = Framing(files["tokenizer.json"].decode(), **graph_notes["framing"])
        self.notes: dict[str, Any] = json.loads(files["config.json"])
        self.widths = graph_notes["widths"]

    def __reduce__(self) -> tuple[Any, ...]:
        return OnnxEncoder, (self.files,)

    def with_template(self, template: Template) -> OnnxEncoder:
        """Return this masked model with another template. Its graph serves any."""
        width_of_one = self.widths[FEATURES] // Template(self.notes[TEMPLATE]).blanks
        framing = template.in_framing(self.framing, self.notes[MASK])
        changed = {
            "config.json": {**self.notes, TEMPLATE: template.words},
            GRAPH_NOTES_FILE: {"framing": framing.settings, "widths": {FEATURES: template.blanks * width_of_one}},
        }
        return OnnxEncoder(self.files | {name: json.dumps(fields).encode() for name, fields in changed.items()})

    def run(self, samples: Sequence[np.ndarray], output: str = FEATURES, threads: int = 0) -> np.ndarray:
        if sum(map(len, samples)) >= _LARGE_JOB and has_gpu():
            return self.under_torch.run(samples, output)
        session = self.session

        def network(ids: np.ndarray) -> np.ndarray:
            return session.run([output], {IDS: ids})[0]

        return run_in_batches(network, samples, self.widths[output], _TOKENS_AT_ONCE, threads or usable_cores())

    def run_with_states(
        self, samples: Sequence[np.ndarray], summary: Callable[[np.ndarray], np.ndarray]
    ) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the features, and for each sample a ``summary`` of its tokens' states, which are too many to keep."""
        session = self.session
        summaries: dict[tuple[int, ...], np.ndarray] = {}

        def network(ids: np.ndarray) -> np.ndarray:
            features, states = session.run([FEATURES, STATES], {IDS: ids})
            summaries.update(zip(map(tuple, ids.tolist()), summary(states), strict=True))
            return features

        features = run_in_batches(network, samples, self.widths[FEATURES], _TOKENS_AT_ONCE, usable_cores())
        return features, [summaries.get(tuple(sample.tolist()), np.empty((0, 1))) for sample in samples]

    @cached_property
    def session(self) -> Any:
        return open_session(self.files[GRAPH_FILE])

    @cached_property
    def under_torch(self) -> Any:
        """The same encoder, with the same weights, as torch runs it."""
        return with_torch.open_files(self.files)

    def save(self, folder: Path) -> None:
        write_files(self.files, folder)
