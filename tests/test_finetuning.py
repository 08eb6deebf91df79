"""nb_classify, and fit's nb-mlm, through the real fairseq commands."""

import csv
import io
import json
import shlex

import numpy as np
import pytest
import torch
from helpers import PACKAGE, ROOT, SAMPLE, logged, nbmlm, refusal, run, task_from, train_refusal, weights_of
from sklearn.metrics import f1_score

from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.pipeline import stages


def options(data, folder, *more):
    usual = "--task nb_classify --optimizer adam --lr 2e-3 --batch-size 16 --log-format json --no-epoch-checkpoints"
    usual += " --dropout 0 --attention-dropout 0 --num-workers 0"
    return list(map(str, [data, "--user-dir", PACKAGE, *usual.split(), "--save-dir", folder, *more]))


def predicted(model, *more):
    result = nbmlm("predict", model, SAMPLE, *more)
    assert result.status == 0, result.err
    rows = np.array(list(csv.reader(io.StringIO(result.out)))[1:])
    return rows[:, 1], rows[:, 2:].astype(float)


def dev_rows(data):
    return [int(record["id"]) - 1 for record in DataDirectory(data).documents("valid")]


@pytest.mark.parametrize("arch", ["roberta_base", "hf_encoder"])
def test_fairseq_predict_and_the_pipeline_agree(
    arch, roberta_data, bert_data, roberta_checkpoint, tiny_model, texts, labels, tmp_path
):
    from transformers import pipeline

    data, start = (
        (roberta_data, ["--finetune-from-model", roberta_checkpoint])
        if arch == "roberta_base"
        else (bert_data, ["--hf-model", tiny_model("bert")])
    )
    output = run(
        "fairseq-train", *options(data, tmp_path, "--arch", arch, *start, "--max-epoch", 20, "--max-positions", 48)
    )
    assert logged(output, "train", "accuracy")[-1] > 70
    names, probabilities = predicted(tmp_path / "checkpoint_last.pt")
    dev = dev_rows(data)
    gold = np.array(labels)[dev]
    assert logged(output, "valid", "accuracy")[-1] == pytest.approx(100 * np.mean(names[dev] == gold), abs=0.01)
    assert logged(output, "valid", "macro_f1")[-1] == pytest.approx(
        100 * f1_score(gold, names[dev], average="macro"), abs=0.01
    )
    loss = -np.log2(probabilities[dev, (gold == "positive").astype(int)]).mean()
    assert logged(output, "valid", "loss")[-1] == pytest.approx(loss, abs=2e-3)

    assert nbmlm("convert", tmp_path / "checkpoint_last.pt", tmp_path / "hf").status == 0
    results = pipeline("text-classification", str(tmp_path / "hf"))(texts[:40], top_k=None, truncation=True)
    found = [
        [{r["label"]: r["score"] for r in result}[name] for name in ("negative", "positive")] for result in results
    ]
    np.testing.assert_allclose(found, probabilities[:40], atol=1e-4)
    np.testing.assert_allclose(predicted(tmp_path / "hf")[1], probabilities, atol=1e-6)


def test_stock_sentence_prediction_takes_our_directory_and_checkpoint(
    roberta_data, roberta_checkpoint, labels, tmp_path
):
    stock = (
        "--task sentence_prediction --criterion sentence_prediction --num-classes 2 --init-token 0 --max-positions 128"
    )
    stock += " --shorten-method truncate --arch roberta_base --encoder-layers 2 --encoder-embed-dim 32 --max-epoch 2"
    stock += " --encoder-ffn-embed-dim 48 --encoder-attention-heads 2 --optimizer adam --lr 2e-3 --batch-size 16"
    more = ["--finetune-from-model", roberta_checkpoint, "--save-dir", tmp_path, "--log-format", "json"]
    output = run("fairseq-train", roberta_data / "classify", *stock.split(), *more)
    assert "--data" in refusal("predict", tmp_path / "checkpoint_last.pt", SAMPLE)
    dev = dev_rows(roberta_data)
    names, _ = predicted(tmp_path / "checkpoint_last.pt", "--data", roberta_data)
    accuracy = 100 * np.mean(names[dev] == np.array(labels)[dev])
    assert logged(output, "valid", "accuracy")[-1] == pytest.approx(accuracy, abs=2)  # it cuts long texts without </s>


