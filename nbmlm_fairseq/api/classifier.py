"""``nbmlm fit`` and ``nbmlm predict`` as a scikit-learn classifier."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, compress
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from nbmlm_fairseq.api.class_names import as_class_names, names_as_given
from nbmlm_fairseq.api.corrections import as_corrections, files_among
from nbmlm_fairseq.api.inputs import (
    LabelSets,
    RandomState,
    as_groups,
    as_label_sets,
    as_labels,
    as_seed,
    as_texts,
    as_weights,
    holds_label_sets,
    text_columns_of,
    warn_of_minus_one,
)
from nbmlm_fairseq.api.pickling import SavedFormEstimator
from nbmlm_fairseq.classifier.explaining import explain
from nbmlm_fairseq.classifier.opening import open_classifier
from nbmlm_fairseq.classifier.saved import Answers, Classifier
from nbmlm_fairseq.corpus.cleaning import Cleaning
from nbmlm_fairseq.corpus.documents import Document
from nbmlm_fairseq.corpus.label_sets import distinct_labels
from nbmlm_fairseq.corpus.labels import clean_label, label_key
from nbmlm_fairseq.corpus.splits import Split, SplitInput
from nbmlm_fairseq.errors import NbmlmError, advising_python, check_whole_number
from nbmlm_fairseq.parts import load_part
from nbmlm_fairseq.parts.settings import FitSettings

_NEVER_MARKED = -1  # in the order of the columns, for one of ``y`` that held only zeros


class TextClassifier(ClassifierMixin, SavedFormEstimator):
    """Classifies texts. It tunes itself on held-out documents, then fits on all labels.

    Args:
        method: "auto", which picks the parts. Or "bon", "dv", "sentence", "cloze", "nb-mlm", or several joined by "+".
        encoder: The model of "nb-mlm" and "cloze": a hub name, a folder or a checkpoint. None is RoBERTa-base.
        metric: What to tune for: "accuracy", "macro-f1", or "auto", which is accuracy but gives up no rare class.
        class_weights: "none", "balanced", or "auto", which is balanced when the metric is macro-F1.
        minutes: A budget of time. Training is cut to it, and "auto" spends it on larger models or on fine-tuning.
        threads: The threads to train with. 0 uses every core, except on a small corpus. With 1, a fit repeats exactly,
            unless it is cut to a budget.
        random_state: The seed. None, or a ``numpy.random.RandomState``, draws a new one for each fit.
        epochs: The epochs of "dv". 0 chooses them by the size of the corpus.
        subsampling: Whether "dv" sub-samples n-grams by Naive Bayes: "nb" or "none".
        sentence_encoder: The model of "auto" and "sentence": a hub name or a folder. None chooses by the language.
        multi_label: Whether a text may have several labels. Sets, a matrix, and lists that are not all of one label
            say so by themselves.
        teacher: A method that is fitted first, and labels the unlabelled texts for this one to learn from.
        teacher_for: What its labels serve: "weights" for Naive Bayes, "training", or by default both.
        classes: The names of the classes: a list, a dictionary from names to descriptions, or a file. With them,
            labels are guessed for the unlabelled texts, so a class needs no example, and ``y`` may be left out.
        abstain: Whether to give no label to a text that belongs to no class. See ``in_scope``.
        cache: A folder that keeps what the sentence encoder has read, so that a later fit reads only new texts.
        template: What "cloze" reads, such as "{text} This is {blank}.". None chooses a built-in one by the labels.

    Attributes:
        classes_: The labels, in the order of the columns of ``predict_proba``.
        dev_scores_: The accuracy, macro_f1 and recall by class on held-out documents. There is an entry for always
            answering with the majority class, one for each part, and one for the whole. It is empty after a fit from
            names in which no true labels could be held out.
        guesses_: After a fit from names, each class's share of the unlabelled texts, and its typical words.

    Example:
        >>> classifier = TextClassifier().fit(texts, labels)
        >>> classifier.predict(["A fine film."])
        >>> TextClassifier(classes=["negative", "positive"]).fit(texts).guesses_
    """

    _fitted_attributes = ("_classifier", "_order", "classes_", "dev_scores_", "guesses_")
    sentence_encoder: str | None = None  # for a pickle from before there were these arguments
    multi_label = False
    teacher: str | None = None
    teacher_for: str | None = None
    classes: Any = None
    abstain = False
    cache: str | Path | None = None
    template: str | None = None

    def __init__(
        self,
        method: str = FitSettings.method,
        *,
        encoder: str | None = None,
        metric: str = FitSettings.metric,
        class_weights: str = FitSettings.class_weights,
        minutes: float | None = None,
        threads: int = 0,
        random_state: RandomState = FitSettings.seed,
        epochs: int = 0,
        subsampling: str = FitSettings.subsampling,
        sentence_encoder: str | None = None,
        multi_label: bool = False,
        teacher: str | None = None,
        teacher_for: str | None = None,
        classes: Any = None,
        abstain: bool = False,
        cache: str | Path | None = None,
        template: str | None = None,
    ) -> None:
        self.method = method
        self.encoder = encoder
        self.metric = metric
        self.class_weights = class_weights
        self.minutes = minutes
        self.threads = threads
        self.random_state = random_state
        self.epochs = epochs
        self.subsampling = subsampling
        self.sentence_encoder = sentence_encoder
        self.multi_label = multi_label
        self.teacher = teacher
        self.teacher_for = teacher_for
        self.classes = classes
        self.abstain = abstain
        self.cache = cache
        self.template = template

    @advising_python()
    def fit(
        self,
        X: Any,
        y: Any = None,
        unlabeled: Any = (),
        valid: tuple[Any, Any] | None = None,
        groups: Any = None,
        sample_weight: Any = None,
        corrections: Any = None,
        report: str | Path | None = None,
        out_of_scope: Any = None,
    ) -> TextClassifier:
        """Fit the classifier, and return it.

        Args:
            X: The texts, as a list, an array or a column. Or a table of text columns, which are joined and remembered.
            y: A label for each text, which is a string or a number. Where a text may have several, a list of labels
                for each, or a matrix of zeros and ones with a column for each label. With ``classes`` it may be None,
                and the texts of ``X`` are then unlabelled.
            unlabeled: More texts, from which every part but "bon" learns without labels. A teacher labels them.
            valid: A dev split of your own, as ``(texts, labels)``. Without one, documents of ``X`` are held out.
            groups: A value for each text, such as its customer. Texts with the same value are held out together.
            sample_weight: How much each text counts in the loss, beside the others. With 0, it is left out.
            corrections: Labels that win over ``y``, or label texts of ``unlabeled``: a report's CSV file, a DataFrame
                of one, a dictionary such as ``{"train:3": "refund", "unlabeled:0": "other"}``, or a list of those.
            report: A folder for a page on what the model gets wrong, and for the tables to correct. An earlier report
                there is replaced, though a table that you have changed is kept.
            out_of_scope: Texts that belong to no class. They imply ``abstain``.
        """
        # These bring in numba and all else that trains, which a model that is only loaded does without.
        from nbmlm_fairseq.fit.correct import corrected
        from nbmlm_fairseq.fit.run import fit_classifier
        from nbmlm_fairseq.parts.examples import load_examples
        from nbmlm_fairseq.parts.stages import check_installed, temporary_stages
        from nbmlm_fairseq.reports.folder import check_report_folder, save_report

        started = time.monotonic()
        settings = self._settings()
        check_installed(settings)
        if report:
            check_report_folder(Path(report), files_among(corrections), [], overwrite=True)
        y = list(y) if isinstance(y, Iterator) else y
        columns = text_columns_of(X, y)
        texts = as_texts(X, "X", columns)
        unlabeled_texts = as_texts(() if unlabeled is None else unlabeled, "unlabeled", columns)
        if y is None and settings.classes:
            texts, y, unlabeled_texts = [], [], [*texts, *unlabeled_texts]
        multi_label = bool(self.multi_label) or holds_label_sets(y)
        if multi_label:
            settings = settings.for_several_labels()
        labels = _checked_labels(y, len(texts), multi_label)
        if not multi_label:
            warn_of_minus_one([label for (label,) in labels.rows])
        if not (texts or (settings.classes and unlabeled_texts)):
            raise NbmlmError("X holds no texts.")
        train: Iterable[tuple[Document, str | None]]
        train = zip(_documents("y", texts, labels, multi_label), as_groups(groups, len(texts)), strict=True)
        weights = None
        if sample_weight is not None:
            _check_can_be_weighted(settings)
            weights = as_weights(sample_weight, len(texts))
            train = compress(train, weights)
            weights = weights[weights > 0]
        inputs = [SplitInput(Split.TRAIN, "y", (document._replace(group=group) for document, group in train))]
        if valid is not None:
            if not (isinstance(valid, tuple | list) and len(valid) == 2):
                raise NbmlmError("valid must be a pair: (texts, labels).")
            dev_texts = as_texts(valid[0], "valid", columns)
            dev_labels = _checked_labels(valid[1], len(dev_texts), multi_label, "valid")
            inputs.append(SplitInput(Split.VALID, "valid", _documents("valid", dev_texts, dev_labels, multi_label)))
        inputs.append(SplitInput(Split.UNLABELED, "unlabeled", _documents("unlabeled", unlabeled_texts)))

        new_labels = as_corrections(corrections)
        corrected_inputs = corrected(inputs, new_labels, Cleaning(), multi_label, settings.classes)
        settings = settings.after_corrections(new_labels)
        examples, _ = load_examples(
            corrected_inputs, Cleaning(), multi_label=multi_label, train_weights=weights, class_names=settings.classes
        )
        if out_of_scope is not None:
            examples = examples.with_strangers(as_texts(out_of_scope, "out_of_scope", columns), "out_of_scope")
            settings = replace(settings, abstain=True)
        with temporary_stages() as folder:
            fitted = fit_classifier(examples, settings, folder, started)
        classifier = fitted.classifier
        given_labels = chain(*labels.rows, names_as_given(self.classes))
        classifier.about["labels"] = _labels_as_given(examples.classes, given_labels)
        classifier.about["text_columns"] = columns
        if labels.columns:
            known = set(map(_key, labels.columns))
            added = [label for label in classifier.about["labels"] if _key(label) not in known]  # by corrections
            classifier.about["label_columns"] = [*labels.columns, *added]
        self._adopt(classifier)
        if report:
            save_report(fitted, Path(report), overwrite=True)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probabilities for the texts ``X``: a row for each text, and a column for each of ``classes_``."""
        check_is_fitted(self)
        return self._in_own_order(self._probabilities(X))

    def predict(self, X: Any) -> Any:
        """Return the most likely label for each of the texts ``X``, of the same type as the labels in training.

        Of several labels, return those that reach their thresholds: as a matrix if ``y`` was one, and else as lists.
        A model that abstains gives None, or of several labels none, to a text that is out of its scope.
        """
        check_is_fitted(self)
        if not self._gives_several_labels():
            answers = self._answers(X)
            labels = self.classes_[self._in_own_order(answers.probabilities).argmax(axis=1)]
            return np.where(answers.is_in_scope, labels.astype(object), None) if self._abstains() else labels
        marks = self._marks(X)
        if "label_columns" in self._classifier.about:
            return marks.astype(int)
        return [self.classes_[row].tolist() for row in marks]

    def _abstains(self) -> bool:
        return self.__sklearn_is_fitted__() and self._classifier.scope is not None

    def in_scope(self, X: Any) -> np.ndarray:
        """Return a score from 0 to 1 for each of the texts ``X``, higher for those more like the model's own.

        Below 0.5, ``predict`` gives no label. About 95% of the texts that do belong to a class reach that.
        """
        check_is_fitted(self)
        if not self._abstains():
            raise NbmlmError("This model does not abstain, so it has no in_scope. Fit it with abstain=True.")
        return np.asarray(self._answers(X).in_scope)

    def _gives_several_labels(self) -> bool:
        return self.__sklearn_is_fitted__() and not self._classifier.kind.exclusive

    @available_if(_gives_several_labels)
    def decision_function(self, X: Any) -> np.ndarray:
        """Of several labels, return by how much each probability exceeds its threshold, laid out as ``predict_proba``.

        scikit-learn's ranking scorers prefer this to ``predict_proba``, in which they take two labels for two classes.
        """
        return self._in_own_order(self._probabilities(X) - self._classifier.thresholds)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy. As in ``fit``, "Pos" is "pos". Of several labels, a text is right only if all are."""
        check_is_fitted(self)
        if self._gives_several_labels():
            predicted = [self.classes_[row].tolist() for row in self._marks(X)]
            gold = as_label_sets(y, len(predicted), unnamed_columns=self.classes_.tolist())
        else:
            predicted = [[] if label is None else [label] for label in self.predict(X).tolist()]
            gold = _checked_labels(y, len(predicted), multi_label=False)
        is_right = [_are_the_same(*pair) for pair in zip(predicted, gold.rows, strict=True)]
        return float(
            np.average(is_right, weights=None if sample_weight is None else as_weights(sample_weight, len(is_right)))
        )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def _answers(self, X: Any) -> Answers:
        return self._classifier.answers(as_texts(X, "X", self._classifier.text_columns))

    def _probabilities(self, X: Any) -> np.ndarray:
        return self._answers(X).probabilities

    def _marks(self, X: Any) -> np.ndarray:
        answers = self._answers(X)
        return self._in_own_order(self._classifier.kind.chosen(answers.probabilities) & answers.is_in_scope[:, None])

    def _in_own_order(self, columns: np.ndarray) -> np.ndarray:
        """Put the classifier's columns in the order of ``classes_``. A label that ``y`` never marked gets zeros."""
        with_zeros_last = np.pad(columns, [(0, 0), (0, 1)])
        return with_zeros_last[:, self._order]

    def explain(self, X: Any, k: int = 5) -> list[list[tuple[str, float]]]:
        """For each of the texts ``X``, return the ``k`` words that moved its prediction most, with their effects.

        An effect is what the word adds to the log odds of the predicted class, so a negative one speaks against it.
        """
        check_is_fitted(self)
        check_whole_number("k", k, 1)
        texts = as_texts(X, "X", self._classifier.text_columns)
        _, explanations = explain(self._classifier, texts, k)
        return [[(word, effect) for word, effect in effects] for effects in explanations]

    @advising_python()
    def save(self, path: str | Path, overwrite: bool = False) -> None:
        """Write the folder ``path``, which ``load`` and ``nbmlm predict`` read. Replacing one needs ``overwrite``."""
        check_is_fitted(self)
        self._classifier.save(Path(path), overwrite)

    @classmethod
    def load(cls, path: str | Path) -> TextClassifier:
        """Return the fitted classifier in a folder from ``save`` or ``nbmlm fit``, or in a fine-tuned checkpoint."""
        classifier = open_classifier(Path(path), load_part)
        arguments = dict(classifier.about.get("settings", {"method": "+".join(classifier.parts)}))
        arguments["random_state"] = arguments.pop("seed", FitSettings.seed)
        estimator = cls(**arguments, multi_label=not classifier.kind.exclusive)
        estimator._adopt(classifier)
        return estimator

    def _settings(self) -> FitSettings:
        return FitSettings(
            method=self.method,
            encoder=str(self.encoder) if self.encoder else None,
            metric=self.metric,
            class_weights=self.class_weights,
            minutes=self.minutes,
            threads=self.threads,
            seed=as_seed(self.random_state),
            epochs=self.epochs,
            subsampling=self.subsampling,
            sentence_encoder=str(self.sentence_encoder) if self.sentence_encoder else None,
            teacher=self.teacher,
            teacher_for=self.teacher_for,
            classes=as_class_names(self.classes),
            abstain=bool(self.abstain),
            cache=str(self.cache) if self.cache else None,
            template=self.template,
        )

    def _adopt(self, classifier: Classifier) -> None:
        """Set the fitted attributes. The classes take scikit-learn's order, on which its scorers rely."""
        self._classifier = classifier
        labels = classifier.about.get("labels", classifier.classes)
        mixes_strings_and_numbers = len({isinstance(label, str) for label in labels}) > 1
        if columns := classifier.about.get("label_columns"):
            index_of = {_key(label): index for index, label in enumerate(labels)}
            self._order = np.array([index_of.get(_key(column), _NEVER_MARKED) for column in columns])
            self.classes_ = np.array(columns)
        elif mixes_strings_and_numbers:
            self._order = np.arange(len(labels))
            self.classes_ = np.array(labels, object)
        else:
            self._order = np.argsort(labels)  # here the string "10" comes before "2"
            self.classes_ = np.array(labels)[self._order]
        self.guesses_ = classifier.about.get("names", {}).get("guesses", {})
        self.dev_scores_ = {}
        for name, scores in classifier.about.get("dev", {}).items():
            recall = dict(enumerate(scores["recall"]))
            self.dev_scores_[name] = {**scores, "recall": [recall.get(index) for index in self._order]}

    def _write_saved_form(self, folder: Path) -> None:
        self.save(folder)

    def _read_saved_form(self, folder: Path) -> None:
        self._adopt(Classifier.load(folder, load_part))


