"""nb_classify, and fit's nb-mlm, through the real fairseq commands."""

import csv
import io
import json
import pickle
import shlex
import shutil
from typing import NamedTuple

import numpy as np
import pytest
import torch
from helpers import (
    PACKAGE,
    ROOT,
    SAMPLE,
    assert_same_weights,
    logged,
    nbmlm,
    refusal,
    run,
    task_from,
    train_refusal,
    write_csv,
)
from sklearn.metrics import f1_score

from nbmlm_fairseq import TextClassifier
from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.parts import stages

# Less than the stages are expected to need for starting. So each gets its fewest updates, however fast the machine is.
LEAST_MINUTES = 0.5


def options(data, folder, *more):
    usual = "--task nb_classify --optimizer adam --lr 2e-3 --batch-size 16 --log-format json --no-epoch-checkpoints"
    usual += " --dropout 0 --attention-dropout 0 --num-workers 0"
    return list(map(str, [data, "--user-dir", PACKAGE, *usual.split(), "--save-dir", folder, *more]))


class Predictions(NamedTuple):
    labels: np.ndarray
    probabilities: np.ndarray


def predicted(model, *more):
    """Return what ``nbmlm predict`` says of the sample."""
    result = nbmlm("predict", model, SAMPLE, *more)
    assert result.status == 0, result.err
    rows = np.array(list(csv.reader(io.StringIO(result.out)))[1:])
    return Predictions(rows[:, 1], rows[:, 2:].astype(float))


def dev_rows(data):
    return [int(record["id"]) - 1 for record in DataDirectory(data).documents("valid")]


@pytest.mark.parametrize("arch", ["roberta_base", "hf_encoder"])
def test_fairseq_predict_and_the_pipeline_agree(
    arch, roberta_data, bert_data, roberta_checkpoint, tiny_model, texts, labels, tmp_path
):
    from transformers import pipeline

    if arch == "roberta_base":
        data = roberta_data
        start = ["--finetune-from-model", roberta_checkpoint]
    else:
        data = bert_data
        start = ["--hf-model", tiny_model("bert")]
    # Warm-up and clipping keep it from sticking at chance. It passes 70% near the sixth epoch, which leaves ten spare.
    schedule = "--max-epoch 16 --lr-scheduler inverse_sqrt --warmup-updates 32 --clip-norm 1 --max-positions 48"
    output = run("fairseq-train", *options(data, tmp_path, "--arch", arch, *start, *schedule.split()))
    assert logged(output, "train", "accuracy")[-1] > 70
    names, probabilities = predicted(tmp_path / "checkpoint_last.pt")
    dev = dev_rows(data)
    gold = np.array(labels)[dev]
    assert logged(output, "valid", "accuracy")[-1] == pytest.approx(100 * np.mean(names[dev] == gold), abs=0.01)
    macro_f1 = f1_score(gold, names[dev], average="macro")
    assert logged(output, "valid", "macro_f1")[-1] == pytest.approx(100 * macro_f1, abs=0.01)
    loss = -np.log2(probabilities[dev, (gold == "positive").astype(int)]).mean()
    assert logged(output, "valid", "loss")[-1] == pytest.approx(loss, abs=2e-3)

    assert nbmlm("convert", tmp_path / "checkpoint_last.pt", tmp_path / "hf").status == 0
    results = pipeline("text-classification", str(tmp_path / "hf"))(texts[:40], top_k=None, truncation=True)
    scores = [{entry["label"]: entry["score"] for entry in result} for result in results]
    found = [[score["negative"], score["positive"]] for score in scores]
    np.testing.assert_allclose(found, probabilities[:40], atol=1e-4)
    np.testing.assert_allclose(predicted(tmp_path / "hf").probabilities, probabilities, atol=1e-6)