def test_the_script(roberta_data, roberta_checkpoint, tmp_path):
    output = run(ROOT / "train_scripts/finetune.sh", roberta_data, roberta_checkpoint, cwd=tmp_path)
    assert "ends its decay at 32" in output  # 4 epochs of 256 documents, 32 an update
    assert len(predicted(tmp_path / "checkpoints/finetune/checkpoint_best.pt")[0]) == 320


@pytest.mark.parametrize("kind", ["bert", "distilbert", "roberta", "xlm-roberta", "modernbert"])
def test_a_classifier_takes_the_body_of_a_masked_model(kind, tiny_model, bert_data, roberta_data, tmp_path):
    from transformers import AutoModelForMaskedLM

    data = bert_data if kind in ("bert", "distilbert") else roberta_data
    task, config = task_from(options(data, tmp_path, "--arch", "hf_encoder", "--hf-model", tiny_model(kind)))
    model, adapted = task.build_model(config.model), AutoModelForMaskedLM.from_pretrained(tiny_model(kind))
    adapted.get_input_embeddings().weight.data += 1
    model.load_state_dict({f"model.{name}": tensor for name, tensor in adapted.state_dict().items()})
    assert torch.equal(model.model.get_input_embeddings().weight, adapted.get_input_embeddings().weight)
    task.load_dataset("train")
    task.build_criterion(config.criterion)(model, task.dataset("train").collater([0, 1]))[0].backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


def test_refusals(roberta_data, roberta_checkpoint, stock_data, tmp_path):
    assert "has 2 classes, not 3" in train_refusal(
        options(roberta_data, tmp_path, "--arch", "roberta_base", "--num-classes", 3)
    )
    assert "sentence_prediction" in train_refusal(options(stock_data, tmp_path, "--arch", "roberta_base"))
    assert "not a classifier" in refusal("predict", roberta_checkpoint, SAMPLE)


def test_fit_runs_what_it_prints_and_goes_on_after_an_interruption(roberta_checkpoint, tmp_path, monkeypatch):
    def stop_before_finetuning(name, *args, run_stage=stages.run_stage):
        if name == "finetune":
            raise KeyboardInterrupt
        run_stage(name, *args)

    model = tmp_path / "my model"
    command = [
        "fit",
        "--train",
        SAMPLE,
        "--method",
        "nb-mlm+bon",
        "--encoder",
        roberta_checkpoint,
        "--metric",
        "macro-f1",
    ]
    command += ["--minutes", 1, "--keep-stages", "--out", model]
    with monkeypatch.context() as patch:
        patch.setattr(stages, "run_stage", stop_before_finetuning)
        first = nbmlm(*command)
    assert first.status == 130 and first.err.index("takes about") < first.err.index("--config-name tapt"), first.err
    second = nbmlm(*command)
    assert second.status == 0 and "--config-name tapt" not in second.err, second.err
    dev = json.loads((model / "model.json").read_text())["about"]["dev"]
    assert dev["nb-mlm+bon"]["macro_f1"] >= max(dev["nb-mlm"]["macro_f1"], dev["bon"]["macro_f1"])

    printed = next(shlex.split(line[2:]) for line in second.err.splitlines() if line.startswith("$ "))
    run(*printed, f"checkpoint.save_dir={tmp_path / 'again'}", cwd=tmp_path)
    checkpoints = [
        folder / "checkpoint_best.pt" for folder in (tmp_path / "again", tmp_path / "my model.stages/finetune")
    ]
    torch.testing.assert_close(*(dict(weights_of(path)) for path in checkpoints), rtol=0, atol=2e-3)

    before = predicted(model)[1]
    (tmp_path / "my model.stages").rename(tmp_path / "gone")
    np.testing.assert_array_equal(predicted(model.rename(tmp_path / "moved"))[1], before)
    assert nbmlm("embed", tmp_path / "moved", SAMPLE, "--out", tmp_path / "v.npz").status == 0
    assert np.load(tmp_path / "v.npz")["vectors"].shape == (320, 32)
