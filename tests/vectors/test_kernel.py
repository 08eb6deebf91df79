"""The kernels against autograd on the plain objective."""

from functools import partial

import numpy as np
import pytest
import torch
from torch.nn.functional import normalize, softplus

from nbmlm_fairseq.tokens.ngrams import RESERVED
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.vectors import kernel, objective
from nbmlm_fairseq.vectors.inference import Embedder
from nbmlm_fairseq.vectors.settings import VectorSettings
from nbmlm_fairseq.vectors.tables import Tables
from nbmlm_fairseq.vectors.training import Trainer

SIZE = 300  # n-grams
DIMENSIONS = 40
BOTH = pytest.mark.parametrize("similarity", ["cosine", "dot"])


def setting(documents, similarity, keep=1.0, longest=100):
    """Return Zipf-distributed documents, their trainer, tables of unit rows, and each document's n-gram counts."""
    generator = np.random.default_rng(0)
    chances = 1 / np.arange(1, SIZE - RESERVED + 1)
    sizes = generator.integers(20, longest, documents)
    items = Ragged.from_rows([RESERVED + generator.choice(len(chances), n, p=chances / chances.sum()) for n in sizes])
    settings = VectorSettings(DIMENSIONS, similarity)
    trainer = Trainer(items, (keep * np.ones(SIZE)).astype(np.float32), settings, epochs=20, threads=1)
    tables = Tables.zeros(documents, SIZE, DIMENSIONS).randomize(VectorSettings(DIMENSIONS))
    tables.documents[:] /= np.linalg.norm(tables.documents, axis=1, keepdims=True)
    tables.ngrams[RESERVED:] /= np.linalg.norm(tables.ngrams[RESERVED:].astype(np.float32), axis=1, keepdims=True)
    return items, trainer, tables, np.stack([np.bincount(item, minlength=SIZE) for item in items])


def descent(documents, ngrams, positives, negatives, settings):
    """Return the plain objective's loss, and minus its gradient for each table."""
    tables = [torch.tensor(table.astype(np.float64), requires_grad=True) for table in (documents, ngrams)]
    loss = objective.loss(*tables, torch.tensor(positives), torch.tensor(negatives), settings.alpha, settings.cosine)
    document_gradient, ngram_gradient = torch.autograd.grad(loss, tables)
    return loss.item(), -document_gradient.numpy(), -ngram_gradient.numpy()


def paper_negatives(positives, counts):
    return 5 * positives.sum(axis=1, keepdims=True) * counts**0.75 / (counts**0.75).sum()


def stepped(tables, trainer, groups, document_rate, ngram_rate, epoch=0):
    """Run the kernel on copies of the tables. Return the loss, the positives, and how far each table moved."""
    documents = tables.documents.copy()
    ngrams = tables.ngrams.copy()
    settings = trainer.settings
    step = kernel.Step(settings.cosine, settings.scale, document_rate, ngram_rate, age=0.0, epoch=epoch, seed=1)
    loss, positives = kernel.train_groups(documents, ngrams.view(np.uint16), trainer.pieces, groups, step)
    return loss, positives, documents - tables.documents, ngrams.astype(np.float32) - tables.ngrams


def relative_error(found, expected):
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


@BOTH
def test_one_step_is_the_gradient_of_its_pairs(similarity):
    _, trainer, tables, positives = setting(kernel.GROUP, similarity)
    repeats = positives.sum(axis=0)
    pieces = trainer.pieces
    negatives = (repeats - positives) * pieces.shares[:, None] * pieces.ngram_facts[:, kernel.NEGATIVE_WEIGHT]
    loss, documents, ngrams = descent(tables.documents, tables.ngrams, positives, negatives, trainer.settings)
    one_group = np.arange(kernel.GROUP)[None]
    found_loss, found_positives, documents_moved, ngrams_moved = stepped(tables, trainer, one_group, 1e-5, 0.05)
    assert found_loss == pytest.approx(loss, rel=1e-3)
    assert found_positives == positives.sum()
    assert relative_error(documents_moved, 1e-5 * documents) < 0.005
    damping = np.sqrt(1 + (repeats - 1) * repeats)[:, None]  # for a row that comes up many times in one step
    assert relative_error(ngrams_moved, 0.05 * ngrams / damping) < 0.01


@BOTH
def test_the_expected_step_is_the_gradient_of_the_papers_objective(similarity):
    """With sub-sampling, documents in several pieces, and negatives in proportion to count^0.75."""
    keep = np.random.default_rng(1).uniform(0.3, 1, SIZE)
    _, trainer, tables, counts = setting(120, similarity, keep, longest=600)
    positives = counts * keep
    negatives = paper_negatives(positives, counts.sum(axis=0))
    loss, expected, _ = descent(tables.documents, tables.ngrams, positives, negatives, trainer.settings)
    draws = [stepped(tables, trainer, trainer.groups_of(epoch, 0), 1e-6, 0.0, epoch) for epoch in range(300)]
    mean_loss, mean_positives, moved, _ = (np.mean(values, axis=0) for values in zip(*draws, strict=True))
    assert mean_positives == pytest.approx(positives.sum(), rel=0.02)
    assert mean_loss == pytest.approx(loss, rel=0.02)
    assert relative_error(moved, 1e-6 * expected) < 0.05


