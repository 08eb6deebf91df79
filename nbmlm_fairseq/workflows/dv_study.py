"""The second paper's Table 1 and its curve against the number of labels. Recipes in train_scripts/paper run them."""

from __future__ import annotations

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from nbmlm_fairseq.classifiers.bag import ORDER, presence
from nbmlm_fairseq.classifiers.blocks import Block
from nbmlm_fairseq.classifiers.concatenated import Concatenated, Splits
from nbmlm_fairseq.classifiers.examples import Examples, Fold
from nbmlm_fairseq.classifiers.vectors import VectorPart
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.evaluation.metrics import mean_and_deviation
from nbmlm_fairseq.files import new_file, work_folder
from nbmlm_fairseq.progress import progress
from nbmlm_fairseq.tokens.ngrams import NgramVocabulary
from nbmlm_fairseq.vectors.settings import VectorSettings
from nbmlm_fairseq.workflows.finetune import Finetuning, encoder_identity
from nbmlm_fairseq.workflows.fit import FitSettings
from nbmlm_fairseq.workflows.fit_files import fingerprint, read_examples
from nbmlm_fairseq.workflows.launch import require_fairseq
from nbmlm_fairseq.workflows.plots import label_curves, save_figure
from nbmlm_fairseq.workflows.staging import SourceReader, Sources


class _Blocks(NamedTuple):
    subsampling: str | None = None  # of the vectors, if it has any
    bag: bool = False
    encoder: bool = False


_METHODS = {
    "BON": _Blocks(bag=True),
    "DV": _Blocks("none"),
    "DV + BON": _Blocks("none", bag=True),
    "DV with sub-sampling": _Blocks("nb"),
    "encoder": _Blocks(encoder=True),  # alone, it keeps its own head
    "DV + encoder": _Blocks("none", encoder=True),
    "DV with sub-sampling + encoder": _Blocks("nb", encoder=True),
}
_REFITTED = ("BON", "DV", "DV + BON")  # as in the paper, these get dev's labels too


