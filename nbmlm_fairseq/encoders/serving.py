"""What a model needs to go on answering rightly in a web service."""

from __future__ import annotations

import os
from functools import cache
from typing import Any

import torch


def made_ready_to_serve(model: Any) -> Any:
    """Cut a freshly loaded model loose from its files, let it survive a fork, and return it.

    Transformers maps the weights from their file, so copying a new file over it would change them or end the process.
    """
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.data = tensor.data.clone()
    _use_one_thread_after_a_fork()
    return model.eval()


@cache
def _use_one_thread_after_a_fork() -> None:
    """A forked process has none of its parent's OpenMP threads, and torch would wait for them for ever."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=lambda: torch.set_num_threads(1))
