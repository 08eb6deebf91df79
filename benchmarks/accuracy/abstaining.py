"""How well --abstain tells strangers, with half of a set's classes unknown and 16 labels for each of the others.

Each seed draws its own classes and labels from the train side. All scores are of the test side, whose texts no fit has
seen. Near strangers are the texts of the unknown classes, and far ones are 200 test texts of each other set.

banking77   the default method, with the top probability of the same model as a peer
bon         the same with --method bon, which has no encoder
minilm      the same with --sentence-encoder sentence-transformers/all-MiniLM-L6-v2
examples    --out-of-scope with 4 texts from each of half the unknown classes; the other half stays unseen
few-classes TREC and AG News, which leave three and two known classes
"""

from dataclasses import replace
from functools import cache

import numpy as np
from common import CACHE, chosen_names, hardware, markdown, note
from sklearn.metrics import roc_auc_score
from suite_sets import SETS, few_labels

from nbmlm_fairseq import TextClassifier
from nbmlm_fairseq.parts.frozen.reading import Reading
from nbmlm_fairseq.parts.settings import FitSettings

SEEDS = range(5)
LABELS_A_CLASS = 16
EXAMPLES_A_CLASS = 4
FAR_TEXTS_A_SET = 200
THRESHOLD = 0.5
_READINGS = {}  # by a vector from the encoder, as each fit chooses how many bits its weights have


@cache
def data_set(name):
    return SETS[name]()


def far_texts(name):
    generator = np.random.default_rng(0)
    others = (data_set(other).test[:, 0] for other in SETS if other != name)
    return [text for texts in others for text in generator.permutation(texts)[:FAR_TEXTS_A_SET]]


def auroc(own, strange):
    return 100 * roc_auc_score([1] * len(own) + [0] * len(strange), np.concatenate([own, strange]))


def reading_once(classifier):
    """Return the classifier with an encoder that remembers the test texts from the runs before."""
    part = classifier.parts.get("sentence")
    if part is None:
        return classifier
    reading = _READINGS.setdefault(part.embed(["a probe"]).tobytes(), Reading(part.encoder, "", FitSettings(threads=1)))
    return replace(classifier, parts={**classifier.parts, "sentence": replace(part, encoder=reading)})


def one_run(name, method, seed, gives_examples, encoder):
    train, test, *_ = data_set(name)
    classes = np.random.default_rng(seed).permutation(np.unique(train[:, 1]))
    known, unknown = np.split(classes, [len(classes) // 2])
    shown = unknown[: len(unknown) // 2] if gives_examples else []

    def drawn(some_classes, count):
        rows = train[np.isin(train[:, 1], some_classes)]
        return rows[few_labels(rows[:, 1], count, seed)]

    labelled = drawn(known, LABELS_A_CLASS)
    strangers = drawn(shown, EXAMPLES_A_CLASS)[:, 0] if gives_examples else None
    model = TextClassifier(
        method, abstain=True, sentence_encoder=encoder, threads=1, random_state=seed, cache=CACHE / "features"
    )
    model.fit(labelled[:, 0], labelled[:, 1], out_of_scope=strangers)

    answers = reading_once(model._classifier).answers([*test[:, 0], *far_texts(name)])
    gold = np.append(test[:, 1], [""] * (len(answers.in_scope) - len(test)))
    groups = {"near": np.isin(gold, np.setdiff1d(unknown, shown)), "far": gold == ""}
    if gives_examples:
        groups["like the examples"] = np.isin(gold, shown)
    is_own = np.isin(gold, known)
    scores, top = answers.in_scope, answers.probabilities.max(axis=1)
    figures = {"own texts kept": 100 * np.mean(scores[is_own] >= THRESHOLD)}
    for group, rows in groups.items():
        figures[f"AUROC, {group}"] = auroc(scores[is_own], scores[rows])
        figures[f"AUROC, {group}, by the top probability"] = auroc(top[is_own], top[rows])
        figures[f"turned away, {group}"] = 100 * np.mean(scores[rows] < THRESHOLD)
    note(name, method, seed, {key: round(float(value), 2) for key, value in figures.items()})
    return figures


def show(name, method="auto", gives_examples=False, encoder=None):
    runs = [one_run(name, method, seed, gives_examples, encoder) for seed in SEEDS]
    rows = [
        (figure, f"{np.mean([run[figure] for run in runs]):.2f}", ", ".join(f"{run[figure]:.1f}" for run in runs))
        for figure in runs[0]
    ]
    print(markdown((f"{name}, {encoder or method}", "mean", "by seed"), rows), end="\n\n", flush=True)


def few_classes():
    show("trec")
    show("ag-news")


BENCHMARKS = {
    "banking77": lambda: show("banking77"),
    "bon": lambda: show("banking77", "bon"),
    "minilm": lambda: show("banking77", encoder="sentence-transformers/all-MiniLM-L6-v2"),
    "examples": lambda: show("banking77", gives_examples=True),
    "few-classes": few_classes,
}

if __name__ == "__main__":
    print(hardware())
    for chosen in chosen_names(BENCHMARKS, __doc__) or BENCHMARKS:
        BENCHMARKS[chosen]()
