"""Python runs this as it starts, in every process that a test starts: conftest.py puts this folder on PYTHONPATH."""

import atexit
import gc
import os

import fork_server
import without_fairseq

# Importing torch makes a million objects that never die. Searching them for garbage takes a third of a short run.
gc.set_threshold(100_000)
atexit.register(gc.freeze)

without_fairseq.enforce_if_asked()
if fork_server.can_take_this_command():
    os._exit(fork_server.hand_over())
