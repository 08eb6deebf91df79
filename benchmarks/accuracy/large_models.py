"""``auto`` with 16 labels a class and a budget, where it takes large models. No fit sees a test text.

nb        the suite's English sets with --minutes 15, as auto is: its masked model is adapted with NB masking
uniform   three of those sets with uniform masking. That needs no label, so a set's draws share one adaptation
none      the same three with no adaptation
imdb      three draws of 32 of IMDB's labels, and train/unsup, with --minutes 30, scored on 5,000 test reviews
table     run nothing

Results are kept in .cache/large/, so a run goes on where it stopped. The fits time the machine, so leave it to them.
"""

import json
import time
from contextlib import nullcontext
from functools import partial
from itertools import product
from unittest.mock import patch

import numpy as np
from common import CACHE, chosen_names, evaluate, hardware, markdown, measure, megabytes_in, note
from few_labels import draw
from kept_features import features_kept
from sklearn.metrics import accuracy_score, f1_score
from suite_sets import SETS, few_labels

from nbmlm_fairseq import TextClassifier
from nbmlm_fairseq.parts import cloze
from nbmlm_fairseq.parts.cloze import adapting
from nbmlm_fairseq.tokens.templates import Template

RESULTS = CACHE / "large"
A_CLASS = 16
DRAWS = (0, 1, 2)
COMPARED = ["uci", "trec", "emotion"]
SETS_BY_MASKING = {
    "nb": [*COMPARED, "rt-polarity", "ag-news", "chemprot", "banking77"],
    "uniform": COMPARED,
    "none": COMPARED,
}


def masking_changed_to(masking):
    if masking == "nb":
        return nullcontext()
    if masking == "none":
        return patch.object(cloze, "adapted", lambda *_: None)
    shared = []

    def adapted_once(context, reading, seconds_to_spare):
        if not shared:
            with patch.object(adapting, "MASKING", masking):
                shared.append(adapting.adapted(context, reading, seconds_to_spare))
        return shared[0].with_template(Template(reading.encoder.notes["nbmlm_template"]))

    return patch.object(cloze, "adapted", adapted_once)


def result_of(name, seed):
    data = SETS[name]()
    rows = few_labels(data.train[:, 1], A_CLASS, seed)
    started = time.perf_counter()
    classifier = TextClassifier(metric=data.metric, minutes=15)
    classifier.fit(*data.train[rows].T, unlabeled=np.delete(data.train[:, 0], rows))
    seconds = time.perf_counter() - started
    predicted, gold = classifier.predict(data.test[:, 0]), data.test[:, 1]
    score = accuracy_score(gold, predicted) if data.metric == "accuracy" else f1_score(gold, predicted, average="macro")
    about = classifier._classifier.about
    return {"score": 100 * score, "seconds": seconds, "cloze": about.get("cloze"), "scales": about["scales"]}


def imdb_result(seed):
    files = draw("imdb", A_CLASS, dev_a_class=0, seed=seed).write("large-imdb")
    sources = ["--train", files["--train"], "--unlabeled", files["--unlabeled"]]
    fitting = measure("nbmlm", "fit", *sources, "--minutes", 30, "--out", "large-imdb", "--overwrite")
    (RESULTS / f"imdb.{seed}.log").write_text(fitting.output)
    predicting = measure("nbmlm", "predict", "large-imdb", files["--test"], "--out", "large-imdb.csv", "--overwrite")
    return {
        "score": 100 * evaluate("large-imdb.csv", files["--test"])["accuracy"],
        "fitting": str(fitting),
        "predicting": str(predicting),
        "megabytes": megabytes_in(CACHE / "large-imdb"),
    }


def run_draws(masking, name, result_of_seed):
    for seed in DRAWS:
        path = RESULTS / f"{masking}.{name}.{seed}.json"
        if not path.exists():
            path.write_text(json.dumps(result_of_seed(seed)))
            note(path.stem, path.read_text())


def cell(masking, name):
    paths = sorted(RESULTS.glob(f"{masking}.{name}.*.json"))
    scores = [json.loads(path.read_text())["score"] for path in paths]
    return f"{np.mean(scores):.1f} ({', '.join(f'{score:.1f}' for score in scores)})" if scores else ""


def main():
    names = chosen_names([*SETS_BY_MASKING, "imdb", "table"], __doc__) or [*SETS_BY_MASKING, "imdb"]
    RESULTS.mkdir(parents=True, exist_ok=True)
    for masking, name in product(names, SETS_BY_MASKING["nb"]):
        if name in SETS_BY_MASKING.get(masking, ()):
            with features_kept(), masking_changed_to(masking):
                run_draws(masking, name, partial(result_of, name))
    if "imdb" in names:
        run_draws("nb", "imdb", imdb_result)
    print(hardware())
    rows = [[name, *(cell(masking, name) for masking in SETS_BY_MASKING)] for name in [*SETS_BY_MASKING["nb"], "imdb"]]
    print(markdown(["data set", *SETS_BY_MASKING], rows))


if __name__ == "__main__":
    main()