def test_an_occurrence_is_kept_in_its_share_of_the_epochs():
    """Taking turns, unlike fresh draws, misses that share by less than one epoch."""
    epochs = 40
    ngrams = np.arange(RESERVED, SIZE)
    keep = np.random.default_rng(1).uniform(0.05, 1, SIZE).astype(np.float32)
    trainer = Trainer(Ragged.from_rows(np.array_split(ngrams, kernel.GROUP)), keep, VectorSettings(DIMENSIONS))
    turns = np.zeros(SIZE)
    for epoch in range(epochs):
        step = kernel.Step(cosine=True, alpha=6.0, document_rate=0.0, ngram_rate=0.0, age=0.0, epoch=epoch, seed=1)
        ids, _ = kernel.list_positives(trainer.pieces, trainer.groups_of(epoch, 0), step)
        turns += np.bincount(ids.ravel(), minlength=SIZE)
    assert abs(turns - epochs * keep)[ngrams].max() < 1


def test_keep_probabilities_are_equation_4():
    scores = np.array([0, 1, 2, 3, 5000])
    np.testing.assert_allclose(VectorSettings().keep_probabilities(scores, 5), [*np.exp([0, 0.5, 1]) / 3, 1, 1], 1e-6)


def minimum_of(loss, start):
    """Return the vectors at which autograd's descent from ``start`` ends."""
    vectors = torch.tensor(start.astype(np.float64), requires_grad=True)
    optimizer = torch.optim.LBFGS([vectors], max_iter=200, line_search_fn="strong_wolfe")

    def closure():
        optimizer.zero_grad()
        value = loss(vectors)
        value.backward()
        return value

    optimizer.step(closure)
    return vectors.detach()


def loss_with_normal_negatives(vectors, ngrams, positives, negatives, settings):
    """Return the objective as inference takes it: each document's scores against its negatives are normal."""
    if settings.cosine:
        vectors, ngrams = normalize(vectors), normalize(ngrams)
    scores = settings.scale * vectors @ ngrams.T
    chances = negatives / negatives.sum(1, keepdim=True)
    mean = (chances * scores).sum(1, keepdim=True)
    deviation = (chances * (scores - mean) ** 2).sum(1, keepdim=True).sqrt()
    nodes, weights = map(torch.tensor, np.polynomial.hermite_e.hermegauss(40))
    of_one_negative = softplus(mean + deviation * nodes) @ weights / weights.sum()
    return (positives * softplus(-scores)).sum() + negatives.sum(1) @ of_one_negative


@BOTH
def test_an_inferred_vector_is_the_minimum_of_the_objective(similarity):
    keep = np.random.default_rng(1).uniform(0.3, 1, SIZE)
    items, trainer, tables, counts = setting(200, similarity, keep)
    for epoch in range(trainer.epochs):
        trainer.step(tables, epoch, 0)
    inferred = torch.tensor(Embedder(tables.ngrams, trainer.counts, trainer.keep, trainer.settings)(items)).double()

    trained = tables.documents[:, :DIMENSIONS]
    pairs = {
        "ngrams": torch.tensor(tables.ngrams[:, :DIMENSIONS].astype(np.float64)),
        "positives": torch.tensor(counts * keep**2),
        "negatives": torch.tensor(paper_negatives(counts * keep**2, trainer.counts)),
    }
    best = minimum_of(partial(loss_with_normal_negatives, **pairs, settings=trainer.settings), trained)
    assert relative_error(inferred, normalize(best) if trainer.settings.cosine else best) < 0.03

    # What the normal scores cost against the paper's own objective. The dot product's are unbounded, and less normal.
    loss = partial(objective.loss, **pairs, cosine=trainer.settings.cosine)
    assert loss(inferred) < {"cosine": 1.005, "dot": 1.07}[similarity] * loss(minimum_of(loss, trained))


def test_rows_beyond_cell_two_to_the_31_are_reached():
    """The table is 4 GB of untouched zeros, which take no memory."""
    settings = VectorSettings(4096)
    size = 2**19 + 8
    items = Ragged.from_rows([[size - 1 - i] * 3 + [RESERVED] for i in range(kernel.GROUP)])
    trainer = Trainer(items, np.ones(size, np.float32), settings, epochs=1, threads=1)
    tables = Tables.zeros(len(items), size, settings.dimensions)
    generator = np.random.default_rng(0)
    tables.documents[:] = generator.normal(size=tables.documents.shape) / 64
    tables.ngrams[-8:] = tables.ngrams[RESERVED] = generator.normal(size=4096) / 64
    before = tables.ngrams[-8:].copy()
    trainer.step(tables, 0, 0)
    assert tables.ngrams.size > 2**31
    assert (tables.ngrams[-8:] != before).any(axis=1).tolist() == [False] * 2 + [True] * 6
