"""What comes after a fit: predict's extra columns, explanations, pipes, threads, damage, and export."""

import csv
import io
import json
import os
import pickle
import select
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from helpers import ENVIRONMENT, ROOT, SAMPLE, nbmlm, refusal, run, sample_rows, write_csv
from hypothesis import given
from hypothesis import strategies as st

from nbmlm_fairseq import TextClassifier
from nbmlm_fairseq.classifier.rows import Texts
from nbmlm_fairseq.classifier.saved import Classifier
from nbmlm_fairseq.tokens.words import split_words, word_spans
from nbmlm_fairseq.vectors import shrinking

STORED = ROOT / "tests/stored/v1"


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


@pytest.fixture(scope="module")
def models(texts, labels, tiny_model, tmp_path_factory):
    """The folders of saved models, by their methods."""
    root = tmp_path_factory.mktemp("served")
    TextClassifier("bon").fit(texts, labels).save(root / "bon")
    TextClassifier(sentence_encoder=tiny_model("roberta"), epochs=3, threads=1).fit(texts, labels).save(root / "auto")
    return {"bon": root / "bon", "auto": root / "auto", "nb-mlm+bon": STORED / "nb-mlm+bon"}


def test_kept_columns_come_first_and_evaluate_never_scores_one(models, tmp_path):
    flipped = {"positive": "negative", "negative": "positive"}
    rows = [(f"=x{row}", text, flipped[label], "a\rb", "") for row, (text, label) in enumerate(sample_rows())]
    source = write_csv(tmp_path / "a.csv", rows, ("id", "text", "Label", "source_id", ""))
    assert nbmlm("predict", models["bon"], source, "--keep-columns", "--out", tmp_path / "p.csv").status == 0
    first, *_ = predicted = rows_of((tmp_path / "p.csv").read_text(encoding="utf-8"))
    assert list(first)[:7] == ["source_source_id", "text", "source_Label", "source_id", "column_5", "id", "label"]
    assert first["source_source_id"] == "'=x0" and [row["text"] for row in predicted] == [row[1] for row in rows]
    assert json.loads(nbmlm("evaluate", tmp_path / "p.csv", "--gold", SAMPLE, "--json").out)["accuracy"] > 0.9


def test_kept_columns_of_json_and_of_plain_lines(models, tmp_path):
    (tmp_path / "a.jsonl").write_text('{"text": "good"}\n{"text": "bad", "meta": {"by": ["é"]}}\n', encoding="utf-8")
    (tmp_path / "a.txt").write_text("good\nbad\n")
    from_json, from_lines = (
        rows_of(nbmlm("predict", models["bon"], tmp_path / name, "--keep-columns").out) for name in ("a.jsonl", "a.txt")
    )
    assert [row["meta"] for row in from_json] == ["", '{"by": ["é"]}']
    assert [row["text"] for row in from_lines] == ["good", "bad"]


