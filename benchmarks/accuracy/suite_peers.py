"""What people would use in place of ``nbmlm fit``. Each peer takes train rows and test texts, and returns labels."""

import os
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
from common import CACHE
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from nbmlm_fairseq.tokens.words import split_words

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
E5 = "intfloat/e5-small-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
PROMPTS = {E5: "query: "}
_FASTTEXT_THREADS = 12  # with fewer than 11, it leaves part of its table uninitialised, and may stop on NaN
SETFIT_MOST_STEPS = 100  # its default takes every pair of texts, which for 77 classes is days on a CPU


def _searched(model, grid, inputs, labels, metric):
    scoring = {"accuracy": "accuracy", "macro-f1": "f1_macro"}[metric]
    folds = StratifiedKFold(3, shuffle=True, random_state=0)
    return GridSearchCV(model, grid, scoring=scoring, cv=folds).fit(inputs, labels)


def _class_weight(metric):
    return "balanced" if metric == "macro-f1" else None


def tfidf(train, test_texts, metric):
    regression = LogisticRegression(max_iter=300, class_weight=_class_weight(metric))
    grid = {"tfidfvectorizer__ngram_range": [(1, 1), (1, 2)], "logisticregression__C": [1, 10, 100]}
    pipeline = make_pipeline(TfidfVectorizer(sublinear_tf=True), regression)
    return _searched(pipeline, grid, *train.T, metric).predict(test_texts)


def fasttext(train, test_texts, metric):
    """Its n-grams and epochs are chosen on a fifth of the train rows."""
    import fasttext as library

    def predicted(rows, texts, ngrams, epochs):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "train.txt")
            lines = (f"__label__{label} {' '.join(split_words(text))}\n" for text, label in rows)
            path.write_text("".join(lines), "utf-8")
            settings = {"wordNgrams": ngrams, "epoch": epochs, "lr": 0.5, "bucket": 200_000, "verbose": 0}
            model = library.train_supervised(str(path), thread=_FASTTEXT_THREADS, **settings)
        answers, _ = model.predict([" ".join(split_words(text)) for text in texts])
        return np.array([answer[0].removeprefix("__label__") for answer in answers], object)

    shuffled = np.random.default_rng(0).permutation(train)
    fit, dev = train_test_split(shuffled, test_size=0.2, random_state=0)
    settings = [(ngrams, epochs) for ngrams in (1, 2) for epochs in (10, 50)]
    best = max(settings, key=lambda setting: (predicted(fit, dev[:, 0], *setting) == dev[:, 1]).mean())
    return predicted(shuffled, test_texts, *best)


@cache
def _sentence_transformer(name):
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(name, device="cpu")


def _in_our_precision():
    """The suite compares accuracies alone, so the peers' encoders may save time as ours does, by products in bf16."""
    from nbmlm_fairseq.encoders.devices import fast_precision

    return fast_precision()


def encoded(name, data_name, texts):
    """Return the library's vectors of a set's texts. They are kept in the cache, as every draw needs them."""
    path = CACHE / f"suite-{data_name}-{Path(name).name}.npy"
    if not path.exists():
        with _in_our_precision():
            vectors = _sentence_transformer(name).encode(list(texts), prompt=PROMPTS.get(name))
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        np.save(path.with_suffix(".part.npy"), vectors)
        os.replace(path.with_suffix(".part.npy"), path)
    return np.load(path)


def frozen(train_vectors, labels, test_vectors, metric):
    """Logistic regression over centred vectors, with its C tuned."""
    regression = LogisticRegression(max_iter=300, class_weight=_class_weight(metric))
    pipeline = make_pipeline(StandardScaler(with_std=False), regression)
    grid = {"logisticregression__C": [1, 10, 100, 1000]}
    return _searched(pipeline, grid, train_vectors, labels, metric).predict(test_vectors)


def setfit(name, train, test_texts):
    """SetFit's defaults, but for a limit on its steps."""
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    prompt = PROMPTS.get(name, "")
    classes, labels = np.unique(train[:, 1], return_inverse=True)
    rows = Dataset.from_dict({"text": [prompt + text for text in train[:, 0]], "label": labels.tolist()})
    model = SetFitModel.from_pretrained(name, device="cpu")
    pairs = len(labels) ** 2 * (1 - 1 / len(classes))  # it takes all unlike pairs, and as many like ones
    with tempfile.TemporaryDirectory() as folder:
        steps = SETFIT_MOST_STEPS if pairs / 16 > SETFIT_MOST_STEPS else -1
        arguments = TrainingArguments(folder, max_steps=steps, save_strategy="no", report_to="none")
        Trainer(model, arguments, train_dataset=rows).train()
    with _in_our_precision():
        return classes[np.asarray(model.predict([prompt + text for text in test_texts]))]
