"""The one place that imports ONNX Runtime."""

from __future__ import annotations

import os
from typing import Any

IDS = "ids"  # a converted encoder's input: samples of one length, so it takes no mask
_ERRORS_ALONE = 3


def open_session(graph: bytes) -> Any:
    """Return a session that computes in its caller's thread. Threads can share it, and it survives a fork."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it would report each use to its maker
    import onnxruntime

    onnxruntime.set_default_logger_severity(_ERRORS_ALONE)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])


def usable_cores() -> int:
    """Return the number of cores that this process may use. OMP_NUM_THREADS overrules it, as it does for torch."""
    asked = os.environ.get("OMP_NUM_THREADS", "")
    if asked.isdecimal() and int(asked):
        return int(asked)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
