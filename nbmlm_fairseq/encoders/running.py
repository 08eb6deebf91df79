"""What every way to run an encoder has in common, under torch or ONNX Runtime: its interface, and its batches."""

from __future__ import annotations

import ctypes
import math
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.progress import progress
from nbmlm_fairseq.tokens.framing import Framing

FEATURES = "features"  # what a classifier's head reads
VECTORS = "vectors"  # a sentence encoder's own
STATES = "states"  # of each token, in the layers from which a sentence encoder's features are pooled

# The shares of the depth at which those layers lie. The last layer is trained to tell what a text is about, and an
# earlier one keeps more of its form. Stored heads depend on these numbers, so they must not change.
DEPTHS = (0.75, 1.0)


class Runner(Protocol):
    """An encoder that is ready to predict."""

    @property
    def framing(self) -> Framing: ...

    @property
    def notes(self) -> dict[str, Any]:
        """The fields of its Transformers config, ours among them."""

    def run(self, samples: Sequence[np.ndarray], output: str = FEATURES, threads: int = 0) -> np.ndarray:
        """Return a row for each sample, in float32. Zero ``threads`` means one for each core."""

    def save(self, folder: Path) -> None: ...


def run_in_batches(
    network: Callable[[np.ndarray], np.ndarray],
    samples: Sequence[np.ndarray],
    width: int,
    most_tokens: int,
    at_once: int = 1,
) -> np.ndarray:
    """Return the network's row for each sample. It is given samples of one length, in up to ``at_once`` threads."""

    def run_all(distinct: Sequence[np.ndarray]) -> np.ndarray:
        def run(rows: np.ndarray) -> np.ndarray:
            return network(np.stack([distinct[row] for row in rows], dtype=np.int64))

        batches = list(batches_of_equal_length(np.array([len(sample) for sample in distinct]), most_tokens))
        result = np.empty((len(distinct), width), np.float32)
        with ExitStack() as stack:
            outputs: Iterator[np.ndarray] = map(run, batches)
            if min(at_once, len(batches)) > 1:
                pool = ThreadPoolExecutor(at_once)
                stack.callback(pool.shutdown, cancel_futures=True)  # so that an interruption need not wait
                outputs = pool.map(run, batches)
            bar = stack.enter_context(running_bar(len(distinct)))
            for rows, output in zip(batches, outputs, strict=True):
                result[rows] = output
                bar.update(len(rows))
        return result

    return once_each(run_all, samples, width)


def once_each(
    run: Callable[[Sequence[np.ndarray]], np.ndarray], samples: Sequence[np.ndarray], width: int
) -> np.ndarray:
    """Return the row that ``run`` gives each sample. A repeated one is run once, and an empty one gets zeros."""
    first_rows: dict[bytes, int] = {}
    sources = np.array([first_rows.setdefault(sample.tobytes(), row) for row, sample in enumerate(samples)], np.int64)
    result = np.zeros((len(samples), width), np.float32)
    if rows := [row for row in first_rows.values() if len(samples[row])]:
        result[rows] = run([samples[row] for row in rows])
    if not np.isfinite(result).all():
        raise NbmlmError("The encoder gave numbers that are not finite. Choose another one.")
    is_repeated = sources != np.arange(len(samples))
    result[is_repeated] = result[sources[is_repeated]]
    return result


def running_bar(samples: int) -> Any:
    return progress("Running the encoder", "passages", samples)


def batches_of_equal_length(lengths: np.ndarray, most_tokens: int) -> Iterator[np.ndarray]:
    """Yield the rows of each batch. Nothing is padded, so a text's answer does not depend on the texts beside it."""
    for length in np.unique(lengths):
        rows = np.flatnonzero(lengths == length)
        count = max(1, most_tokens // length)
        yield from np.array_split(rows, math.ceil(len(rows) / count))


def has_gpu() -> bool:
    """Return whether torch is installed and sees a GPU. Without a GPU's driver, it is not imported to ask."""
    if "torch" not in sys.modules and not _may_have_gpu():
        return False
    from nbmlm_fairseq.encoders.devices import gpu_count  # imports torch

    return gpu_count() > 0


@cache
def _may_have_gpu() -> bool:
    if not find_spec("torch"):
        return False
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return Path("/dev/kfd").exists()  # AMD's
    return True
