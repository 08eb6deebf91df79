"""Predicting starts at once, as it imports little and compiles nothing."""

import sys

from helpers import ROOT, run

STORED = ROOT / "tests/stored"
MODELS = [STORED / "v1/dv+bon", STORED / "v2/compact", STORED / "v2/centroids", STORED / "v2/multi-label"]
TEXTS = STORED / "v2/texts.csv"
PRINT_MODULES = "import sys; print(*sys.modules)"


def modules_after(script):
    return set(run(sys.executable, "-c", f"{script}\n{PRINT_MODULES}", fresh=True).split())


def test_the_commands_that_use_ngram_parts_import_nothing_heavy(tmp_path):
    commands = [["predict", str(model), str(TEXTS), "--explain", "1"] for model in MODELS]
    commands.append(["embed", str(MODELS[0]), str(TEXTS), "--out", str(tmp_path / "vectors.npz")])
    modules = modules_after(f"from nbmlm_fairseq.cli.main import main\nassert not any(map(main, {commands}))")
    assert "nbmlm_fairseq.vectors.inference" in modules
    assert not modules & {"numba", "scipy", "sklearn", "joblib", "torch", "nbmlm_fairseq.fit"}


def test_a_loaded_estimator_imports_nothing_that_trains():
    modules = modules_after(
        f"from nbmlm_fairseq import TextClassifier\nTextClassifier.load({str(MODELS[0])!r}).predict(['a fine film'])"
    )
    assert "nbmlm_fairseq.vectors.inference" in modules
    assert not modules & {"numba", "torch", "matplotlib", "nbmlm_fairseq.fit", "nbmlm_fairseq.pipeline"}
