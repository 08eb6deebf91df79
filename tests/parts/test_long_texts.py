"""The transformers read the whole of a long text."""

import numpy as np
import pytest
from helpers import nbmlm, write_csv
from hypothesis import given, settings
from hypothesis import strategies as st

from nbmlm_fairseq import TextClassifier
from nbmlm_fairseq.tokens.framing import Framing
from nbmlm_fairseq.tokens.passages import Passages


def buried(texts, count, seed, at_end):
    """Return texts of several windows, of which one sentence gives the label."""
    generator = np.random.default_rng(seed)
    labels = generator.choice(["good", "bad"], count)
    fillers = [" ".join(generator.choice(texts[:12], 8)) for _ in labels]
    sentences = [f"It was {f'{label} ' * 6}in all." for label in labels]
    pairs = zip(fillers, sentences, strict=True)
    return [" ".join(pair if at_end else pair[::-1]) for pair in pairs], labels


@settings(max_examples=60)
@given(st.text("ab .!\n中。", max_size=300), st.integers(8, 40), st.booleans())
def test_passages_fit_and_lose_nothing(wordpiece, text, room, by_sentence):
    framing = Framing(wordpiece.backend_tokenizer.to_str(), [5], [6], room + 2, by_sentence)
    ids = wordpiece.backend_tokenizer.encode(text, add_special_tokens=False).ids
    samples, strings = framing.passages([text]).items, framing.cut([text]).items
    assert [token for sample in samples for token in sample[1:-1]] == ids
    assert all(len(sample) <= room + 2 and (sample[0], sample[-1]) == (5, 6) for sample in samples)
    assert "".join("".join(strings).split()) == "".join(text.split()) and len(strings) == len(samples)
    if len(ids) <= room:
        assert strings == [text]


@pytest.mark.parametrize("by_sentence", [False, True])
def test_a_cut_falls_between_sentences(by_sentence, bpe, texts):
    framing = Framing(bpe.backend_tokenizer.to_str(), [0], [2], 128, by_sentence)
    sentences = [sentence for text in texts for sentence in text.split(". ") if 40 < len(sentence) < 90]
    passages = framing.cut([". ".join(sentences[:30]) + "."]).items
    assert len(passages) > 4 and all(passage[-1] in ".!?" for passage in passages)


def test_one_telling_passage_is_not_drowned():
    neutral = np.array([2.0, -2.0])
    saying_little = np.tile([[0.1, -0.1], [-0.1, 0.1]], (25, 1))
    logits = neutral + np.vstack([saying_little, [[-4, 4]], [[1, -1]]])
    pooled = Passages(["x"] * 52, np.array([51, 1])).pooled(logits, neutral)
    telling_share = 4**2 / (4**2 + 50 * 0.1**2)  # a plain mean would give it 1 / 51
    np.testing.assert_allclose(pooled, [neutral + telling_share * np.array([-4, 4]), logits[-1]])


def test_the_deciding_sentence_counts_wherever_it_is(tiny_model, texts, tmp_path):
    fitted = TextClassifier("sentence", sentence_encoder=tiny_model("bert")).fit(*buried(texts, 80, 0, at_end=True))
    fitted.save(tmp_path / "model")
    loaded = TextClassifier.load(tmp_path / "model")
    (ends, labels), (starts, _) = (buried(texts, 60, 1, at_end) for at_end in (True, False))
    assert loaded.score(ends, labels) > 0.95 and fitted.dev_scores_["sentence"]["accuracy"] > 0.95
    assert loaded.score(starts, labels) > 0.95
    np.testing.assert_allclose(loaded.predict_proba(ends[:1]), fitted.predict_proba(ends)[:1], atol=1e-5)


@pytest.mark.long
def test_nb_mlm_learns_from_the_end_of_a_text_and_its_card_says_what_was_seen(tiny_model, texts, tmp_path):
    train, test = (list(zip(*buried(texts[:3], count, count, at_end=True), strict=True)) for count in (120, 40))
    test += train[:3]
    data = ["--train", write_csv(tmp_path / "train.csv", train), "--test", write_csv(tmp_path / "test.csv", test)]
    method = ["--method", "nb-mlm", "--encoder", tiny_model("bert")]
    result = nbmlm("fit", *data, *method, "--out", tmp_path / "model")
    assert result.status == 0, result.err
    model = TextClassifier.load(tmp_path / "model")
    test_texts, labels = zip(*test, strict=True)
    assert model.score(test_texts, labels) > 0.95

    assert nbmlm("convert", tmp_path / "model", tmp_path / "export").status == 0
    exported = TextClassifier.load(tmp_path / "export")
    np.testing.assert_allclose(exported.predict_proba(test_texts), model.predict_proba(test_texts), atol=1e-4)
    (seen,) = (line.partition("whose texts were ")[2] for line in result.out.splitlines() if line.startswith("Test:"))
    assert "partly seen" in seen and f"| test texts | {seen} |" in (tmp_path / "export/README.md").read_text()
