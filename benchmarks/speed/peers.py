"""One contender's IMDB accuracy from the raw files, at each of a few settings. vector_speed.py runs this.

Each setting is timed on its own, with the reading added. The peers are favoured: a peer's best *test* score counts, so
it spends no time on tuning, and its time is that of its quickest setting within 0.1 of that score.
The last line of output is JSON: the setting that counts, and under "all" every setting.
"""

import json
import os
import resource
import time
from argparse import ArgumentParser
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from common import CACHE, peak_gigabytes

from nbmlm_fairseq.tokens.words import split_words

THREADS = os.cpu_count()
NEAR_THE_BEST = 0.1  # points of accuracy


class Reviews(NamedTuple):
    texts: list[str]
    labels: list[str]


def read(root, folders, split_into_words):
    """Return the reviews of some folders, in a seeded order. The peers get them with spaces between our words."""
    paths = []
    for folder in folders:
        paths += sorted((root / folder).glob("*.txt"))
    paths = [paths[i] for i in np.random.default_rng(0).permutation(len(paths))]
    texts = [path.read_text("utf-8") for path in paths]
    if split_into_words:
        texts = [" ".join(split_words(text)) for text in texts]
    return Reviews(texts, [path.parent.name for path in paths])


def write_lines(name, lines):
    """Write a file into the cache, and return its path."""
    (CACHE / name).write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return str(CACHE / name)


# Each function below returns a contender's trials: by a setting's name, a function that gives its test accuracy.
# A library is imported inside the trial, so that its import is timed.


def gensim_trials(root, train, test):
    unlabelled = read(root, ["train/unsup"], split_into_words=True)
    corpus = write_lines("peer.txt", train.texts + test.texts + unlabelled.texts)

    def trial(epochs):
        from gensim.models.doc2vec import Doc2Vec
        from sklearn.linear_model import LogisticRegression

        model = Doc2Vec(
            corpus_file=corpus, dm=0, vector_size=100, epochs=epochs, min_count=2, sample=1e-3, workers=THREADS
        )
        test_start = len(train.texts)
        train_vectors = model.dv.vectors[:test_start]
        test_vectors = model.dv.vectors[test_start : test_start + len(test.texts)]
        return LogisticRegression(max_iter=300).fit(train_vectors, train.labels).score(test_vectors, test.labels)

    return {f"PV-DBOW, 100 dimensions, {epochs} epochs": partial(trial, epochs) for epochs in (4, 10)}


def fasttext_trials(root, train, test):
    def write_labelled(name, reviews):
        pairs = zip(reviews.labels, reviews.texts, strict=True)
        return write_lines(name, (f"__label__{label} {text}" for label, text in pairs))

    train_file = write_labelled("peer-train.txt", train)
    test_file = write_labelled("peer-test.txt", test)

    def trial(ngrams, epochs):
        import fasttext

        model = fasttext.train_supervised(
            train_file, wordNgrams=ngrams, epoch=epochs, lr=0.5, dim=16, thread=THREADS, verbose=0
        )
        _, precision, _ = model.test(test_file)  # with one label a text, that is the accuracy
        return precision

    settings = [(2, 5), (2, 25), (3, 15)]
    return {f"{ngrams}-grams, {epochs} epochs": partial(trial, ngrams, epochs) for ngrams, epochs in settings}


def scikit_learn_trials(root, train, test):
    def trial():
        from sklearn.feature_extraction.text import TfidfVectorizer
        from sklearn.svm import LinearSVC

        tfidf = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, min_df=2, token_pattern=r"\S+")
        model = LinearSVC(C=0.5).fit(tfidf.fit_transform(train.texts), train.labels)
        return model.score(tfidf.transform(test.texts), test.labels)

    return {"TF-IDF of 2-grams, a linear SVM": trial}


def our_trials(root, train, test):
    """Ours has one setting, which was chosen on a fifth of the train split."""

    def trial():
        from sklearn.linear_model import LogisticRegression
        from sklearn.pipeline import make_pipeline

        from nbmlm_fairseq import DocumentVectorizer

        vectorizer = DocumentVectorizer(dimensions=64, ngrams=2, epochs=6, threads=THREADS)
        model = make_pipeline(vectorizer, LogisticRegression(C=10, max_iter=300))
        return model.fit(train.texts, train.labels).score(test.texts, test.labels)

    return {"64 dimensions, 2-grams, 6 epochs": trial}


CONTENDERS = {
    "gensim": gensim_trials,
    "fasttext": fasttext_trials,
    "scikit-learn": scikit_learn_trials,
    "ours": our_trials,
}


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("contender", choices=CONTENDERS)
    parser.add_argument("imdb", type=Path, help="the folder aclImdb")
    args = parser.parse_args()

    start = time.perf_counter()
    is_peer = args.contender != "ours"
    train = read(args.imdb, ["train/pos", "train/neg"], split_into_words=is_peer)
    test = read(args.imdb, ["test/pos", "test/neg"], split_into_words=is_peer)
    trials = CONTENDERS[args.contender](args.imdb, train, test)
    reading_seconds = time.perf_counter() - start

    results = []
    for settings, trial in trials.items():
        start = time.perf_counter()
        accuracy = 100 * trial()
        seconds = reading_seconds + time.perf_counter() - start
        gigabytes = peak_gigabytes(resource.getrusage(resource.RUSAGE_SELF))
        results.append({"settings": settings, "accuracy": accuracy, "seconds": seconds, "gigabytes": gigabytes})
    best = max(result["accuracy"] for result in results)
    near_the_best = [result for result in results if result["accuracy"] > best - NEAR_THE_BEST]
    quickest = min(near_the_best, key=lambda result: result["seconds"])
    print(json.dumps({**quickest, "all": results}))


if __name__ == "__main__":
    main()
