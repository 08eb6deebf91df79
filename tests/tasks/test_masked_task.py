"""The task's data and models, in this process. test_training.py runs the commands."""

import multiprocessing
import shutil

import numpy as np
import pytest
import torch
from helpers import masked_lm_options, nbmlm, task_from, train_refusal, write_csv

ROBERTA = ["--arch", "roberta_base"]


def loaded(data, *options, split="train"):
    task, _ = task_from(masked_lm_options(data, *ROBERTA, *options))
    task.load_dataset(split)
    return task, task.dataset(split)


def epochs(data, *options, workers=0, split="train"):
    """For two epochs, each sample's input."""
    task, dataset = loaded(data, *options, split=split)
    seen = []
    for epoch in (1, 2):
        batches = task.get_batch_iterator(dataset, max_sentences=16, num_workers=workers, epoch=epoch).next_epoch_itr()
        rows = [zip(b["id"].tolist(), b["net_input"]["src_tokens"].tolist(), strict=True) for b in batches]
        seen.append({index: [i for i in tokens if i != 1] for batch in rows for index, tokens in batch})
    return seen


def test_masks_are_fresh_each_epoch_and_the_same_with_workers(roberta_data):
    first, second = epochs(roberta_data)
    assert len(first) == 216 and np.mean([first[i] != second[i] for i in first]) > 0.95
    assert epochs(roberta_data, workers=2) == [first, second]


def test_validation_masks_are_the_same_for_any_epoch_scheme_and_seed(roberta_data):
    first, second = epochs(roberta_data, "--nb-temperature", 0.1, "--mask-whole-words", split="valid")
    assert first == second == epochs(roberta_data, "--masking", "uniform", "--seed", 5, split="valid")[0]


def test_the_table_decides_what_is_masked(roberta_data):
    def mean_score(*options):
        task, dataset = loaded(roberta_data, *options)
        return np.concatenate(
            [task.data.scores()[sample.ids[sample.targets]] for sample in map(dataset.__getitem__, range(50))]
        ).mean()

    assert mean_score("--nb-temperature", 0.1) > mean_score() > 1.5 * mean_score("--masking", "uniform")


@pytest.mark.parametrize("mode", ["none", "complete", "complete_doc", "eos"])
def test_samples_are_those_of_stock_masked_lm(stock_data, mode):
    options = [*ROBERTA, "--sample-break-mode", mode, "--tokens-per-sample", 200]
    stock, _ = task_from(masked_lm_options(stock_data, *options, "--task", "masked_lm"))
    task, ours = loaded(stock_data, *options, "--masking", "uniform")
    blocks = stock._load_dataset_split("train", 1, False)
    assert [ours[i].ids.tolist() for i in range(len(ours))] == [blocks[i].tolist() for i in range(len(blocks))]
    assert (task.mask_idx, task.dictionary.symbols) == (stock.mask_idx, stock.dictionary.symbols)


def test_shards_take_turns_and_numbered_files_join(roberta_data, tmp_path):
    shutil.copytree(roberta_data, tmp_path / "b")
    for suffix in (".bin", ".idx"):
        shutil.copyfile(roberta_data / f"valid{suffix}", tmp_path / f"b/train1{suffix}")
    task, _ = task_from(masked_lm_options(f"{roberta_data}:{tmp_path / 'b'}", *ROBERTA))
    task.load_dataset("valid")
    for epoch, size in ((1, 216), (3, 216), (2, 256)):
        task.load_dataset("train", epoch, combine=True)
        assert len(task.dataset("train")) == size
    assert task.dataset("train")[216].ids.tolist() == task.dataset("valid")[0].ids.tolist()


def built(data, model):
    task, config = task_from(masked_lm_options(data, "--arch", "hf_encoder", "--hf-model", model))
    model, criterion = task.build_model(config.model).eval(), task.build_criterion(config.criterion)
    task.load_dataset("train")
    return task, model, criterion, task.dataset("train")


@pytest.mark.parametrize("kind", ["bert", "distilbert", "roberta", "xlm-roberta", "modernbert"])
def test_the_loss_of_a_padded_batch_is_that_of_transformers(kind, tiny_model, bert_data, roberta_data):
    from transformers import AutoModelForMaskedLM

    task, model, criterion, dataset = built(
        bert_data if kind in ("bert", "distilbert") else roberta_data, tiny_model(kind)
    )
    batch, pad = dataset.collater([dataset[i] for i in range(8)]), task.dictionary.pad()
    tokens, chosen = batch["net_input"]["src_tokens"], batch["target"] != pad
    assert (tokens == pad).any() and not task.vocabulary.is_special[batch["target"][chosen]].any()
    labels = batch["target"].masked_fill(~chosen, -100)
    expected = AutoModelForMaskedLM.from_pretrained(tiny_model(kind))(
        tokens, (tokens != pad).long(), labels=labels
    ).loss
    loss, size, _ = criterion(model, batch)
    torch.testing.assert_close(loss / size, expected)
    assert model(tokens, masked_tokens=chosen)[0].shape == (size, len(task.dictionary))


def test_accumulated_halves_give_the_gradient_of_one_batch(bert_data, tiny_model):
    _, model, criterion, dataset = built(bert_data, tiny_model("bert"))

    def step(*batches):
        model.zero_grad()
        losses, sizes, _ = zip(
            *(criterion(model, dataset.collater([dataset[i] for i in b])) for b in batches), strict=True
        )
        loss = sum(losses) / sum(sizes)
        loss.backward()
        return loss, [parameter.grad.clone() for parameter in model.parameters()]

    torch.testing.assert_close(step(range(8)), step(range(4), range(4, 8)))