def test_unsure_documents_are_left_open_and_evaluate_counts_them(models, tmp_path):
    halves = [(text[: len(text) // 4], label) for text, label in sample_rows()]
    gold = write_csv(tmp_path / "gold.csv", halves)
    command = ["predict", models["bon"], gold, "--overwrite", "--out", tmp_path / "p.csv", "--min-confidence"]
    assert nbmlm(*command, 0.7).status == 0
    rows = rows_of((tmp_path / "p.csv").read_text())
    assert all(bool(row["label"]) == (float(row["confidence"]) >= 0.7) for row in rows)
    are_right = [row["label"] == label for row, (_, label) in zip(rows, halves, strict=True) if row["label"]]
    report = json.loads(nbmlm("evaluate", tmp_path / "p.csv", "--gold", gold, "--json").out)
    assert 0 < report["answered"] == len(are_right) / len(rows) < 1 and report["accuracy"] == np.mean(are_right)
    assert nbmlm(*command, 1).status == 0
    assert "leaves every document open" in refusal("evaluate", tmp_path / "p.csv", "--gold", gold)


@given(st.text(alphabet="aB İΣ.,’<br/>\u200b映😀\n", max_size=30))
def test_a_span_is_found_for_every_word(text):
    spans = word_spans(text)
    assert [word for word, _, _ in spans] == split_words(text) or "İ" in text
    assert all(end <= start for (_, _, end), (_, start, _) in pairwise(spans))


def test_the_effects_of_a_linear_model_sum_to_its_log_odds(models, texts):
    model = TextClassifier.load(models["bon"])
    of_no_words = np.diff(np.log(model.predict_proba([""])[0]))[0]
    for text, effects in zip(texts[:20], model.explain(texts[:20], k=1000), strict=True):
        log_odds = np.diff(np.log(model.predict_proba([text])[0]))[0]
        assert sum(effect for _, effect in effects) == pytest.approx(
            np.sign(log_odds) * (log_odds - of_no_words), abs=1e-3
        )


@pytest.mark.parametrize("method", ["auto", "nb-mlm+bon"])
def test_an_explanation_is_of_the_whole_model(method, models):
    model = TextClassifier.load(models[method])
    classifier = model._classifier
    words = ["excellent", "zzz", "awful", "qqq", "boring"]
    (effects,) = model.explain([" ".join(words)], k=5)
    (logits,) = classifier.logits([" ".join(words)])
    deciders = [(classifier.parts[name], scale) for name, (scale,) in classifier.factors([" ".join(words)]).items()]
    assert len(effects) == 5 and all(scale for _, scale in deciders)
    sign = 1 if logits.argmax() else -1
    for word, effect in effects:
        both = Texts(["all", "less"], [" ".join(words), " ".join(other for other in words if other != word)])
        expected = 0
        for part, scale in deciders:
            if part is classifier.parts["bon"]:
                expected += scale * np.diff(part.logits_by_word(both.texts[0]).get(word, [0, 0]))[0]
            else:
                expected -= scale * np.diff(np.diff(part(both).values), axis=0).item()
        assert effect == pytest.approx(sign * expected, abs=1e-3)


@pytest.mark.parametrize("method", ["sentence", "dv"])
def test_the_telling_word_is_found_among_many_with_few_runs(method, tiny_model, texts, monkeypatch):
    generator = np.random.default_rng(0)
    fillers = [word for word in dict.fromkeys(" ".join(texts).split()) if word.isalpha() and word.islower()][:25]
    labels = generator.choice(["good", "bad"], 260)
    some = [" ".join(generator.permutation([label, *generator.choice(fillers, 14, replace=False)])) for label in labels]
    encoder = tiny_model("bert") if method == "sentence" else None
    model = TextClassifier(method, sentence_encoder=encoder, threads=1).fit(some[:200], labels[:200])
    exhaustive = [max(effects, key=lambda pair: pair[1])[0] for effects in model.explain(some[200:], k=15)]
    part_class, asked = type(model._classifier.parts[method]), []
    monkeypatch.setattr(
        part_class, "__call__", lambda *args, own=part_class.__call__: asked.extend(args[1].texts) or own(*args)
    )
    explanations = model.explain(some[200:], k=1)
    agreement = np.mean([word == best for ((word, _),), best in zip(explanations, exhaustive, strict=True)])
    assert agreement > 0.7  # two words at random would give 0.13
    assert len(asked) <= 3 * 60 + 27  # each text whole, and without each of two words; and each word alone
    assert model.explain(some[200:201], k=1)[0][0] == pytest.approx(explanations[0][0], abs=1e-3)


def test_predict_explains_with_signs(models, tmp_path):
    (tmp_path / "a.txt").write_text("Excellent and wonderful, if boring\n\n")
    first, empty = rows_of(nbmlm("predict", models["bon"], tmp_path / "a.txt", "--explain", 6).out)
    assert first["label"] == "positive" and "excellent +" in first["because"] and "boring -" in first["because"]
    assert empty["because"] == ""


@pytest.mark.parametrize("spell", [str, lambda text: json.dumps({"text": text})])
def test_each_line_of_a_slow_pipe_is_answered_as_it_comes(spell, models):
    def answer():
        assert select.select([process.stdout], [], [], 120)[0], "no answer came"
        return process.stdout.readline().decode().split(",")[:2]

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen(["nbmlm", "predict", models["bon"], "-"], env=ENVIRONMENT, **pipes) as process:
        process.stdin.write(f"{spell('An excellent film')}\n".encode())
        assert [answer(), answer()] == [["id", "label"], ["1", "positive"]]
        process.stdin.write(f"{spell('Awful, and boring')}\n{spell('Excellent café')}".encode())
        assert answer() == ["2", "negative"]
        process.stdin.close()
        assert answer() == ["3", "positive"]
    assert process.returncode == 0


def test_a_table_in_a_slow_pipe_is_read_whole(models):
    writer = "import time; print('text,note', flush=True); time.sleep(4); print('\"awful\\nand boring\",x')"
    output = run("bash", "-c", '"$0" -c "$1" | nbmlm predict "$2" -', sys.executable, writer, models["bon"], fresh=True)
    assert "\n1,negative," in output and "\n2," not in output


@pytest.mark.parametrize("method", ["auto", "nb-mlm+bon"])
def test_threads_get_the_serial_answers_even_once_the_files_are_overwritten(method, models, texts, tmp_path):
    folder = shutil.copytree(models[method], tmp_path / "model")
    requests = [texts[start : start + 1 + start % 3] for start in range(64)]
    model = TextClassifier.load(folder)
    serial = TextClassifier.load(models[method]).predict_proba(texts[:70])
    for path in folder.rglob("*.*"):
        with open(path, "r+b") as file:  # in place, as cp does
            file.write(bytes(path.stat().st_size))
    with ThreadPoolExecutor(8) as pool:
        answers = list(pool.map(model.predict_proba, requests))
    for start, answer in enumerate(answers):
        np.testing.assert_allclose(answer, serial[start : start + len(answer)], atol=1e-5)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_gives_the_same_answers(models):
    script = """
import multiprocessing, sys, numpy, torch
from nbmlm_fairseq import TextClassifier
loaded = [TextClassifier.load(path) for path in sys.argv[1:]]
def answer(_):
    return [model.predict_proba(["a fine film, " * 30] * 100) for model in loaded]
torch.ones(10**7).exp()  # this starts OpenMP's threads
expected = answer(0)
with multiprocessing.get_context("fork").Pool(1) as pool:
    numpy.testing.assert_allclose(pool.apply_async(answer, [0]).get(timeout=100), expected, atol=1e-5)
"""
    run(sys.executable, "-c", script, models["auto"], models["nb-mlm+bon"], OMP_NUM_THREADS="2")


def test_damage_is_found_and_its_file_is_named(models, tmp_path):
    for source, name in [
        (models["auto"], "sentence/encoder.onnx"),
        (models["auto"], "dv/small_table.npz"),
        (STORED / "dv+bon", "dv/table.npy"),
    ]:
        folder = shutil.copytree(source, tmp_path / "model")
        content = (folder / name).read_bytes()
        (folder / name).write_bytes(content[: len(content) // 2].ljust(len(content), b"\0"))
        assert name in refusal("predict", folder, SAMPLE)
        shutil.rmtree(folder)


def test_a_large_table_is_made_smaller_and_every_copy_agrees(texts, labels, tmp_path, monkeypatch):
    def fit():
        return TextClassifier("dv", epochs=5, threads=1).fit(texts, labels, valid=(texts[:60], labels[:60]))

    fine = fit()
    monkeypatch.setattr(shrinking, "MOST_BYTES", 400_000)  # of about 700,000
    small = fit()
    small.save(tmp_path / "model")
    assert np.load(tmp_path / "model/dv/small_table.npz")["steps"].nbytes < 400_000
    probabilities = small.predict_proba(texts)
    assert 0 < np.abs(probabilities - fine.predict_proba(texts)).mean() < 0.05
    for copy in (TextClassifier.load(tmp_path / "model"), pickle.loads(pickle.dumps(small))):
        np.testing.assert_array_equal(copy.predict_proba(texts), probabilities)


def test_an_export_gives_the_models_probabilities_and_an_ensemble_is_refused(texts, tmp_path):
    from transformers import pipeline

    ensemble = TextClassifier.load(STORED / "nb-mlm+bon")._classifier
    part = replace(ensemble.parts["nb-mlm"], scale=7.0, weights=None)
    bias = np.arange(len(ensemble.classes), dtype=float)
    Classifier(ensemble.classes, {"nb-mlm": part}, bias, about=ensemble.about).save(tmp_path / "model", False)
    assert nbmlm("convert", tmp_path / "model", tmp_path / "export").status == 0

    answers = pipeline("text-classification", str(tmp_path / "export"), top_k=None)(texts[:20], truncation=True)
    exported = [[score["score"] for score in sorted(answer, key=lambda one: one["label"])] for answer in answers]
    np.testing.assert_allclose(exported, TextClassifier.load(tmp_path / "model").predict_proba(texts[:20]), atol=1e-5)
    assert "dev accuracy" in (tmp_path / "export/README.md").read_text()
    assert "an export can hold only one encoder" in refusal("convert", STORED / "nb-mlm+bon", tmp_path / "no")
