"""For ``make check``: with NBMLM_TEST_NO_FAIRSEQ=1, a test is skipped at the moment when it reaches for fairseq.

So there is no list of such tests to keep up to date.
"""

import functools
import os
import sys

ASKED = bool(os.environ.get("NBMLM_TEST_NO_FAIRSEQ"))
REASON = "needs fairseq, which NBMLM_TEST_NO_FAIRSEQ leaves out"

_PROGRAMS = {"fairseq-train", "fairseq-hydra-train", "fairseq-preprocess", "torchrun"}


@functools.cache  # an audit hook cannot be removed, so add it once
def enforce_if_asked():
    if ASKED:
        sys.addaudithook(_watch)


def _watch(event, details):
    if event == "import":
        module = details[0]
        if module.partition(".")[0] == "fairseq":
            _stop()
    elif event == "subprocess.Popen":
        program = details[0]
        if os.path.basename(program) in _PROGRAMS:
            _stop()


def _stop():
    if "pytest" in sys.modules:
        sys.modules["pytest"].skip(REASON, allow_module_level=True)
    sys.exit(REASON)  # this is a process that a test started; helpers.run sees the message, and skips the test