def test_one_token_documents_and_unknown_ones_give_a_finite_loss(tiny_model, tmp_path):
    from fairseq.logging import metrics

    path = write_csv(tmp_path / "a.csv", [("good", "x"), ("bad", "y")] * 4 + [("中", "x")])
    options = ["--valid", path, "--holdout", 0, "--tokenizer", tiny_model("bert"), "--destdir", tmp_path / "out"]
    assert nbmlm("preprocess", "--train", path, *options).status == 0
    task, model, criterion, dataset = built(tmp_path / "out", tiny_model("bert"))
    for rows, targets in ((range(8), 8), ([8], 0)):
        loss, size, output = criterion(model, dataset.collater([dataset[i] for i in rows]))
        with metrics.aggregate(new_root=True) as meters:
            task.reduce_metrics([output], criterion)
        assert size == targets and loss.isfinite() and np.isfinite(float(meters["loss"].avg))


def test_every_parameter_of_roberta_gets_a_gradient(roberta_data, roberta_checkpoint, tmp_path):
    """Else pytorch_ddp fails. Stock layers hold unused copies of their weights."""
    options = [*ROBERTA, "--finetune-from-model", roberta_checkpoint, "--save-dir", tmp_path]
    task, config = task_from(masked_lm_options(roberta_data, *options))
    model = task.build_model(config.model)
    model(torch.tensor([[0, 9, 2]]))[0].sum().backward()
    assert all(parameter.grad is not None for parameter in model.parameters())


def test_the_schedule_spans_the_epochs(roberta_data, roberta_checkpoint, tmp_path):
    options = ["--finetune-from-model", roberta_checkpoint, "--save-dir", tmp_path, "--fp16", "--cpu"]
    options += ["--lr-scheduler", "polynomial_decay", "--max-epoch", 20, "--update-freq", 3, "--warmup-fraction", 0.06]
    task, config = task_from(masked_lm_options(roberta_data, *ROBERTA, *options))
    task.build_model(config.model)
    assert (config.lr_scheduler.total_num_update, config.lr_scheduler.warmup_updates) == (100, 6)  # 14 batches an epoch
    assert not config.common.fp16


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--finetune-from-model absent.pt", "absent.pt: no such file"),
        ("--restore-file absent.pt", "absent.pt: no such file"),
        ("--finetune-from-model {data}/dict.txt", "not a fairseq checkpoint"),
        ("--require-pretrained", "No pretrained weights"),
        ("--nb-temperature 0", "above zero"),
        ("--masking best", "no masking scheme 'best'"),
        ("--mask-prob 2", "--mask-prob"),
        ("--mask-multiple-length 3", "no spans"),
        ("--nb-weights absent.tsv", "no such weight table"),
        ("--nb-weights {other}/nb_weights.tsv", "made for another dictionary"),
        ("--max-tokens 32", "Raise --max-tokens"),
        ("--finetune-from-model {start} --encoder-layers 3", "--encoder-layers 2, not 3"),
        ("--finetune-from-model {start} --tokens-per-sample 200", "takes 128 tokens"),
        ("--finetune-from-model {start} --arch hf_encoder", "Use --arch roberta_base"),
        ("--arch hf_encoder", "needs --hf-model"),
        ("--arch dv_ngrams", "needs --task dv_ngrams_cosine"),
        ("--arch hf_encoder --hf-model {start}", "`nbmlm convert "),
        ("--arch hf_encoder --hf-model ./absent", "no such folder"),
        ("--arch hf_encoder --hf-model {bert}", "made for another dictionary"),
    ],
)
def test_refusals(options, message, roberta_data, bert_data, roberta_checkpoint, tiny_model, tmp_path):
    paths = {"data": roberta_data, "other": bert_data, "start": roberta_checkpoint, "bert": tiny_model("bert")}
    options = [option.format(**paths) for option in options.split()]
    assert message in train_refusal(masked_lm_options(roberta_data, *ROBERTA, "--save-dir", tmp_path, *options))


@pytest.mark.parametrize(
    ("architecture", "message"), [("hf_encoder", "needs --task nb_masked_lm"), ("dv_ngrams", "needs --task dv_ngrams")]
)
def test_our_architectures_refuse_a_stock_task(architecture, message, stock_data, tmp_path):
    options = ["--task", "masked_lm", "--arch", architecture, "--save-dir", tmp_path]
    assert message in train_refusal(masked_lm_options(stock_data, *options))


def test_a_checkpoint_of_another_dictionary_is_refused_naming_both(bert_data, roberta_checkpoint, tmp_path):
    options = [*ROBERTA, "--finetune-from-model", roberta_checkpoint, "--save-dir", tmp_path]
    message = train_refusal(masked_lm_options(bert_data, *options))
    assert str(roberta_checkpoint) in message and str(bert_data) in message


@pytest.fixture
def spawning():
    """Make spawning the default, as it is in the processes that fairseq starts for several GPUs."""
    usual = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("spawn", force=True)
    yield
    multiprocessing.set_start_method(usual, force=True)


@pytest.mark.usefixtures("spawning")
def test_loader_workers_share_the_corpus_whatever_the_default(roberta_data, roberta_checkpoint, tmp_path):
    start = ["--finetune-from-model", roberta_checkpoint, "--save-dir", tmp_path]
    task, config = task_from(masked_lm_options(roberta_data, *ROBERTA, *start))
    task.build_model(config.model)
    task.load_dataset("train")
    task.dataset("train").cannot_be_sent = lambda: None
    batches = task.get_batch_iterator(task.dataset("train"), max_sentences=108, num_workers=1).next_epoch_itr()
    assert len(list(batches)) == 2
