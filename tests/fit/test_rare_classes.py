"""With no metric named, no class is given up for a sliver of accuracy."""

import numpy as np
import pytest
from helpers import nbmlm, write_csv
from sklearn.metrics import recall_score

from nbmlm_fairseq import TextClassifier
from nbmlm_fairseq.fit.finish import shift_toward_rare_classes


def skewed(common, rare, seed):
    """Return texts in which ten of the words lean to the rare class, though not enough to outweigh its rarity."""
    generator = np.random.default_rng(seed)
    labels = np.repeat(["common", "rare"], [common, rare])
    texts = []
    for label in labels:
        is_telling = generator.random(20) < (0.27 if label == "rare" else 0.08)
        words = np.where(is_telling, generator.integers(10, size=20), generator.integers(10, 60, size=20))
        texts.append(" ".join(f"w{word}" for word in words))
    return texts, labels


def test_at_one_to_fifty_the_rare_class_is_found(tmp_path):
    train, (texts, labels) = skewed(5000, 100, seed=0), skewed(4000, 1000, seed=1)
    source = write_csv(tmp_path / "train.csv", zip(*train, strict=True))
    result = nbmlm("fit", "--train", source, "--method", "bon", "--out", tmp_path / "model")
    assert "shifted toward rare classes" in result.out
    model = TextClassifier.load(tmp_path / "model")
    recalls = recall_score(labels, model.predict(texts), average=None)
    assert recalls[0] >= 0.97 and recalls[1] >= 0.4
    assert model.dev_scores_["bon"]["recall"] == pytest.approx(recalls, abs=0.1)

    for_accuracy = TextClassifier("bon", metric="accuracy").fit(*train)
    assert recall_score(labels, for_accuracy.predict(texts), pos_label="rare") < 0.25


@pytest.mark.parametrize(("sizes", "signal"), [((500, 400), 0.3), ((1000, 20), 4.0)])
def test_nothing_is_shifted_where_no_class_is_rare_or_none_is_given_up(sizes, signal):
    labels = np.repeat([0, 1], sizes)
    evidence = np.random.default_rng(0).normal(size=(len(labels), 2)) + signal * np.eye(2)[labels]
    assert shift_toward_rare_classes(signal * evidence + np.log(sizes), labels, np.array(sizes)) is None
