"""``nbmlm fit`` and ``nbmlm predict`` as a scikit-learn classifier."""

from __future__ import annotations

import shutil
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from nbmlm_fairseq.api.inputs import as_labels, as_texts
from nbmlm_fairseq.classifiers.examples import Examples, Texts
from nbmlm_fairseq.classifiers.saved import Classifier
from nbmlm_fairseq.corpus.labels import Classes, clean_label
from nbmlm_fairseq.corpus.splits import warn_of_overlap
from nbmlm_fairseq.errors import NbmlmError, check_whole_number
from nbmlm_fairseq.workflows.fit import FitSettings, fit
from nbmlm_fairseq.workflows.predict import open_classifier


class TextClassifier(ClassifierMixin, BaseEstimator):
    """Classifies texts. It tunes itself on held-out documents, then fits on all labels.

    Args:
        method: "bon", "dv", "nb-mlm", or several joined by "+".
        encoder: For "nb-mlm": a hub name, a folder or a fairseq checkpoint. None is RoBERTa-base.
        metric: What to tune for: "accuracy" or "macro-f1".
        class_weights: "none", "balanced", or "auto", which is balanced for macro-F1.
        minutes: A budget, to which the schedules are cut.
        threads: For training. 0 uses every core, except on a small corpus. 1 repeats exactly.
        random_state: The seed.
        epochs: For "dv". 0 follows the size of the corpus.
        subsampling: For "dv": "nb" or "none".

    Attributes:
        classes_: The labels, in the order of ``predict_proba``'s columns.
        dev_scores_: For the majority class, each part and the whole: accuracy, macro_f1 and recall by class.
    """

    def __init__(
        self,
        method: str = FitSettings.method,
        *,
        encoder: str | None = None,
        metric: str = FitSettings.metric,
        class_weights: str = FitSettings.class_weights,
        minutes: float | None = None,
        threads: int = 0,
        random_state: int = FitSettings.seed,
        epochs: int = 0,
        subsampling: str = FitSettings.subsampling,
    ) -> None:
        self.method, self.encoder, self.metric, self.class_weights = method, encoder, metric, class_weights
        self.minutes, self.threads, self.random_state = minutes, threads, random_state
        self.epochs, self.subsampling = epochs, subsampling

    def fit(self, X: Any, y: Any, unlabeled: Any = (), valid: tuple[Any, Any] | None = None) -> TextClassifier:
        """``unlabeled`` are more texts to adapt on. ``valid`` is a dev split of your own, as (texts, labels)."""
        started, encoder = time.monotonic(), str(self.encoder) if self.encoder else None
        check_whole_number("random_state", self.random_state, 0)
        shared = {name: getattr(self, name) for name in FitSettings.__dataclass_fields__ if name != "seed"}
        settings = FitSettings(**{**shared, "encoder": encoder}, seed=self.random_state)
        if valid is not None and not (isinstance(valid, tuple | list) and len(valid) == 2):
            raise NbmlmError("valid must be a pair: (texts, labels).")
        texts, dev_texts = as_texts(X, "X"), as_texts(valid[0], "valid") if valid is not None else []
        values, dev_values = as_labels(y, len(texts)), as_labels(valid[1], len(dev_texts)) if valid is not None else []
        if not texts:
            raise NbmlmError("X holds no texts.")
        warn_of_overlap(dev_texts, "valid", texts, "X")
        classes, spelled = Classes(), [clean_label(str(value)) for value in values]
        indices = list(map(classes.add, spelled))
        names, final_index = classes.finish("y")
        indices += [classes.find(clean_label(str(value)), f"valid, row {i}") for i, value in enumerate(dev_values)]
        labelled = Texts(list(map(str, range(len(indices)))), texts + dev_texts)
        extra = as_texts(() if unlabeled is None else unlabeled, "unlabeled")
        stages = Path(tempfile.mkdtemp(prefix="nbmlm-"))
        try:
            classifier = fit(
                Examples(labelled, final_index[indices], names, len(dev_texts), extra), settings, stages, started
            )
        except BaseException as error:
            if str(stages) not in str(error):  # a message that names a log needs it kept
                shutil.rmtree(stages)
            raise
        shutil.rmtree(stages)
        originals = dict(pair for pair, _ in reversed(Counter(zip(spelled, values, strict=True)).most_common()))
        classifier.about["labels"] = [originals[name] for name in names]
        return self._adopt(classifier)

    def predict_proba(self, X: Any) -> np.ndarray:
        check_is_fitted(self)
        return self._classifier.probabilities(as_texts(X, "X"))[0][:, self._order]

    def predict(self, X: Any) -> np.ndarray:
        best = self.predict_proba(X).argmax(axis=1)
        return self.classes_[best]

    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """Writes the folder that ``load`` and ``nbmlm predict`` read."""
        check_is_fitted(self)
        self._classifier.save(Path(path), overwrite)

    @classmethod
    def load(cls, path: str | Path) -> TextClassifier:
        """Reads a folder from ``save`` or ``nbmlm fit``, or a fine-tuned checkpoint."""
        classifier = open_classifier(Path(path))
        settings = dict(classifier.about.get("settings", {"method": "nb-mlm"}))
        return cls(random_state=settings.pop("seed", FitSettings.seed), **settings)._adopt(classifier)

    def _adopt(self, classifier: Classifier) -> TextClassifier:
        self._classifier = classifier
        labels = classifier.about.get("labels", classifier.classes)
        mixed = len({isinstance(label, str) for label in labels}) > 1
        # scikit-learn's scorers assume its own order, in which "10" comes before "2".
        self._order = np.arange(len(labels)) if mixed else np.argsort(labels)
        self.classes_ = np.array(labels, object if mixed else None)[self._order]
        self.dev_scores_ = {
            name: {**scores, "recall": [scores["recall"][index] for index in self._order]}
            for name, scores in classifier.about.get("dev", {}).items()
        }
        return self
