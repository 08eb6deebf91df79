"""Files as an earlier release wrote them open, and give the output that they gave then."""

import csv
import io
import json
import shutil

import numpy as np
import pytest
from helpers import PACKAGE, ROOT, logged, nbmlm, run

from nbmlm_fairseq.datadir.directory import DataDirectory

STORED = ROOT / "tests/stored/v1"
EXPECTED = STORED / "expected"
TEXTS = STORED / "texts.csv"


def cells(text):
    return np.array(list(csv.reader(io.StringIO(text))))


@pytest.mark.parametrize("model", ["dv+bon", "nb-mlm+bon", "tuned.pt"])
def test_models_predict_the_same(model):
    found = cells(nbmlm("predict", STORED / model, TEXTS).out)
    expected = cells((EXPECTED / f"{model}.csv").read_text())
    assert (found[0] == expected[0]).all()  # the header
    assert (found[:, :2] == expected[:, :2]).all()  # the ids and the labels
    np.testing.assert_allclose(found[1:, 2:].astype(float), expected[1:, 2:].astype(float), atol=2e-3)


def test_vectors_are_the_same(tmp_path):
    assert nbmlm("embed", STORED / "vectors.pt", TEXTS, "--out", tmp_path / "v.npz").status == 0
    found = np.load(tmp_path / "v.npz")["vectors"]
    np.testing.assert_allclose(found, np.load(EXPECTED / "vectors.npz")["vectors"], atol=2e-3)


@pytest.mark.parametrize("name", ["subwords", "ngrams"])
def test_a_directory_gives_its_own_table_again(name, tmp_path):
    assert nbmlm("weights", STORED / name, "--out", tmp_path / "t.tsv").status == 0
    data = DataDirectory(STORED / name)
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
