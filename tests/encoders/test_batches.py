"""The batches that a GPU is given, on a CPU: they are few and padded, give the same answers, and come back once."""

from collections import Counter

import numpy as np
import pytest
import torch
from helpers import read_by
from hypothesis import given
from hypothesis import strategies as st

from nbmlm_fairseq.encoders import batches, devices
from nbmlm_fairseq.encoders.blanks import BlankEncoder
from nbmlm_fairseq.encoders.sentences import SentenceEncoder


@given(st.lists(st.integers(1, 60), min_size=1, max_size=80), st.integers(1, 300))
def test_every_sample_is_in_one_batch_that_fits(lengths, most_tokens):
    lengths = np.array(lengths)
    found = list(batches.batches_of_like_length(lengths, most_tokens))
    assert sorted(np.concatenate(found)) == list(range(len(lengths)))
    assert all(len(rows) == 1 or len(rows) * lengths[rows].max() <= most_tokens for rows in found)
    assert all((len(rows) + 1) * lengths[rows].max() > most_tokens for rows in found[:-1])


@pytest.mark.parametrize("kind", ["roberta", "modernbert"])
@pytest.mark.parametrize(
    ("opener", "output"), [(SentenceEncoder, "features"), (SentenceEncoder, "vectors"), (BlankEncoder, "features")]
)
def test_padded_batches_give_the_same_answers(opener, output, kind, tiny_model, texts, monkeypatch):
    monkeypatch.setattr(devices, "cpu_has_bf16", lambda: False)
    encoder, some = opener(str(tiny_model(kind))), [*texts[:60], texts[0]]
    calls = Counter()

    def counted(owner, name):
        own = getattr(owner, name)

        def call(*args):
            calls[name] += 1
            return own(*args)

        monkeypatch.setattr(owner, name, call)

    counted(batches, "padded")
    expected = read_by(encoder, some, output)
    assert calls.pop("padded") > 15

    monkeypatch.setattr(batches, "best_device", lambda: "cuda")
    monkeypatch.setitem(batches._TOKENS_AT_ONCE, "cuda", 2000)
    monkeypatch.setattr(encoder.modules, "to", lambda _: None)
    counted(torch.Tensor, "cpu")
    np.testing.assert_allclose(read_by(encoder, some, output), expected, atol=1e-4)
    assert 1 < calls["padded"] < 5 and calls["cpu"] == 1
