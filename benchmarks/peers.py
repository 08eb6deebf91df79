"""A peer's best IMDB accuracy, from the raw files. vector_speed.py runs this. Usage: peers.py PEER ACLIMDB

Each setting is timed on its own, with the reading added. The peer is favoured: its best *test* score counts, so it
spends no time on tuning, and the time is that of its quickest setting within 0.1 of that score.
"""

import json
import os
import resource
import sys
import time
from pathlib import Path

import numpy as np
from common import CACHE

from nbmlm_fairseq.tokens.words import split_words

peer, root, threads = sys.argv[1], Path(sys.argv[2]), os.cpu_count()


def read(*folders):
    paths = [path for folder in folders for path in sorted((root / folder).glob("*.txt"))]
    paths = [paths[i] for i in np.random.default_rng(0).permutation(len(paths))]
    texts = [path.read_text("utf-8") for path in paths]
    return texts if peer == "ours" else [" ".join(split_words(t)) for t in texts], [path.parent.name for path in paths]


def written(name, lines):
    (CACHE / name).write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return str(CACHE / name)


def gensim(dimensions, epochs):
    from gensim.models.doc2vec import Doc2Vec
    from sklearn.linear_model import LogisticRegression

    model = Doc2Vec(
        corpus_file=corpus, dm=0, vector_size=dimensions, epochs=epochs, min_count=2, sample=1e-3, workers=threads
    )
    vectors = model.dv.vectors
    head = LogisticRegression(max_iter=300).fit(vectors[: len(train)], labels)
    return head.score(vectors[len(train) : len(train) + len(test)], gold)


def fasttext(ngrams, epochs):
    import fasttext

    options = {"wordNgrams": ngrams, "epoch": epochs, "lr": 0.5, "dim": 16, "thread": threads, "verbose": 0}
    return fasttext.train_supervised(files[0], **options).test(files[1])[1]


def scikit_learn(ngrams, c):
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.svm import LinearSVC

    tfidf = TfidfVectorizer(ngram_range=(1, ngrams), sublinear_tf=True, min_df=2, token_pattern=r"\S+")
    return LinearSVC(C=c).fit(tfidf.fit_transform(train), labels).score(tfidf.transform(test), gold)


def ours(**settings):
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline

    from nbmlm_fairseq import DocumentVectorizer

    model = make_pipeline(DocumentVectorizer(threads=threads, **settings), LogisticRegression(C=10, max_iter=300))
    return model.fit(train, labels).score(test, gold)


start = time.perf_counter()
(train, labels), (test, gold) = read("train/pos", "train/neg"), read("test/pos", "test/neg")
if peer == "gensim":
    corpus = written("peer.txt", train + test + read("train/unsup")[0])
    trials = {f"PV-DBOW, {d} dimensions, {e} epochs": (gensim, d, e) for d, e in ((100, 4), (100, 10))}
elif peer == "fasttext":
    files = [
        written(f"peer-{name}.txt", (f"__label__{label} {text}" for text, label in zip(*split, strict=True)))
        for name, split in (("train", (train, labels)), ("test", (test, gold)))
    ]
    trials = {f"{n}-grams, {e} epochs": (fasttext, n, e) for n, e in ((2, 5), (2, 25), (3, 15))}
elif peer == "ours":  # one setting, chosen on a fifth of the train split
    trials = {"64 dimensions, 2-grams, 6 epochs": (lambda: ours(dimensions=64, ngrams=2, epochs=6),)}
else:
    trials = {"TF-IDF of 2-grams, a linear SVM": (scikit_learn, 2, 0.5)}
reading, results = time.perf_counter() - start, []
for settings, (trial, *arguments) in trials.items():
    start = time.perf_counter()
    accuracy = 100 * trial(*arguments)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    seconds = reading + time.perf_counter() - start
    results.append({"settings": settings, "accuracy": accuracy, "seconds": seconds, "gigabytes": memory})
best = max(result["accuracy"] for result in results)
chosen = min((result for result in results if result["accuracy"] > best - 0.1), key=lambda result: result["seconds"])
print(json.dumps({**chosen, "all": results}))
