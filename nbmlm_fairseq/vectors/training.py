"""The one set-up, schedule and step of training, for the fairseq task, the part ``dv`` and ``DocumentVectorizer``."""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from joblib import cpu_count

from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.jit import announce_compiling, in_threads
from nbmlm_fairseq.progress import duration, progress
from nbmlm_fairseq.tokens.ngrams import RESERVED, NgramVocabulary
from nbmlm_fairseq.tokens.ragged import Ragged, cut_into
from nbmlm_fairseq.vectors import kernel
from nbmlm_fairseq.vectors.model import VectorModel
from nbmlm_fairseq.vectors.settings import VectorSettings, noise_distribution
from nbmlm_fairseq.vectors.tables import Tables, announce_memory
from nbmlm_fairseq.weights.scores import SUBSAMPLING, importance

log = logging.getLogger(__name__)

ScoreSource = Callable[[], np.ndarray]  # gives each n-gram's Naive Bayes importance; called only under sub-sampling

NGRAMS_A_PIECE = 256  # at most; a document moves once for each of its pieces
NGRAMS_A_STEP = 2_000_000  # at most; a step is one fairseq update, and the rates change between steps
SMALL_RUN = 20_000_000  # positives in a whole run: a few seconds on one thread, which repeats exactly
RATES = {"cosine": (0.4, 0.6), "dot": (1.0, 0.5)}  # for documents and for n-grams, chosen on IMDB's dev split

_FEWEST_EPOCHS = 10
_MOST_EPOCHS = 50
_NGRAMS_A_RUN = 3.1e9  # 50 epochs of IMDB's 62 million n-grams
_STARTING_AGE = 0.5  # in epochs; it damps a frequent row from the first step on
_COUNTED_AT_ONCE = 1 << 23
_TIMED_STEPS = 3  # the time of a whole run is estimated from these
_SECONDS_TO_COMPILE = 9


def default_epochs(occurrences: int) -> int:
    """Return the epochs for a corpus with that many occurrences of n-grams.

    Up to IMDB's size, dev scores level off by 50 epochs. A larger corpus gets fewer, for as much work in all.
    """
    return int(np.clip(round(_NGRAMS_A_RUN / occurrences), _FEWEST_EPOCHS, _MOST_EPOCHS))


def default_threads(positives: float) -> int:
    """Return the threads for a run with that many positives in all."""
    return 1 if positives < SMALL_RUN else cpu_count()


class Trainer:
    """Trains tables in place. A step depends only on the tables and on its place in the run, so resuming is exact.

    Args:
        items: The n-gram ids of each document.
        keep: For each n-gram, the probability that an occurrence is trained on.
        settings: The objective and the seed.
        epochs: The passes over the documents. None or 0 chooses them by the size of the corpus.
        threads: 0 uses every core, except on a small run.
    """

    def __init__(
        self, items: Ragged, keep: np.ndarray, settings: VectorSettings, epochs: int | None = None, threads: int = 0
    ) -> None:
        self.settings = settings
        self.documents = len(items)
        self.keep = keep
        self.counts = np.zeros(len(keep), np.int64)  # by n-gram: its occurrences
        for _, chunk in items.chunks(_COUNTED_AT_ONCE):
            self.counts += np.bincount(chunk.ids, minlength=len(keep))
        if not self.counts.any():
            raise NbmlmError("The texts hold no n-grams to train on. Add texts, or lower the minimum count.")
        self.pieces = _cut_into_pieces(items, self.counts, keep, settings.negatives)
        self.positives = float(self.counts @ keep)  # expected in an epoch
        self.epochs = epochs or default_epochs(len(items.ids))
        self.threads = threads or default_threads(self.epochs * self.positives)
        self.steps_per_epoch = math.ceil(len(items.ids) / NGRAMS_A_STEP)
        self._dealt_epoch: int | None = None
        self._dealt_groups: list[np.ndarray] = []

    @property
    def total_steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def describe(self) -> str:
        """Return the size of the run and what it runs on, for the log."""
        an_epoch = f"{self.positives:,.0f} positive pairs in {self.steps_per_epoch} updates"
        return f"{self.epochs} epochs, each of {an_epoch}; {self._describe_workers()}"

    def step(self, tables: Tables, epoch: int, number: int) -> tuple[float, int]:
        """Take step ``number`` of an epoch, both counted from 0. Return the summed loss and the number of positives."""
        epochs_done = epoch + (number + 0.5) / self.steps_per_epoch  # at the middle of this step
        decay = max(0.0, 1 - epochs_done / self.epochs)
        document_rate, ngram_rate = RATES[self.settings.similarity]
        step = kernel.Step(
            cosine=self.settings.cosine,
            alpha=self.settings.scale,
            document_rate=document_rate * decay,
            ngram_rate=ngram_rate * decay,
            age=_STARTING_AGE + epochs_done,
            epoch=epoch,
            seed=self.settings.seed,
        )
        loss, positives = self._train(tables, self.groups_of(epoch, number), step)
        if not np.isfinite(loss):
            raise NbmlmError(f"Training diverged in epoch {epoch + 1}. Use the cosine, or fewer negatives.")
        return loss, positives

    def groups_of(self, epoch: int, number: int) -> np.ndarray:
        """Return the groups of pieces that a step trains on. The pieces are shuffled once an epoch."""
        if epoch != self._dealt_epoch:
            order = np.random.default_rng([self.settings.seed, epoch]).permutation(len(self.pieces.owners))
            self._dealt_groups = np.array_split(self._deal(order), self.steps_per_epoch)
            self._dealt_epoch = epoch
        return self._dealt_groups[number]

    def _describe_workers(self) -> str:
        return f"threads: {self.threads}"

    def _deal(self, order: np.ndarray) -> np.ndarray:
        """Return the pieces in ``order`` as an array ``[group, member]``. The first ones fill up the last group."""
        groups = math.ceil(len(order) / kernel.GROUP)
        return np.resize(order, (groups, kernel.GROUP))

    def _train(self, tables: Tables, groups: np.ndarray, step: kernel.Step) -> tuple[float, int]:
        ngrams = tables.ngrams.view(np.uint16)

        def train(rows: slice) -> tuple[float, int]:
            return kernel.train_groups(tables.documents, ngrams, self.pieces, groups[rows], step)

        results = in_threads(train, len(groups), self.threads)
        return sum(loss for loss, _ in results), sum(positives for _, positives in results)


