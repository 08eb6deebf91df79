"""Classifiers from the names of their classes: with no labels, with a few, and after three rounds of labelling.

Each has 3,000 unlabelled texts of a train side, and is scored on up to 1,000 of the test side, whose texts it has not
seen. After an interruption, run it again to go on. To start anew, delete .cache/names.
"""

import csv
import json
from argparse import ArgumentParser
from dataclasses import replace
from functools import cache

import numpy as np
from common import CACHE, hardware, markdown, measure, megabytes_in, note, write_csv
from sklearn.metrics import accuracy_score, f1_score
from sklearn.preprocessing import normalize
from suite_sets import SETS, few_labels

from nbmlm_fairseq import TextClassifier
from nbmlm_fairseq.parts.frozen.head import GuessLearner, Standardizer
from nbmlm_fairseq.parts.frozen.reading import Reading
from nbmlm_fairseq.parts.sentence import ENGLISH_ENCODER
from nbmlm_fairseq.parts.settings import FitSettings

FOLDER = CACHE / "names"
UNLABELED = 3000
TEST = 1000
LABELS_A_CLASS = (1, 2, 4)
ROUNDS = 3
LABELS_A_ROUND = 50
ENTAILMENT_MODEL = "facebook/bart-large-mnli"
ENTAILMENT_PAIRS = 800  # of a text and a name, at most, for each set
ENTAILMENT_TEXTS = 50

# By the label in the files. A label that is not here is its own name.
NAMES = {
    "rt-polarity": {"neg": "negative", "pos": "positive"},
    "ag-news": {"1": "world politics", "2": "sports", "3": "business", "4": "science and technology"},
    "emotion": {"0": "anger", "1": "joy", "2": "optimism", "3": "sadness"},
    "trec": {
        "ABBR": "abbreviation",
        "DESC": "description",
        "ENTY": "entity",
        "HUM": "person",
        "LOC": "location",
        "NUM": "number",
    },
    "banking77": {},
}


class Task:
    """A set's names, its pile of texts with the labels that a person would give them, and its test texts."""

    def __init__(self, name, on_dev):
        data = SETS[name]()
        generator = np.random.default_rng(0)
        train = generator.permutation(data.train)
        pile, test = train[:UNLABELED], generator.permutation(data.test)[:TEST]
        if on_dev:
            pile, test = train[: min(UNLABELED, len(train) - TEST)], train[-TEST:]
        self.name = name
        self.key = f"{name}-dev" if on_dev else name
        self.metric = data.metric
        self.names = sorted({NAMES[name].get(label, label) for label in train[:, 1]})
        self.texts, self.test_texts = pile[:, 0], test[:, 0]
        self.labels, self.test_labels = (
            np.array([NAMES[name].get(label, label) for label in side[:, 1]]) for side in (pile, test)
        )
        self.features = FOLDER / f"features-{self.key}"

    def score(self, predicted):
        """Score the answers for the first test texts."""
        gold = self.test_labels[: len(predicted)]
        if self.metric == "macro-f1":
            return 100 * f1_score(gold, predicted, average="macro")
        return 100 * accuracy_score(gold, predicted)

    def fit(self, rows, seed, classes=None, **arguments):
        """Return the score of a fit with no flags, in which those rows of the pile have labels."""
        classifier = TextClassifier(classes=classes, random_state=seed, cache=self.features)
        classifier.fit(self.texts[rows], self.labels[rows], np.delete(self.texts, rows), **arguments)
        return self.test(classifier)

    def test(self, classifier):
        """Return the test score. The encoder is frozen, so it reads the test texts only once in each width."""
        parts = classifier._classifier.parts
        encoder = parts["sentence"].encoder
        folder = self.features / f"test-{sum(map(len, encoder.files.values()))}"
        parts["sentence"] = replace(parts["sentence"], encoder=Reading(encoder, "", FitSettings(), folder))
        return self.score(classifier.predict(self.test_texts))

    def encoded(self, texts):
        return Reading.open(ENGLISH_ENCODER, FitSettings(cache=str(self.features))).mean_features(list(texts))


def kept(experiment):
    """Keep an experiment's result in a file."""

    def run(task, *arguments):
        path = FOLDER / ("-".join(map(str, (task.key, experiment.__name__, *arguments))) + ".json")
        if not path.exists():
            result = experiment(task, *arguments)
            path.write_text(json.dumps(result))
            note(path.stem, result)
        return json.loads(path.read_text())

    return run


@kept
def names_alone(task):
    """Run the command, with nothing in its cache. Return the score, the seconds, and the model's megabytes."""
    names, model = FOLDER / f"{task.key}.txt", FOLDER / f"model-{task.key}"
    names.write_text("\n".join(task.names) + "\n")
    pile = write_csv(f"names/{task.key}.csv", ((text, "") for text in task.texts))
    data = ["--classes", names, "--unlabeled", pile, "--cache", task.features]
    seconds = measure("nbmlm", "fit", *data, "--out", model, "--overwrite").seconds
    return task.test(TextClassifier.load(model)), seconds, megabytes_in(model)