def test_stock_sentence_prediction_takes_our_directory_and_checkpoint(
    roberta_data, roberta_checkpoint, labels, tmp_path
):
    stock = (
        "--task sentence_prediction --criterion sentence_prediction --num-classes 2 --init-token 0 --max-positions 128"
    )
    stock += " --shorten-method truncate --arch roberta_base --encoder-layers 2 --encoder-embed-dim 32 --max-epoch 9"
    stock += " --encoder-ffn-embed-dim 48 --encoder-attention-heads 2 --optimizer adam --lr 2e-3 --batch-size 16"
    stock += " --lr-scheduler inverse_sqrt --warmup-updates 32 --clip-norm 1 --num-workers 0 --no-epoch-checkpoints"
    stock += " --dropout 0 --attention-dropout 0"
    more = ["--finetune-from-model", roberta_checkpoint, "--save-dir", tmp_path, "--log-format", "json"]
    output = run("fairseq-train", roberta_data / "classify", *stock.split(), *more)
    assert "--data" in refusal("predict", tmp_path / "checkpoint_last.pt", SAMPLE)
    dev = dev_rows(roberta_data)
    names, probabilities = predicted(tmp_path / "checkpoint_last.pt", "--data", roberta_data)
    gold = np.array(labels)[dev]
    loss = -np.log2(probabilities[dev, (gold == "positive").astype(int)]).mean()
    assert probabilities[dev, 0].std() > 0.1  # or any reading of the texts would give this loss
    assert logged(output, "valid", "loss")[-1] == pytest.approx(loss, abs=2e-3)
    assert logged(output, "valid", "accuracy")[-1] == pytest.approx(100 * np.mean(names[dev] == gold), abs=0.1)


def test_the_script(roberta_data, roberta_checkpoint, tmp_path):
    output = run(ROOT / "train_scripts/finetune.sh", roberta_data, roberta_checkpoint, cwd=tmp_path)
    assert "ends its decay at 32" in output  # 4 epochs of 256 documents, 32 an update
    assert len(predicted(tmp_path / "checkpoints/finetune/checkpoint_best.pt").labels) == 320


@pytest.mark.parametrize("kind", ["bert", "distilbert", "roberta", "xlm-roberta", "modernbert"])
def test_a_classifier_takes_the_body_of_a_masked_model(kind, tiny_model, bert_data, roberta_data, tmp_path):
    from transformers import AutoModelForMaskedLM

    data = bert_data if kind in ("bert", "distilbert") else roberta_data
    task, config = task_from(options(data, tmp_path, "--arch", "hf_encoder", "--hf-model", tiny_model(kind)))
    model = task.build_model(config.model)
    adapted = AutoModelForMaskedLM.from_pretrained(tiny_model(kind))
    adapted.get_input_embeddings().weight.data += 1
    model.load_state_dict({f"model.{name}": tensor for name, tensor in adapted.state_dict().items()})
    assert torch.equal(model.model.get_input_embeddings().weight, adapted.get_input_embeddings().weight)
    task.load_dataset("train")
    criterion = task.build_criterion(config.criterion)
    loss, _, _ = criterion(model, task.dataset("train").collater([0, 1]))
    loss.backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


def test_refusals(roberta_data, roberta_checkpoint, stock_data, tmp_path):
    assert "has 2 classes, not 3" in train_refusal(
        options(roberta_data, tmp_path, "--arch", "roberta_base", "--num-classes", 3)
    )
    assert "sentence_prediction" in train_refusal(options(stock_data, tmp_path, "--arch", "roberta_base"))
    assert "not a classifier" in refusal("predict", roberta_checkpoint, SAMPLE)


def assert_no_label_of_a_test_text(folder, count):
    """The stages in the folder must hold that many test texts, and no label for any of them."""
    for name in ("data.test.jsonl", "data/documents/test.jsonl"):
        records = [json.loads(line) for line in (folder / name).read_text().splitlines()]
        assert [record.get("label") for record in records] == [None] * count, name
    labelled_splits = {path.stem for path in (folder / "data/classify/label").iterdir()}
    assert labelled_splits == {"dict", "train", "valid"}


