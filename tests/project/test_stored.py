"""Files as an earlier release wrote them open, and give the output that they gave then."""

import csv
import io
import json
import pickle
import shutil

import numpy as np
import pytest
from helpers import PACKAGE, ROOT, logged, nbmlm, run

from nbmlm_fairseq import TextClassifier
from nbmlm_fairseq.datadir.directory import DataDirectory

STORED = ROOT / "tests/stored/v1"
EXPECTED = STORED / "expected"
V2 = ROOT / "tests/stored/v2"
V1_MODELS = ["dv+bon", "nb-mlm+bon", "tuned.pt"]
V2_MODELS = ["dv+bon+sentence", "sentence", "nb-mlm+bon", "multi-label", "centroids", "compact", "tuned.pt", "exported"]


def cells(text):
    return np.array(list(csv.reader(io.StringIO(text))))


def stored_name(path):
    return path.relative_to(V2.parent).as_posix()


@pytest.mark.parametrize(
    "model", [STORED / name for name in V1_MODELS] + [V2 / name for name in V2_MODELS], ids=stored_name
)
def test_models_predict_the_same(model, monkeypatch):
    monkeypatch.setattr("nbmlm_fairseq.encoders.devices.cpu_has_bf16", lambda: False)  # as when they were stored
    found = cells(nbmlm("predict", model, model.parent / "texts.csv").out)
    expected = cells((model.parent / f"expected/{model.name}.csv").read_text())
    assert (found[0] == expected[0]).all()  # the header
    assert (found[:, :2] == expected[:, :2]).all()  # the ids and the labels
    np.testing.assert_allclose(found[1:, 2:].astype(float), expected[1:, 2:].astype(float), atol=2e-3)


@pytest.mark.parametrize("folder", [STORED, V2], ids=stored_name)
def test_vectors_are_the_same(folder, tmp_path):
    assert nbmlm("embed", folder / "vectors.pt", folder / "texts.csv", "--out", tmp_path / "v.npz").status == 0
    found = np.load(tmp_path / "v.npz")["vectors"]
    np.testing.assert_allclose(found, np.load(folder / "expected/vectors.npz")["vectors"], atol=2e-3)


@pytest.mark.parametrize(
    ("name", "method", "answers"),
    [("classifier.pkl", "predict_proba", "probabilities"), ("vectorizer.pkl", "transform", "vectors")],
)
def test_pickles_give_the_same_answers_even_when_pickled_again(name, method, answers):
    texts = cells((V2 / "texts.csv").read_text("utf-8"))[1:, 0].tolist()
    expected = np.load(V2 / "expected/pickled.npz")[answers]
    estimator = pickle.loads((V2 / name).read_bytes())
    for one in (estimator, pickle.loads(pickle.dumps(estimator))):
        np.testing.assert_allclose(getattr(one, method)(texts), expected, atol=2e-3)


@pytest.mark.parametrize("name", ["dv+bon+sentence", "nb-mlm+bon"])
def test_a_model_that_is_saved_again_gives_the_same_answers(name, tmp_path):
    TextClassifier.load(V2 / name).save(tmp_path / "again")
    expected = nbmlm("predict", V2 / name, V2 / "texts.csv").out
    assert expected and nbmlm("predict", tmp_path / "again", V2 / "texts.csv").out == expected


@pytest.mark.parametrize(
    "directory", [STORED / "subwords", STORED / "ngrams", V2 / "subwords", V2 / "ngrams"], ids=stored_name
)
def test_a_directory_gives_its_own_table_again(directory, tmp_path):
    assert nbmlm("weights", directory, "--out", tmp_path / "t.tsv").status == 0
    data = DataDirectory(directory)
    np.testing.assert_allclose(data.scores(tmp_path / "t.tsv"), data.scores(), rtol=1e-6)


def test_masks_are_the_same():
    found = json.loads(nbmlm("inspect", STORED / "subwords", "--json").out)
    del found["verdicts"]  # these keys are newer than the stored output
    for scheme in found["schemes"]:
        del scheme["temperature"], scheme["moved"]
    assert found == json.loads((EXPECTED / "inspect.json").read_text())


def test_a_run_resumes_with_the_losses_that_it_would_have_had(tmp_path):
    shutil.copy(STORED / "adapted.pt", tmp_path / "checkpoint_last.pt")
    flags = "subwords --task nb_masked_lm --criterion masked_lm --arch roberta_base --finetune-from-model converted.pt"
    flags += " --tokens-per-sample 64 --batch-size 4 --optimizer adam --lr 1e-2 --dropout 0 --attention-dropout 0"
    flags += " --max-update 5 --num-workers 0 --log-format json --log-interval 1"
    output = run("fairseq-train", *flags.split(), "--user-dir", PACKAGE, "--save-dir", tmp_path, cwd=STORED)
    expected = json.loads((EXPECTED / "resumed_losses.json").read_text())
    assert logged(output, "train_inner", "loss") == pytest.approx(expected, abs=2e-3) and len(expected) == 3
    assert nbmlm("convert", STORED / "converted.pt", tmp_path / "hf").status == 0
