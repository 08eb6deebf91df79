"""NBMaskingCollator, against the collator and the Trainer of Transformers."""

import sys

import numpy as np
import pytest
import torch
from helpers import SAMPLE, nbmlm, run

from nbmlm_fairseq import NBMaskingCollator, NbmlmError
from nbmlm_fairseq.datadir.directory import DataDirectory


@pytest.fixture(scope="module")
def rows(bpe, texts):
    return [bpe(text, return_special_tokens_mask=True) for text in texts]


@pytest.mark.parametrize("form", [dict, lambda row: row["input_ids"], lambda row: torch.tensor(row["input_ids"])])
def test_a_batch_has_the_form_of_the_stock_collators(form, bpe, rows, texts, labels):
    from transformers import DataCollatorForLanguageModeling

    ours = NBMaskingCollator(bpe, texts, labels, pad_to_multiple_of=8, seed=0)(list(map(form, rows)))
    stock = DataCollatorForLanguageModeling(bpe, pad_to_multiple_of=8)(list(map(dict, rows)))
    assert {k: (v.shape, v.dtype) for k, v in ours.items()} == {k: (v.shape, v.dtype) for k, v in stock.items()}
    original = torch.where(stock["labels"] < 0, stock["input_ids"], stock["labels"])
    chosen = ours["labels"] >= 0
    assert torch.equal(torch.where(chosen, ours["labels"], ours["input_ids"]), original)
    is_text = ~torch.isin(original, torch.tensor(bpe.all_special_ids))
    assert is_text[chosen].all() and chosen.sum() / is_text.sum() == pytest.approx(0.15, abs=0.005)
    assert (ours["input_ids"][chosen] == bpe.mask_token_id).float().mean() == pytest.approx(0.8, abs=0.04)


def test_texts_and_a_table_give_the_same_masks_which_follow_the_scores(bpe, rows, texts, labels, tiny_model, tmp_path):
    options = ["--valid", SAMPLE, "--tokenizer", tiny_model("roberta"), "--destdir", tmp_path]
    assert nbmlm("preprocess", "--train", SAMPLE, *options).status == 0
    targets = NBMaskingCollator(bpe, texts, labels, seed=0)(rows)["labels"]
    for weights in (tmp_path, tmp_path / "nb_weights.tsv"):
        assert torch.equal(NBMaskingCollator(bpe, weights=weights, seed=0)(rows)["labels"], targets)
    uniform = NBMaskingCollator(bpe, weights=tmp_path, temperature=np.inf, seed=0)(rows)["labels"]
    scores = DataDirectory(tmp_path).scores()
    assert scores[targets[targets >= 0]].mean() > 2 * scores[uniform[uniform >= 0]].mean()


@pytest.mark.parametrize("seed", [None, 3])
def test_masks_are_fresh_each_epoch_with_workers_and_repeat_with_the_seed(seed, bpe, rows, texts, labels):
    def two_epochs():
        torch.manual_seed(0)
        collator = NBMaskingCollator(bpe, texts, labels, seed=seed)
        loader = torch.utils.data.DataLoader(list(map(dict, rows[:16])), 8, collate_fn=collator, num_workers=2)
        return [[batch["labels"].tolist() for batch in loader] for _ in range(2)]

    first, second = two_epochs()
    assert first != second
    assert two_epochs() == [first, second]


def test_the_real_trainer_learns_without_fairseq(tiny_model, tmp_path):
    code = f"""
import csv, sys
sys.modules["fairseq"] = None
from transformers import AutoModelForMaskedLM, AutoTokenizer, Trainer, TrainingArguments
from nbmlm_fairseq import NBMaskingCollator
texts, labels = zip(*((row["text"], row["label"]) for row in csv.DictReader(open({str(SAMPLE)!r}))))
tokenizer = AutoTokenizer.from_pretrained({str(tiny_model("roberta"))!r})
rows = [tokenizer(text, truncation=True, max_length=64) for text in texts]
trainer = Trainer(
    AutoModelForMaskedLM.from_pretrained({str(tiny_model("roberta"))!r}),
    TrainingArguments("out", max_steps=40, learning_rate=5e-3, report_to=[]),
    NBMaskingCollator(tokenizer, texts, labels), rows, rows,
)
before = trainer.evaluate()["eval_loss"]
trainer.train()
assert trainer.evaluate()["eval_loss"] < before - 0.5
"""
    run(sys.executable, "-c", code, cwd=tmp_path)
    assert (tmp_path / "out/checkpoint-40/tokenizer.json").exists()


def test_refusals(bpe, bert_data, texts, labels):
    for arguments, options, message in [
        ((bpe,), {}, "either texts and labels"),
        (("bert-base-uncased", texts, labels), {}, "tokenizer object"),
        ((bpe, texts, labels[:5]), {}, "labels has the shape"),
        ((bpe, texts, labels), {"temperature": 0}, "above zero"),
        ((bpe, texts, labels), {"mask_replace_prob": 1}, "sum to at most 1"),
        ((bpe, texts, labels), {"min_df": 10**6}, "lower min_df"),
        ((bpe,), {"weights": bert_data}, "another dictionary"),
    ]:
        with pytest.raises(NbmlmError, match=message):
            NBMaskingCollator(*arguments, **options)