def announce_compiling_the_kernel() -> float:
    """Return the seconds that the next training will spend on compiling, and tell the user of any."""

    def toy_run() -> None:
        settings, size = VectorSettings(dimensions=2), RESERVED + 1
        trainer = Trainer(Ragged.from_rows([[RESERVED]]), np.ones(size, np.float32), settings, epochs=1, threads=1)
        tables = Tables.zeros(1, size, settings.dimensions).randomize(settings)
        step = kernel.Step(cosine=True, alpha=1.0, document_rate=0.0, ngram_rate=0.0, age=0.0, epoch=0, seed=0)
        trainer._train(tables, trainer.groups_of(epoch=0, number=0), step)

    return announce_compiling("The kernel that trains vectors", toy_run, _SECONDS_TO_COMPILE)


class LabelledWords(NamedTuple):
    """The texts from which sub-sampling learns, as word ids, and their class indices."""

    words: Ragged
    labels: np.ndarray


def prepare_trainer(
    items: Ragged,
    size: int,
    settings: VectorSettings,
    scores: ScoreSource | None,
    *,
    epochs: int | None = None,
    threads: int = 0,
    backend: type[Trainer] = Trainer,
    quiet: bool = False,
) -> Trainer:
    """Return a trainer for ``items``, whose ids are those of ``size`` n-grams.

    Unless it is ``quiet``, it first says how much memory the tables will take, and refuses what cannot fit.
    """
    if not quiet:
        announce_memory(items, size, settings.dimensions)
    return backend(items, keep_probabilities(size, settings, scores), settings, epochs, threads)


def prepare_from_words(
    words: Ragged,
    vocabulary: NgramVocabulary,
    settings: VectorSettings,
    labelled: LabelledWords | None,
    *,
    epochs: int | None = None,
    threads: int = 0,
    quiet: bool = False,
) -> Trainer:
    """Return a trainer for texts in memory, given as the word ids from which ``vocabulary`` was built."""
    size = len(vocabulary)
    scores = None
    if labelled is not None:
        scores = partial(naive_bayes_scores, vocabulary.transform(labelled.words), labelled.labels, size)
    items = vocabulary.transform(words)
    return prepare_trainer(items, size, settings, scores, epochs=epochs, threads=threads, quiet=quiet)


def naive_bayes_scores(items: Ragged, labels: np.ndarray, size: int) -> np.ndarray:
    """Return the importance of each of ``size`` n-grams, under the Naive Bayes settings of DV-ngrams-cosine."""
    return importance(items, labels, size, SUBSAMPLING).scores