class Study:
    """Every method is tuned on the whole dev split, whose labels are extra to those that it is said to have."""

    def __init__(
        self, examples: Examples, test: tuple[list[str], np.ndarray], seed: int, out: Path, encoder: str, epochs: int
    ) -> None:
        self.examples, self._seed, self._out, self._epochs = examples, seed, out, epochs
        self._encoder, self._identity = None if encoder == "none" else encoder, encoder_identity(encoder)
        self._texts, self._fold = [*examples.labelled.texts, *test[0]], examples.folds(seed, needs_dev=True)[0]
        self.ids = [*examples.labelled.ids, *(f"test:{row}" for row in range(len(test[0])))]
        self._last: tuple[np.ndarray, Block, Block] | None = None
        rows = np.arange(len(examples.labels), len(self.ids))
        self.splits = Splits(self.ids, np.r_[examples.labels, test[1]], self._fold.fit, self._fold.held, rows)
        self._file = out / "accuracies.json"
        self._known: dict[str, float] = json.loads(self._file.read_text()) if self._file.exists() else {}

    @classmethod
    @contextmanager
    def open(cls, sources: Sources, out: Path, encoder: str, epochs: int, overwrite: bool) -> Iterator[Study]:
        if not sources.test:
            raise NbmlmError("The studies report test accuracy. Give --test.")
        if encoder != "none":
            require_fairseq()
        settings, out = FitSettings(seed=sources.seed, epochs=epochs), out.resolve()
        examples, texts, labels = read_examples(SourceReader(sources), settings)
        identity = fingerprint(examples, settings, [texts, labels.tolist()])
        with work_folder(out, identity, overwrite):
            yield cls(examples, (texts, labels), sources.seed, out, encoder, epochs)

    def table(self) -> list[tuple[str, int, float]]:
        """Each row's name, labels and test accuracy."""
        rows = []
        for name in (name for name, blocks in _METHODS.items() if self._encoder or not blocks.encoder):
            refit = name in _REFITTED
            labels = len(self.examples.labels if refit else self.splits.train)
            rows.append((name, labels, self._once("table", name, self.splits.train, refit)))
        return rows

    def curves(
        self, sizes: Sequence[int], subsets: int, encoder_subsets: int
    ) -> dict[int, dict[str, tuple[float, float]]]:
        """By size and method, the mean and deviation of the test accuracy. It draws labels.png too."""
        most, counts = len(self.splits.train), dict.fromkeys(("BON", "DV", "DV + BON"), subsets)
        counts |= {"encoder": min(encoder_subsets, subsets)} if self._encoder else {}
        curves: dict[int, dict[str, tuple[float, float]]] = {}
        sizes = sorted({int(np.clip(size, len(self.examples.classes), most)) for size in sizes})
        with progress("Fitting on subsets", "points", len(sizes) * len(counts)) as bar:
            for size in sizes:
                for name, count in counts.items():
                    found = [
                        self._once(f"{size} {number}", name, self._subset(size, number))
                        for number in range(1 if size == most else count)
                    ]
                    curves.setdefault(size, {})[name] = mean_and_deviation(found)
                    bar.update()
        save_figure(label_curves(curves), self._out / "labels.png", overwrite=True)
        return curves

    def _subset(self, size: int, number: int) -> np.ndarray:
        """At random, but with at least one document of each class."""
        rows = np.random.default_rng([self._seed, size, number]).permutation(self.splits.train)
        firsts = np.unique(self.splits.labels[rows], return_index=True)[1]
        return np.sort(np.r_[rows[firsts], np.delete(rows, firsts)][:size])

    def _once(self, place: str, name: str, rows: np.ndarray, refit: bool = False) -> float:
        key = f"{place} {name}" + f" {self._identity}" * _METHODS[name].encoder
        if key not in self._known:
            self._known[key] = self._accuracy(_METHODS[name], rows, refit)
            with new_file(self._file) as temporary:
                temporary.write_text(json.dumps(self._known, indent=1))
        return self._known[key]

    def _accuracy(self, blocks: _Blocks, rows: np.ndarray, refit: bool) -> float:
        if blocks == _Blocks(encoder=True):
            logits = self._finetuned(rows)[0].values[self.splits.test]
            return float(np.mean(logits.argmax(axis=1) == self.splits.labels[self.splits.test]))
        dense = [self.vectors(blocks.subsampling)] if blocks.subsampling else []
        dense += [self._finetuned(rows)[1]] if blocks.encoder else []
        return Concatenated(self.splits, dense, self.bag if blocks.bag else None, self._seed).accuracy(rows, refit)

    @cached_property
    def bag(self) -> Block:
        """Every n-gram of the labelled texts. A fit sees only those of its own documents."""
        vocabulary = NgramVocabulary.build(self.examples.words, self.examples.indexer.words, ORDER, 1)
        return Block("bon", self.ids, presence(vocabulary.encode(self._texts), len(vocabulary)))

    def vectors(self, subsampling: str) -> Block:
        """Trained once. Without sub-sampling they have seen no label."""
        if not (path := self._out / f"vectors-{subsampling}.npy").exists():
            settings, weights = VectorSettings(subsampling=subsampling, seed=self._seed), np.ones(len(self.ids))
            part = VectorPart(self.examples, [self._fold], weights, settings, 0, epochs=self._epochs)
            with new_file(path) as temporary:
                np.save(temporary, part.main.embed(self._texts))
        return Block("dv", self.ids, np.load(path, "r"))

    def _finetuned(self, rows: np.ndarray) -> tuple[Block, Block]:
        """The logits and the features. The last encoder is kept, as the table uses it three times."""
        from nbmlm_fairseq.encoders.classifier import EncoderClassifier

        if self._last is None or self._last[0] is not rows:
            examples = Examples(self.examples.labelled, self.examples.labels, self.examples.classes)
            stages, fold = self._out / "encoder", Fold(rows, self.splits.dev)
            with work_folder(stages, json.dumps([self._identity, rows.tolist()]), overwrite=True):
                finetuning = Finetuning(
                    examples, fold, str(self._encoder), "accuracy", False, self._seed, stages, False
                )
                output = EncoderClassifier(finetuning.run(None, 0, False))(self._texts)
            shutil.rmtree(stages)
            self._last = rows, Block("logits", self.ids, output.logits), Block("encoder", self.ids, output.features)
        return self._last[1:]
