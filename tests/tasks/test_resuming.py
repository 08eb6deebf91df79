"""What a checkpoint keeps of a run, and what a resumed run refuses."""

import shutil

import pytest
import torch
from helpers import (
    PACKAGE,
    SAMPLE,
    assert_same_weights,
    logged,
    masked_lm_options,
    nbmlm,
    run,
    sample_rows,
    task_from,
    train_refusal,
    weights_of,
    write_csv,
)
from safetensors.torch import load_file

from nbmlm_fairseq.checkpoints.checkpoint import Checkpoint

SHORT = ["--batch-size", 4, "--disable-validation"]


def classify_options(data, *options):
    usual = "--task nb_classify --optimizer adam --lr 1e-5 --batch-size 8 --max-positions 32 --num-workers 0"
    return [data, "--user-dir", PACKAGE, *usual.split(), "--no-epoch-checkpoints", *options]


def as_one_vector(weights, names):
    return torch.cat([weights[name].flatten() for name in names])


@pytest.fixture
def from_roberta(roberta_checkpoint):
    return ["--arch", "roberta_base", "--finetune-from-model", roberta_checkpoint]


@pytest.mark.parametrize("kind", ["adapted roberta", "pooled bert"])
def test_a_resumed_bf16_run_ends_with_the_weights_of_an_unbroken_one(
    kind, roberta_data, bert_data, from_roberta, tiny_model, tmp_path
):
    if kind == "adapted roberta":  # its embeddings are tied
        options = masked_lm_options(roberta_data, *from_roberta, "--snapshots", 2)
    else:  # its embeddings are frozen
        start = ["--arch", "hf_encoder", "--hf-model", tiny_model("bert"), "--pooling", "own"]
        options = classify_options(bert_data, *start)
    command = ["fairseq-train", *options, *SHORT, "--bf16"]
    run(*command, "--max-update", 4, "--save-dir", tmp_path / "unbroken")
    run(*command, "--max-update", 2, "--save-dir", tmp_path / "resumed")
    if kind == "adapted roberta":
        assert_same_weights(tmp_path / "unbroken/snapshot_2.pt", tmp_path / "resumed")
    run(*command, "--max-update", 4, "--save-dir", tmp_path / "resumed")
    assert_same_weights(tmp_path / "unbroken", tmp_path / "resumed")

    if kind == "pooled bert":
        name = "bert.embeddings.word_embeddings.weight"
        saved = weights_of(tmp_path / "resumed/checkpoint_last.pt")[f"model.{name}"]
        assert torch.equal(saved, load_file(tiny_model("bert") / "model.safetensors")[name])


@pytest.mark.parametrize("start", ["--finetune-from-model", "--hf-model"])
def test_an_export_of_bf16_fine_tuning_has_moved_as_in_fp32(start, roberta_data, from_roberta, tiny_model, tmp_path):
    model = from_roberta if start in from_roberta else ["--arch", "hf_encoder", start, tiny_model("roberta")]
    options = classify_options(roberta_data, *model, "--max-update", 4, "--dropout", 0, "--attention-dropout", 0)
    before = load_file(tiny_model("roberta") / "model.safetensors")
    names = [name for name in before if ".layer." in name and name.endswith("weight")]
    steps = {}
    for precision, flags in {"fp32": [], "bf16": ["--bf16"]}.items():
        folder = tmp_path / precision
        run("fairseq-train", *options, *flags, "--save-dir", folder)
        assert nbmlm("convert", folder / "checkpoint_best.pt", folder / "export").status == 0
        after = load_file(folder / "export/model.safetensors")
        steps[precision] = as_one_vector(after, names) - as_one_vector(before, names)
    assert (steps["bf16"] - steps["fp32"]).norm() < 0.2 * steps["fp32"].norm()


def test_bf16_leaves_rotary_frequencies_as_they_are(roberta_data, tiny_model, tmp_path):
    from fairseq.trainer import Trainer

    start = ["--arch", "hf_encoder", "--hf-model", tiny_model("modernbert"), "--save-dir", tmp_path]
    task, config = task_from(masked_lm_options(roberta_data, *start, "--bf16", "--cpu"))
    model = task.build_model(config.model)
    before = dict(model.named_buffers())
    Trainer(config, task, model, task.build_criterion(config.criterion)).load_checkpoint(str(tmp_path / "none.pt"))
    assert any("inv_freq" in name for name in before)
    torch.testing.assert_close(dict(model.named_buffers()), before, rtol=0, atol=0)


@pytest.mark.parametrize("name", ["keywords.tsv", "data/nb_weights.tsv"])
def test_a_run_does_not_resume_with_an_edited_table(name, roberta_data, from_roberta, tmp_path):
    data = shutil.copytree(roberta_data, tmp_path / "data")
    (tmp_path / "keywords.tsv").write_text("token\tscore\ndull\t2\nfar too long\t1\n")
    table = tmp_path / name
    scheme = table if name == "keywords.tsv" else "nb"
    options = masked_lm_options(data, *from_roberta, *SHORT, "--masking", scheme, "--save-dir", tmp_path / "run")
    run("fairseq-train", *options, "--max-update", 1)
    table.write_text("".join(table.read_text().splitlines(keepends=True)[:-1]))
    assert f"{table} has changed" in train_refusal([*options, "--max-update", 2])