@kept
def nearest_name(task):
    names = [name.replace("_", " ") for name in task.names]
    of_texts, of_names = (normalize(np.split(task.encoded(texts), 2, axis=1)[1]) for texts in (task.test_texts, names))
    return task.score(np.array(task.names)[(of_texts @ of_names.T).argmax(axis=1)])


@cache
def entailment_pipeline():
    from transformers import pipeline

    return pipeline("zero-shot-classification", ENTAILMENT_MODEL, dtype="bfloat16")


@kept
def entailment(task):
    """Return the peer's score on the first test texts, ours on the same, and their number."""
    texts = list(task.test_texts[: min(ENTAILMENT_TEXTS, ENTAILMENT_PAIRS // len(task.names))])
    name_of = {name.replace("_", " "): name for name in task.names}
    answers = entailment_pipeline()(texts, list(name_of), batch_size=16)
    ours = TextClassifier.load(FOLDER / f"model-{task.key}").predict(texts)
    return task.score([name_of[answer["labels"][0]] for answer in answers]), task.score(ours), len(texts)


@kept
def with_names(task, a_class, seed):
    return task.fit(few_labels(task.labels, a_class, seed), seed, task.names)


@kept
def without_names(task, a_class, seed):
    """A fit refuses one label a class, as it can hold none out. Its self-trained head then stands in for it."""
    rows = few_labels(task.labels, a_class, seed)
    if a_class > 1:
        return task.fit(rows, seed)
    features = task.encoded(task.texts)
    standardized = Standardizer.of(features)
    pile = standardized(features)
    head = GuessLearner(
        pile[rows], np.eye(len(rows)), np.ones(len(rows)), 10.0, np.delete(pile, rows, axis=0)
    ).self_trained()
    return task.score(task.labels[rows][head.logits(standardized(task.encoded(task.test_texts))).argmax(axis=1)])


@kept
def rounds(task, seed):
    """Label the first rows of to_label.csv, and fit again. Return the score before each round, and after the last."""
    report = FOLDER / f"report-{task.key}"
    corrections = {}
    scores = [task.fit([], seed, task.names, report=report)]
    for _ in range(ROUNDS):
        with open(report / "to_label.csv", encoding="utf-8-sig", newline="") as file:
            ids = [row["id"] for row in csv.DictReader(file)][:LABELS_A_ROUND]
        corrections |= {id_: task.labels[int(id_.removeprefix("unlabeled:"))] for id_ in ids}
        scores.append(task.fit([], seed, task.names, corrections=corrections, report=report))
    return scores


@kept
def random_labels(task, seed):
    return task.fit(np.random.default_rng(seed).permutation(len(task.texts))[: ROUNDS * LABELS_A_ROUND], seed)


def row(title, values, form="{:.1f}"):
    return (title, *(form.format(value) for value in (*values, np.mean(values))))


def no_labels_rows(tasks, seeds):
    scores, seconds, megabytes = np.transpose([names_alone(task) for task in tasks])
    return [
        row("the nearest name, e5-small-v2", [nearest_name(task) for task in tasks]),
        row("`--classes`", scores),
        row("its seconds", seconds, "{:.0f}"),
        row("its megabytes", megabytes, "{:.0f}"),
    ]


def few_labels_rows(tasks, seeds):
    return [
        row(f"{a_class} a class, {title}", [np.mean([way(task, a_class, seed) for seed in seeds]) for task in tasks])
        for a_class in LABELS_A_CLASS
        for title, way in (("with names", with_names), ("without", without_names))
    ]


def rounds_rows(tasks, seeds):
    by_round = np.mean([[rounds(task, seed) for seed in seeds] for task in tasks], axis=1).T
    at_random = [np.mean([random_labels(task, seed) for seed in seeds]) for task in tasks]
    rows = [row(f"names, and {number * LABELS_A_ROUND} from `to_label.csv`", by_round[number]) for number in (1, 2, 3)]
    return [*rows, row(f"{ROUNDS * LABELS_A_ROUND} random labels, without names", at_random)]


def entailment_rows(tasks, seeds):
    for task in tasks:
        names_alone(task)
    peer, ours, texts = np.transpose([entailment(task) for task in tasks])
    return [row("bart-large-mnli, on a sample", peer), row("`--classes`, on it", ours), row("texts", texts, "{:.0f}")]


TABLES = {"alone": no_labels_rows, "few": few_labels_rows, "rounds": rounds_rows, "entailment": entailment_rows}


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--sets", nargs="+", choices=NAMES, default=list(NAMES))
    parser.add_argument("--seeds", type=int, default=1, help="how many draws of the labels")
    parser.add_argument("--dev", action="store_true", help="score on texts of the train side, for choosing defaults")
    args = parser.parse_args()
    FOLDER.mkdir(parents=True, exist_ok=True)
    tasks = [Task(name, args.dev) for name in args.sets]
    print(hardware())
    for table in args.tables:
        print(f"\n{markdown(('', *args.sets, 'mean'), TABLES[table](tasks, range(1, args.seeds + 1)))}", flush=True)


if __name__ == "__main__":
    main()
