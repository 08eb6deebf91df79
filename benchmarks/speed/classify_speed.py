"""A classifier's passes, ours and Transformers' own, in turn on the same batches of reviews. speed.py runs this."""

import time

import numpy as np
import torch
from common import DISTILROBERTA, SMALL_MODEL, TABLE_MARK, WINDOW, imdb, markdown

from nbmlm_fairseq.encoders import pretrained
from nbmlm_fairseq.encoders.devices import reuse_memory
from nbmlm_fairseq.encoders.families import Encoder
from nbmlm_fairseq.tokens.subwords import load_subwords

REVIEWS = 4000


def batches_of(texts, tokenizer, batch_size, count):
    """Return ``count`` batches from evenly spaced places among texts that are sorted by length, the longest first."""
    starts = ((np.arange(count) + 0.5) * len(texts) / count).astype(int)
    options = {"padding": True, "truncation": True, "max_length": WINDOW, "return_tensors": "pt"}
    return [tokenizer(texts[start : start + batch_size], **options) for start in reversed(starts)]


def tokens_a_second(model, encoder, batches, training):
    """Return the rates of both sides by name. With ``training``, a pass goes backward too."""
    passes = {
        "ours": lambda batch: encoder.classify(batch.input_ids),
        "theirs": lambda batch: model(**batch).logits,
    }
    model.train(training)
    seconds = dict.fromkeys(passes, 0.0)
    warm_up = batches[0]
    for turn, batch in enumerate([warm_up, *batches]):
        order = ("ours", "theirs") if turn % 2 == 0 else ("theirs", "ours")  # so that neither always goes first
        for side in order:
            start = time.perf_counter()
            with torch.set_grad_enabled(training):
                logits = passes[side](batch)
                if training:
                    logits.sum().backward()
            if turn > 0:
                seconds[side] += time.perf_counter() - start
    tokens = sum(int(batch.attention_mask.sum()) for batch in batches)
    return {side: tokens / seconds[side] for side in passes}


def rows_of(name, texts, batch_size, count):
    """Yield the table's rows for one model."""
    model = pretrained.load_model(name, pretrained.load_config(name), classifier=True)
    tokenizer = load_subwords(name).for_transformers()
    batches = batches_of(texts, tokenizer, batch_size, count)
    encoder = Encoder(model, tokenizer.pad_token_id)
    for work, training in (("fine-tuning", True), ("prediction", False)):
        rates = tokens_a_second(model, encoder, batches, training)
        ours, theirs = rates["ours"], rates["theirs"]
        yield f"`{name}`, {work}", f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}"


def main():
    reuse_memory()  # for both sides
    paths = sorted((imdb() / "test/pos").glob("*.txt"))[:REVIEWS]
    texts = sorted((path.read_text("utf-8") for path in paths), key=len)
    rows = [
        *rows_of(SMALL_MODEL, texts, batch_size=16, count=8),
        *rows_of(DISTILROBERTA, texts, batch_size=2, count=4),
    ]
    header = ("model and work", "our tokens a second", "Transformers' tokens a second", "times Transformers' speed")
    print(TABLE_MARK + markdown(header, rows))


if __name__ == "__main__":
    main()
