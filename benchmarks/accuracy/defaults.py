"""The default classifier, with no flags, on rt-polarity as people might really have it: copied, skewed or buried.

It never sees a test text.
"""

import numpy as np
from common import chosen_names, hardware, markdown
from kept_features import features_kept
from sklearn.metrics import recall_score
from suite_sets import SETS

from nbmlm_fairseq import TextClassifier

SENTENCES = 600
COPIES = {
    "none": [str],
    "other spaces and case": [str, "{}  ".format, str.upper],
    "with 'Hi, ...' and 'RE: ... Thanks'": [str, "Hi, {}".format, "RE: {} Thanks".format],
}
NOTICE = (
    "This message is meant only for the person to whom it is addressed. If it has reached you in error, please tell "
    "the sender and delete it. Our offices are open from Monday to Friday. Requests are handled in the order in which "
    "they arrive. Please quote your reference number in every letter. Personal data is processed under our privacy "
    "notice, of which a copy is available on request. "
)
FILLER_WORDS = 530


def run_copies(data):
    texts, labels = data.train[:SENTENCES].T
    rows = []
    for name, changes in COPIES.items():
        fitted = TextClassifier().fit([change(text) for change in changes for text in texts], [*labels] * len(changes))
        *_, dev = fitted.dev_scores_.values()
        probabilities = fitted.predict_proba(data.test[:, 0])
        is_right = fitted.classes_[probabilities.argmax(axis=1)] == data.test[:, 1]
        figures = dev["accuracy"], is_right.mean(), is_right[probabilities.max(axis=1) >= 0.95].mean()
        rows.append([name, *(f"{100 * figure:.1f}" for figure in figures)])
    print(markdown(["copies", "dev", "test", "test, of the answers at 0.95"], rows))


def run_rare_class(data):
    rows = []
    for seed, rare_count in enumerate([20, 40, 80]):
        generator = np.random.default_rng(seed)
        common, rare = generator.permutation(np.unique(data.train[:, 1]))
        drawn = [
            generator.permutation(np.flatnonzero(data.train[:, 1] == label))[:count]
            for label, count in ((common, 50 * rare_count), (rare, rare_count))
        ]
        row = [f"{rare_count} to {50 * rare_count:,}, seed {seed}"]
        for options in ({}, {"metric": "accuracy"}):
            predicted = TextClassifier(**options).fit(*data.train[np.concatenate(drawn)].T).predict(data.test[:, 0])
            recalls = recall_score(data.test[:, 1], predicted, labels=[rare, common], average=None)
            row.append(" and ".join(f"{100 * recall:.1f}" for recall in recalls))
        rows.append(row)
    print(markdown(["labels", "recall of the rare and the common class", "with --metric accuracy"], rows))


def run_long_texts(data):
    generator = np.random.default_rng(0)
    news = [" ".join(text.split()) for text in SETS["ag-news"]().train[:300, 0] if text.endswith(".")]
    fillers = {
        "the same notice": lambda: NOTICE * (FILLER_WORDS // len(NOTICE.split()) + 1),
        "news items drawn for each text": lambda: " ".join(generator.choice(news, 15, replace=False)),
    }
    train, test = data.train[:SENTENCES], data.test[:1000]
    alone = TextClassifier().fit(*train.T).score(*test.T)
    rows = []
    for name, filler in fillers.items():
        row = [name, f"{100 * alone:.1f}"]
        for layout in ("{sentence} {filler}", "{filler} {sentence}"):
            texts = [layout.format(sentence=text, filler=filler()) for text in [*train[:, 0], *test[:, 0]]]
            score = TextClassifier().fit(texts[:SENTENCES], train[:, 1]).score(texts[SENTENCES:], test[:, 1])
            row.append(f"{100 * score:.1f}")
        rows.append(row)
    print(markdown([f"over {FILLER_WORDS} words of", "the sentence alone", "at the start", "at the end"], rows))


def main():
    runs = {"copies": run_copies, "rare-class": run_rare_class, "long-texts": run_long_texts}
    print(hardware())
    data = SETS["rt-polarity"]()
    with features_kept():
        for name in chosen_names(list(runs), __doc__) or runs:
            runs[name](data)


if __name__ == "__main__":
    main()
