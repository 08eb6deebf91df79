"""A fit counts the compiling of its kernels in its time, and says so beforehand."""

import logging
import sys

from helpers import run

from nbmlm_fairseq import TextClassifier
from nbmlm_fairseq.linear import sparse
from nbmlm_fairseq.vectors import kernel, training

PLAN = """
import logging, pathlib, numpy
from nbmlm_fairseq.classifier.rows import Texts
from nbmlm_fairseq.fit.plan import context_of, make_plan
from nbmlm_fairseq.parts.examples import Examples
from nbmlm_fairseq.parts.settings import FitSettings

logging.basicConfig(level=logging.INFO)
texts = [f"word{row}" for row in range(20)]
examples = Examples(Texts(texts, texts), numpy.arange(20) % 2, ["a", "b"])
plan = make_plan(context_of(examples, FitSettings(method="dv+bon"), pathlib.Path("stages")), 0)
print("counted", round(sum(part.seconds for part in plan.parts.values())))
"""


def test_with_an_empty_cache_the_plan_counts_and_announces_the_compiling(tmp_path):
    output = run(sys.executable, "-c", PLAN, fresh=True, NUMBA_CACHE_DIR=str(tmp_path), cwd=tmp_path)
    assert output.count("must be compiled, once on this machine") == 2
    assert int(output.split("counted")[1].split()[0]) >= sparse._SECONDS_TO_COMPILE + training._SECONDS_TO_COMPILE
    assert not any(tmp_path.rglob("*.nbc"))  # planning itself compiled nothing


def test_once_a_fit_has_run_nothing_is_announced(texts, labels, caplog):
    TextClassifier("dv+bon", epochs=1).fit(texts[:60], labels[:60])
    kernels = [kernel.train_groups, kernel.randomize, sparse._start, sparse._one_pass]
    compiled = [list(function.signatures) for function in kernels]
    caplog.clear()
    with caplog.at_level(logging.INFO, "nbmlm_fairseq"):
        assert sparse.announce_compiling_the_solver() == training.announce_compiling_the_kernel() == 0
    assert "compiled" not in caplog.text
    assert [function.signatures for function in kernels] == compiled  # the toy runs ask for the very same code
