"""Inference from whole and small tables. ``test_kernel.py`` checks it against the objective."""

import numpy as np
import pytest

from nbmlm_fairseq import DocumentVectorizer
from nbmlm_fairseq.classifier.rows import Texts
from nbmlm_fairseq.classifier.vectors import Vectors
from nbmlm_fairseq.vectors import shrinking
from nbmlm_fairseq.vectors.inference import Embedder
from nbmlm_fairseq.vectors.rows import SmallTable, WholeTable


@pytest.fixture(scope="module")
def models(texts):
    whole = DocumentVectorizer(epochs=10, threads=1).fit(texts)._model
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shrinking, "MOST_BYTES", 0)
        coarse = whole.made_small()
    return {"whole": whole, "fine": whole.made_small(), "coarse": coarse}


def test_every_finite_half_is_widened_as_numpy_does():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    table = halves[np.isfinite(halves)].reshape(-1, 16)
    np.testing.assert_array_equal(WholeTable(table).rows(np.arange(len(table))), table.astype(np.float32))


def test_steps_of_four_bits_come_back_from_their_pairs():
    steps = np.random.default_rng(0).integers(-7, 8, (500, 6), np.int8)
    table = SmallTable(SmallTable.in_pairs(steps), np.ones(6, np.float32), np.eye(6))
    assert table.steps.shape == (500, 3)
    np.testing.assert_array_equal(table.rows(np.arange(500)), steps)


@pytest.mark.parametrize(("form", "least_cosine"), [("fine", 0.99), ("coarse", 0.9)])
def test_a_small_table_gives_nearly_the_vectors_of_the_whole(models, texts, form, least_cosine):
    cosines = (models[form].embed(texts) * models["whole"].embed(texts)).sum(axis=1)
    assert least_cosine < cosines.mean() < 1


@pytest.mark.parametrize("form", ["whole", "fine", "coarse"])
def test_a_vector_owes_nothing_to_its_batch_or_to_threads(models, texts, form):
    model = models[form]
    mixed = ["", *texts[:140], " ".join(texts), "zzzz"]
    in_threads = Embedder(model.ngrams, model.vocabulary.counts, model.keep, model.settings, 2, model.moments)
    together = in_threads(model.vocabulary.encode(mixed))
    np.testing.assert_array_equal(together, np.vstack([model.embed([text]) for text in mixed]))
    assert not together[0].any() and together[1:-1].any(axis=1).all()


def test_vectors_without_weights_are_not_inferred(models, monkeypatch):
    monkeypatch.delattr(Embedder, "__call__")
    rows = Vectors(models["fine"], np.zeros((500, 2)), np.array([1.0, 2.0]))(Texts(["a", "b"], ["the film", ""]))
    assert rows.values.tolist() == [[1, 2], [1, 2]] and rows.blank.tolist() == [False, True]