def _check_can_be_weighted(settings: FitSettings) -> None:
    if settings.teacher or "nb-mlm" in settings.parts:
        raise NbmlmError(
            'Neither a teacher nor the method "nb-mlm" takes sample_weight. Leave it out, and repeat the texts that '
            "matter more."
        )


def _checked_labels(labels: Any, texts: int, multi_label: bool, name: str = "y") -> LabelSets:
    if multi_label:
        return as_label_sets(labels, texts, name)
    return LabelSets([[label] for label in as_labels(labels, texts, name)])


def _documents(
    name: str, texts: list[str], labels: LabelSets | None = None, multi_label: bool = False
) -> Iterator[Document]:
    """Make documents of texts, as the reader does of a file. Their ids are their row numbers."""
    for row, text in enumerate(texts):
        document = Document(str(row), text, None, f"{name}, row {row}")
        if labels is not None:
            spelled = [_spelled(label) for label in labels.rows[row]]
            if multi_label:
                document = document._replace(labels=distinct_labels(spelled, document.place))
            else:
                document = document._replace(label=spelled[0])
        yield document


def _are_the_same(labels: list[Any], others: list[Any]) -> bool:
    """Compare two texts' labels by their values, by which True is 1, and by their spellings, by which "1" is."""
    return labels == others or set(map(_key, labels)) == set(map(_key, others))


def _key(label: Any) -> str:
    return label_key(_spelled(label))


def _spelled(label: Any) -> str:
    return clean_label(str(label))


def _labels_as_given(classes: list[str], labels: Iterable[Any]) -> list[Any]:
    """Return the user's own value for each class, such as the number 1 for "1". Of several, the commonest wins.

    A class that only corrections name is a whole number if all other labels are, and otherwise a string.
    """
    by_spelling: dict[str, Any] = {}
    for (spelling, label), _ in Counter((_spelled(label), label) for label in labels).most_common():
        by_spelling.setdefault(spelling, label)
    by_key = {label_key(spelling): label for spelling, label in by_spelling.items()}
    if by_spelling and all(type(label) is int for label in by_spelling.values()):
        by_key |= {label_key(name): int(name) for name in classes if name.removeprefix("-").isdecimal()}
    return [by_spelling.get(name, by_key.get(label_key(name), name)) for name in classes]