def keep_probabilities(size: int, settings: VectorSettings, scores: ScoreSource | None) -> np.ndarray:
    """Return each n-gram's probability of being trained on. It is 1 without sub-sampling, and without labels."""
    if scores is None or settings.subsampling == "none":
        return settings.keep_probabilities(None, size)
    return settings.keep_probabilities(scores(), size)


def train_model(
    vocabulary: NgramVocabulary, trainer: Trainer, threads: int = 0, seconds: float | None = None, quiet: bool = False
) -> VectorModel:
    """Take the steps that fairseq's loop would, without fairseq, and return the model.

    With ``seconds``, the trainer's epochs are cut to fit that time. Unless it is ``quiet``, it says how long
    training will take.
    """
    started = time.monotonic()
    settings = trainer.settings
    tables = Tables.zeros(trainer.documents, len(trainer.keep), settings.dimensions).randomize(settings)
    with progress("Training vectors", "steps", trainer.total_steps) as bar:
        steps_done = 0
        while steps_done < trainer.total_steps:
            epoch, number = divmod(steps_done, trainer.steps_per_epoch)
            trainer.step(tables, epoch, number)
            bar.update()
            steps_done += 1
            if steps_done == 1:  # the first step compiles the kernel, so it is not timed
                warmed_up = time.monotonic()
            if steps_done == 1 + _TIMED_STEPS:
                epoch_seconds = (time.monotonic() - warmed_up) / _TIMED_STEPS * trainer.steps_per_epoch
                if seconds is not None:
                    seconds_left = seconds - (warmed_up - started)
                    _cut_epochs(trainer, steps_done, affordable=seconds_left // epoch_seconds)
                    bar.total = trainer.total_steps
                if not quiet:
                    estimate = duration(epoch_seconds * trainer.epochs)
                    log.info("Vectors: %s. That takes about %s", trainer.describe(), estimate)
    return VectorModel(vocabulary, tables.ngrams, trainer.keep, settings, threads)


def _cut_epochs(trainer: Trainer, steps_done: int, affordable: float) -> None:
    """Shorten the run to the ``affordable`` epochs, but let it finish the epoch that its next step belongs to."""
    fewest = steps_done // trainer.steps_per_epoch + 1
    trainer.epochs = int(min(max(affordable, fewest), trainer.epochs))


def _cut_into_pieces(items: Ragged, counts: np.ndarray, keep: np.ndarray, negatives: int) -> kernel.Pieces:
    """Cut each document into even pieces, and work out the weights that make the gradient unbiased."""
    sizes = items.sizes
    pieces_of_document = np.ceil(sizes / NGRAMS_A_PIECE).astype(np.int64)
    owners, place_in_document = cut_into(pieces_of_document)
    starts = items.offsets[owners] + place_in_document * sizes[owners] // pieces_of_document[owners]
    offsets = np.append(starts, items.offsets[-1])
    ids = np.ascontiguousarray(items.ids, np.int32).view()
    ids.flags.writeable = False  # as a mapped file is, so that numba compiles one kernel

    chunks = Ragged(ids, offsets).chunks()
    piece_visits = np.concatenate([np.add.reduceat(keep[chunk.ids], chunk.offsets[:-1]) for _, chunk in chunks])
    return kernel.Pieces(
        ids=ids,
        offsets=offsets,
        owners=owners,
        shares=(piece_visits / piece_visits.mean()).astype(np.float32),
        document_visits=np.bincount(owners, weights=piece_visits, minlength=len(items)).astype(np.float32),
        keep=keep,
        ngram_facts=_ngram_facts(counts, keep, negatives),
    )


def _ngram_facts(counts: np.ndarray, keep: np.ndarray, negatives: int) -> np.ndarray:
    """Return a row for each n-gram: its weight as a negative, and its expected positives in an epoch.

    The weight is how often the paper draws the n-gram as a negative, divided by how often the kernel meets it as one.
    """
    visits = counts * keep.astype(np.float64)
    in_the_paper = negatives * noise_distribution(counts)
    in_the_kernel = (kernel.GROUP - 1) * visits / visits.sum()
    facts = np.empty((len(counts), 2), np.float32)
    weights = np.divide(in_the_paper, in_the_kernel, out=np.zeros(len(counts)), where=in_the_kernel > 0)
    facts[:, kernel.NEGATIVE_WEIGHT] = weights
    facts[:, kernel.VISITS] = visits
    return facts
