"""The second paper's Table 1, and its curve of accuracy against the number of labels."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nbmlm_fairseq.classifier.opening import open_transformer
from nbmlm_fairseq.classifier.rows import DocumentRows
from nbmlm_fairseq.corpus.sources import SourceReader, Sources
from nbmlm_fairseq.encoders.folder import encoder_identity
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.evaluation.metrics import mean_and_deviation
from nbmlm_fairseq.experiments.concatenated import Concatenated, StudySplits
from nbmlm_fairseq.files import delete_work_folder, new_file, work_folder
from nbmlm_fairseq.fit.run import fingerprint
from nbmlm_fairseq.linear.bags import presence
from nbmlm_fairseq.parts.bag import ORDER
from nbmlm_fairseq.parts.base import FitContext
from nbmlm_fairseq.parts.examples import Examples, Fold, TestSplit, load_examples
from nbmlm_fairseq.parts.settings import FitSettings
from nbmlm_fairseq.parts.stages import Stages
from nbmlm_fairseq.parts.transformer import train_classifier
from nbmlm_fairseq.parts.vectors import VectorPart
from nbmlm_fairseq.pipeline.running import require_fairseq
from nbmlm_fairseq.progress import progress
from nbmlm_fairseq.reports.plots import label_curves, save_figure
from nbmlm_fairseq.tokens.ngrams import NgramVocabulary
from nbmlm_fairseq.vectors.settings import VectorSettings


class _Method(NamedTuple):
    """Which features a row of the table concatenates."""

    subsampling: str | None = None  # of the document vectors, or None for a method without them
    bag: bool = False
    encoder: bool = False
    refit: bool = False  # as in the paper's table, it learns from dev's labels too once it is tuned


class _Finetuned(NamedTuple):
    rows: np.ndarray  # that the encoder learned from
    logits: np.ndarray
    features: DocumentRows


_METHODS = {
    "BON": _Method(bag=True, refit=True),
    "DV": _Method("none", refit=True),
    "DV + BON": _Method("none", bag=True, refit=True),
    "DV with sub-sampling": _Method("nb"),
    "encoder": _Method(encoder=True),  # alone, it keeps its own head
    "DV + encoder": _Method("none", encoder=True),
    "DV with sub-sampling + encoder": _Method("nb", encoder=True),
}
_CURVES = ("BON", "DV", "DV + BON")
_FULL_EPOCHS = 50  # dev scores level off by then; `fit` stops sooner, to save time


class Study:
    """Runs the studies in a folder, which keeps each finished figure.

    Every method is tuned on the whole dev split. Its labels come on top of the number that a method is said to have.
    """

    def __init__(
        self, examples: Examples, test: TestSplit, settings: FitSettings, out: Path, encoder: str | None
    ) -> None:
        self.examples = examples
        self._settings = settings
        self._out = out
        self._encoder = encoder
        self._texts = [*examples.labelled.texts, *test.texts]
        self._fold = examples.folds(settings.seed, needs_dev_split=True)[0]
        self.ids = [*examples.labelled.ids, *(f"test:{row}" for row in range(len(test.texts)))]
        labels = np.concatenate([examples.labels, test.labels])
        test_rows = np.arange(len(examples.labels), len(self.ids))
        self.splits = StudySplits(self.ids, labels, self._fold.fit, self._fold.held, test_rows)
        self._last_finetuned: _Finetuned | None = None
        self._file = out / "accuracies.json"
        self._accuracies: dict[str, float] = json.loads(self._file.read_text()) if self._file.exists() else {}

    @classmethod
    @contextmanager
    def open(cls, sources: Sources, out: Path, encoder: str | None, epochs: int, overwrite: bool) -> Iterator[Study]:
        """Read the sources, and hold the folder ``out``. Without an ``encoder``, its methods are left out."""
        if not sources.test:
            raise NbmlmError("The studies report test accuracy. Give --test.")
        if encoder:
            require_fairseq()
        out = out.resolve()
        settings = FitSettings(seed=sources.seed, epochs=epochs)
        examples, test = load_examples(SourceReader(sources).inputs(), sources.cleaning, sources.adapted)
        with work_folder(out, fingerprint(examples, settings, [test.texts, test.labels.tolist()]), overwrite):
            yield cls(examples, test, settings, out, encoder)

    def table(self) -> list[tuple[str, int, float]]:
        """Return each method's name, its number of labels, and its test accuracy."""
        rows = []
        for name, method in _METHODS.items():
            if method.encoder and not self._encoder:
                continue
            labels = len(self.examples.labels) if method.refit else len(self.splits.train)
            rows.append((name, labels, self._kept_accuracy("table", name, self.splits.train, method.refit)))
        return rows

    def curves(
        self, sizes: Sequence[int], subsets: int, encoder_subsets: int
    ) -> dict[int, dict[str, tuple[float, float]]]:
        """Draw labels.png. Return the mean and the deviation of the test accuracy, by size and then by method."""
        all_labels = len(self.splits.train)
        subsets_by_method = dict.fromkeys(_CURVES, subsets)
        if self._encoder:
            subsets_by_method["encoder"] = min(encoder_subsets, subsets)
        sizes = sorted({int(np.clip(size, len(self.examples.classes), all_labels)) for size in sizes})
        curves: dict[int, dict[str, tuple[float, float]]] = {size: {} for size in sizes}
        with progress("Fitting on subsets", "points", len(sizes) * len(subsets_by_method)) as bar:
            for size in sizes:
                for name, count in subsets_by_method.items():
                    numbers = range(1 if size == all_labels else count)
                    accuracies = [
                        self._kept_accuracy(f"{size} {number}", name, self._subset(size, number)) for number in numbers
                    ]
                    curves[size][name] = mean_and_deviation(accuracies)
                    bar.update()
        save_figure(label_curves(curves), self._out / "labels.png", overwrite=True)
        return curves

    @cached_property
    def bag(self) -> DocumentRows:
        """The presence of every n-gram of the labelled texts, in all documents."""
        vocabulary = NgramVocabulary.build(self.examples.words, self.examples.indexer.words, ORDER, 1)
        return DocumentRows("bon", self.ids, presence(vocabulary.encode(self._texts), len(vocabulary)))

    def vectors(self, subsampling: str) -> DocumentRows:
        """Return the vectors of all documents, which are trained once. Without sub-sampling they have seen no label."""
        path = self._out / f"vectors-{subsampling}.npy"
        if not path.exists():
            stages = Stages(self._out, self.examples, self._settings)
            settings = replace(self._settings, epochs=self._settings.epochs or _FULL_EPOCHS)
            context = FitContext(self.examples, [self._fold], np.ones(len(self.examples.labels)), settings, stages)
            part = VectorPart(context, VectorSettings(subsampling=subsampling, seed=self._settings.seed))
            with new_file(path) as temporary:
                np.save(temporary, part.main.embed(self._texts))
        return DocumentRows("dv", self.ids, np.load(path, "r"))

    def _subset(self, size: int, number: int) -> np.ndarray:
        """Draw rows of the train split at random, from each class in turn for as long as it has any."""
        rows = np.random.default_rng([self._settings.seed, size, number]).permutation(self.splits.train)
        labels = self.splits.labels[rows]
        place_in_class = np.empty(len(rows), np.int64)
        for label in np.unique(labels):
            place_in_class[labels == label] = np.arange(np.count_nonzero(labels == label))
        return np.sort(rows[np.argsort(place_in_class, kind="stable")[:size]])

    def _kept_accuracy(self, place: str, name: str, rows: np.ndarray, refit: bool = False) -> float:
        """Return a method's test accuracy from the folder, after working it out if it is not there."""
        key = f"{place} {name}"
        if _METHODS[name].encoder:
            key += f" {self._encoder_identity}"
        if key not in self._accuracies:
            self._accuracies[key] = self._accuracy(_METHODS[name], rows, refit)
            with new_file(self._file) as temporary:
                temporary.write_text(json.dumps(self._accuracies, indent=1))
        return self._accuracies[key]

    def _accuracy(self, method: _Method, rows: np.ndarray, refit: bool) -> float:
        if method == _METHODS["encoder"]:
            predicted = self._finetuned(rows).logits[self.splits.test].argmax(axis=1)
            return float(np.mean(predicted == self.splits.labels[self.splits.test]))
        dense = []
        if method.subsampling:
            dense.append(self.vectors(method.subsampling))
        if method.encoder:
            dense.append(self._finetuned(rows).features)
        bag = self.bag if method.bag else None
        return Concatenated(self.splits, dense, bag, self._settings.seed).accuracy(rows, refit)

    @cached_property
    def _encoder_identity(self) -> str:
        return encoder_identity(str(self._encoder))

    def _finetuned(self, rows: np.ndarray) -> _Finetuned:
        """Fine-tune the encoder on ``rows``, without adapting it. The last result is kept, as three methods use it."""
        if self._last_finetuned is None or self._last_finetuned.rows is not rows:
            examples = Examples(self.examples.labelled, self.examples.labels, self.examples.classes)
            stages = Stages(self._out / "encoder", examples, FitSettings("nb-mlm", seed=self._settings.seed))
            with work_folder(stages.folder, json.dumps([self._encoder_identity, rows.tolist()]), overwrite=True):
                fold = Fold(rows, self.splits.dev)
                folder = train_classifier(stages, fold, str(self._encoder), as_baseline=True)
                output = open_transformer(folder)(self._texts)
            delete_work_folder(stages.folder)
            self._last_finetuned = _Finetuned(rows, output.logits, DocumentRows("encoder", self.ids, output.features))
        return self._last_finetuned
