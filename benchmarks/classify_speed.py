"""A classifier's passes, ours and Transformers' own, in turn on the same batches of reviews. speed.py runs this."""

import time

import numpy as np
import torch
from common import imdb, markdown

from nbmlm_fairseq.encoders import pretrained
from nbmlm_fairseq.encoders.families import Encoder
from nbmlm_fairseq.encoders.memory import reuse_memory
from nbmlm_fairseq.tokens.subwords import load_subwords

reuse_memory()  # for both sides
texts = sorted((path.read_text("utf-8") for path in sorted((imdb() / "test/pos").glob("*.txt"))[:4000]), key=len)
rows = []
for name, size, count in (("google/bert_uncased_L-2_H-128_A-2", 16, 8), ("distilbert/distilroberta-base", 2, 4)):
    model, tokenizer = (
        pretrained.load_model(name, pretrained.load_config(name), True),
        load_subwords(name).for_transformers(),
    )
    starts = ((np.arange(count) + 0.5) * len(texts) / count).astype(int)[::-1]
    options = {"padding": True, "truncation": True, "max_length": 512, "return_tensors": "pt"}
    batches = [tokenizer(texts[start : start + size], **options) for start in starts]
    encoder = Encoder(model, tokenizer.pad_token_id)
    for what, training in (("fine-tuning", True), ("prediction", False)):
        seconds = np.zeros((count + 1, 2))
        for turn, batch in enumerate([batches[0], *batches]):
            for side in (turn % 2, 1 - turn % 2):
                start = time.perf_counter()
                with torch.set_grad_enabled(model.train(training).training):
                    logits = model(**batch).logits if side else encoder.classify(batch.input_ids)
                    if training:
                        logits.sum().backward()
                seconds[turn, side] = time.perf_counter() - start
        ours, theirs = sum(int(batch.attention_mask.sum()) for batch in batches) / seconds[1:].sum(axis=0)
        rows.append((f"`{name}`, {what}", f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}"))
print(f"RESULT\n{markdown(('real tokens a second', 'ours', 'Transformers', 'ratio'), rows)}")