def test_a_run_does_not_resume_with_an_edited_function(roberta_data, from_roberta, tmp_path):
    module = tmp_path / "ideas.py"
    code = "LIKED = open('liked.txt').read()\ndef score(tokens): return [token[-1] in LIKED for token in tokens]\n"
    options = masked_lm_options(roberta_data, *from_roberta, *SHORT, "--masking", "ideas:score")

    def train(code, liked, *more, ok):
        module.write_text(code)
        (tmp_path / "liked.txt").write_text(liked)
        return run("fairseq-train", *options, *more, cwd=tmp_path, ok=ok)

    train(code, "a", "--max-update", 1, ok=True)
    assert "ideas.py has changed" in train(code.replace(" in LIKED", " not in LIKED"), "a", "--max-update", 2, ok=False)
    assert "gives other scores" in train(code, "e", "--max-update", 2, ok=False)
    # With the edits undone it resumes, also with a window that cuts other samples.
    output = train(code, "a", "--max-update", 2, "--tokens-per-sample", 16, ok=True)
    assert logged(output, "train_inner", "num_updates") == [2]


def test_a_run_does_not_resume_with_other_data_or_masks(tiny_model, from_roberta, tmp_path):
    data = tmp_path / "data"
    preprocess = ["preprocess", "--tokenizer", tiny_model("roberta"), "--destdir", data, "--holdout", 40, "--overwrite"]
    assert nbmlm(*preprocess, "--train", SAMPLE).status == 0
    adapting = masked_lm_options(data, *from_roberta, *SHORT, "--masking", "uniform", "--save-dir", tmp_path / "a")
    tuning = classify_options(data, *from_roberta, *SHORT, "--save-dir", tmp_path / "t")
    for options in (adapting, tuning):
        run("fairseq-train", *options, "--max-update", 1)
    assert "task.mask_prob=0.15, not 0.4" in train_refusal([*adapting, "--max-update", 2, "--mask-prob", 0.4])

    assert nbmlm(*preprocess, "--train", write_csv(tmp_path / "fewer.csv", sample_rows()[:200])).status == 0
    for options in (adapting, tuning):
        assert f"The training data in {data} has changed" in train_refusal([*options, "--max-update", 2])


def test_an_epoch_that_is_resumed_with_another_batch_size_takes_the_texts_that_are_left(
    roberta_data, from_roberta, tmp_path
):
    command = ["fairseq-train", *masked_lm_options(roberta_data, *from_roberta, "--disable-validation")]
    output = run(*command, "--save-dir", tmp_path, "--batch-size", 8, "--update-freq", 5, "--max-update", 3)
    assert Checkpoint(tmp_path / "checkpoint_last.pt").state["task_state"]["nbmlm"]["format_version"] == 3
    output += run(*command, "--save-dir", tmp_path, "--batch-size", 16, "--update-freq", 4, "--max-epoch", 1)
    assert logged(output, "train_inner", "bsz") == [40, 40, 40, 64, 32]  # there are 216 texts


def test_an_epoch_takes_each_text_once_whatever_the_number_of_processes(roberta_data):
    task, _ = task_from(masked_lm_options(roberta_data, "--arch", "roberta_base"))
    task.load_dataset("train")
    dataset = task.dataset("train")
    taken = []
    state = None
    for processes, batch_size, updates in [(2, 8, 3), (3, 8, 2), (4, 3, 5), (1, 16, None)]:
        for rank in range(processes):
            iterator = task.get_batch_iterator(dataset, max_sentences=batch_size, num_shards=processes, shard_id=rank)
            if state:
                iterator.load_state_dict(state)
            batches = iterator.next_epoch_itr()
            for batch in [next(batches) for _ in range(updates)] if updates else batches:
                taken += batch["id"].tolist()
        state = iterator.state_dict()
    assert sorted(taken) == list(range(len(dataset)))


@pytest.mark.parametrize("grouped", [False, True])
def test_batches_come_in_the_stock_order(grouped, roberta_data):
    task, _ = task_from(masked_lm_options(roberta_data, "--arch", "roberta_base"))
    task.load_dataset("train")
    options = {"max_sentences": 8, "num_shards": 3, "shard_id": 1, "epoch": 2, "grouped_shuffling": grouped}
    iterator = task.get_batch_iterator(task.dataset("train"), **options)
    stock = iterator.ordered_batches(2, fix_batches_to_gpus=False, shuffle=True)
    assert [batch["id"].tolist() for batch in iterator.next_epoch_itr()] == [list(batch) for batch in stock]