def test_fit_runs_what_it_prints_and_goes_on_after_an_interruption(
    roberta_checkpoint, texts, labels, tmp_path, monkeypatch
):
    def stop_before_finetuning(name, *args, run_stage=stages.run_stage):
        if name == "finetune":
            raise KeyboardInterrupt
        run_stage(name, *args)

    monkeypatch.setattr("nbmlm_fairseq.pipeline.schedule.LEAST_UPDATES", 0)  # so that it adapts, however briefly
    model = tmp_path / "my model"
    rows = list(zip(texts, labels, strict=True))
    train = write_csv(tmp_path / "train.csv", rows[40:])
    test = write_csv(tmp_path / "test.csv", rows[:40])
    command = ["fit", "--train", train, "--test", test, "--adapt-on", "train,test", "--metric", "macro-f1"]
    command += ["--method", "nb-mlm+bon", "--encoder", roberta_checkpoint, "--minutes", LEAST_MINUTES]
    command += ["--threads", 1, "--keep-stages", "--out", model]
    with monkeypatch.context() as patch:
        patch.setattr(stages, "run_stage", stop_before_finetuning)
        first = nbmlm(*command)
    assert "too little fine-tuning" in first.err
    assert first.status == 130 and first.err.index("takes about") < first.err.index("--config-name tapt"), first.err
    second = nbmlm(*command)
    assert second.status == 0 and "--config-name tapt" not in second.err, second.err
    dev = json.loads((model / "model.json").read_text())["about"]["dev"]
    assert dev["nb-mlm+bon"]["macro_f1"] >= max(dev["nb-mlm"]["macro_f1"], dev["bon"]["macro_f1"])
    kept = tmp_path / "my model.stages"
    assert_no_label_of_a_test_text(kept, 40)
    card = (kept / "classifier/README.md").read_text()
    facts = (
        "base model | roberta |",
        "scheme | nb |",
        "temperature | 0.4 |",
        "226 to train on",
        "dev macro-F1 |",
    )  # passages
    assert all(fact in card for fact in facts) and "trained on, without labels" in card, card

    printed = next(shlex.split(line[2:]) for line in second.err.splitlines() if line.startswith("$ "))
    run(*printed, f"checkpoint.save_dir={tmp_path / 'again'}", cwd=tmp_path)
    assert_same_weights(tmp_path / "again/checkpoint_best.pt", kept / "finetune/checkpoint_best.pt", tolerance=1e-6)

    before = predicted(model).probabilities
    kept.rename(tmp_path / "gone")
    np.testing.assert_array_equal(predicted(model.rename(tmp_path / "moved")).probabilities, before)
    assert nbmlm("embed", tmp_path / "moved", SAMPLE, "--out", tmp_path / "v.npz").status == 0
    assert np.load(tmp_path / "v.npz")["vectors"].shape == (320, 32)


@pytest.mark.parametrize(("method", "parts"), [("nb-mlm", ["nb-mlm"]), ("nb-mlm+dv", ["nb-mlm", "dv"])])
def test_the_estimator_with_a_transformer_is_saved_and_pickled(
    method, parts, tiny_model, texts, labels, tmp_path, caplog
):
    encoder = shutil.copytree(tiny_model("bert"), tmp_path / "encoder")
    numbers = [10 if label == "positive" else 2 for label in labels]  # as strings, they would sort the other way
    fitted = TextClassifier(method, encoder=encoder, minutes=LEAST_MINUTES, threads=1, epochs=2, abstain=len(parts) > 1)
    fitted.fit(texts[:120], numbers[:120], unlabeled=texts[120:160])
    assert "Skipping adaptation" in caplog.text
    shutil.rmtree(encoder)  # nothing below may need it
    assert fitted.classes_.tolist() == [2, 10]
    assert {*parts, method} <= set(fitted.dev_scores_)

    probabilities = fitted.predict_proba(texts)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-6)
    assert len(np.unique(probabilities[:, 0])) > len(texts) / 2  # or any copy that ignores the text would pass
    is_kept = fitted.in_scope(texts) >= 0.5 if fitted.abstain else np.ones(len(texts), bool)
    expected = np.where(is_kept, [10 if ten > two else 2 for two, ten in probabilities], None).tolist()
    assert fitted.predict(texts).tolist() == expected and is_kept.mean() > 0.8

    fitted.save(tmp_path / "model")
    assert all((tmp_path / "model" / part).is_dir() for part in parts)
    assert [int(label) if label else None for label in predicted(tmp_path / "model").labels] == expected
    unpickled = pickle.loads(pickle.dumps(fitted))
    for copy in (TextClassifier.load(tmp_path / "model"), unpickled, pickle.loads(pickle.dumps(unpickled))):
        assert copy.method == method and copy.classes_.tolist() == [2, 10]
        np.testing.assert_array_equal(copy.predict_proba(texts), probabilities)
