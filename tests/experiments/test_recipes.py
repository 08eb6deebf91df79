"""Every recipe of train_scripts/paper, end to end at toy size, from elsewhere and with a space in every path."""

import csv
import gzip
import json
import shutil

import numpy as np
import pytest
import torch
from helpers import ROOT, run, sample_rows, topics, weights_of
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression

from nbmlm_fairseq.checkpoints.checkpoint import Checkpoint
from nbmlm_fairseq.classifier.rows import DocumentRows, Texts
from nbmlm_fairseq.experiments.concatenated import Concatenated, StudySplits
from nbmlm_fairseq.experiments.vector_study import Study
from nbmlm_fairseq.parts.examples import Examples
from nbmlm_fairseq.parts.examples import TestSplit as HeldBack  # pytest would collect it by its own name
from nbmlm_fairseq.parts.settings import FitSettings

TOY = "--masking nb --seeds 1 --steps 1 --checkpoints 1 --holdout 4 --min-df 2 --finetune optimization.max_epoch=1"
GIVEAWAYS = {"negative": "Dreadful, just dreadful.", "positive": "Splendid, just splendid."}
YELP_LABELS = {"negative": 1, "positive": 2}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Return a folder with corpora in the layouts of IMDB, Yelp and Amazon, and a copy of the scripts.

    Each of IMDB's texts begins by giving its label away.
    """
    home = tmp_path_factory.mktemp("recipes") / "my work"
    shutil.copytree(ROOT / "train_scripts", home / "train_scripts")
    rows = sample_rows()
    for number, (text, label) in enumerate(rows):
        split = "test" if number % 3 == 2 else "train"
        folder = f"{split}/{label[:3]}" if number < 240 else "train/unsup"
        (home / "aclImdb" / folder).mkdir(parents=True, exist_ok=True)
        (home / "aclImdb" / folder / f"{number}.txt").write_text(f"{GIVEAWAYS[label]} {text}")
    shutil.make_archive(home / "imdb", "gztar", home, "aclImdb")
    (home / "yelp").mkdir()
    for name, some in (("train", rows[:100]), ("test", rows[100:140])):
        with open(home / f"yelp/{name}.csv", "w", newline="") as file:
            csv.writer(file, quoting=csv.QUOTE_ALL).writerows((YELP_LABELS[label], text) for text, label in some)
    with gzip.open(home / "reviews.json.gz", "wt") as file:
        file.writelines(json.dumps({"reviewText": f"{text} " * 9}) + "\n" for text, _ in rows[:40])
    return home


def recipe(home, name, *arguments):
    return run(home / f"train_scripts/paper/{name}.sh", *arguments, cwd=home)


def report(folder):
    """Return what an experiment adapted on, with its temperature and its learning rate."""
    found = json.loads((folder / "report.json").read_text())
    assert (folder / "report.html").exists() and found["adaptation"]["batch"] == 1024 and found["split"] == "test"
    return found["adapted_on"], found["schemes"]["nb"]["temperature"], found["adaptation"]["rate"]


def adapted(folder):
    return next(folder.glob("runs/*/adapt/checkpoint_last.pt"))


def test_table_1_on_yelp(home, roberta_checkpoint):
    options = ["--encoder", roberta_checkpoint, *TOY.split()]
    recipe(home, "nbmlm_table1", "short", "yelp", "the out", "reviews.json.gz", *options)
    domain, task, both = (home / f"the out/{name}-short" for name in ("dapt", "all_tapt", "dapt_all_tapt"))
    assert report(domain) == (["unlabeled"], 0.1, 2e-4)
    assert report(task) == report(both) == (["train", "valid", "test"], 0.4, 1e-4)
    assert Checkpoint(adapted(both)).state["cfg"]["checkpoint"]["finetune_from_model"] == str(adapted(domain))
    assert all(torch.isfinite(tensor).all() for tensor in weights_of(adapted(both)).values())


def test_the_kinds_of_task_adaptation_on_imdb(home, roberta_checkpoint, tiny_model):
    for name, encoder, expected in [
        ("tapt", tiny_model("bert"), (["train"], 0.8, 1e-4)),
        ("curated_tapt", roberta_checkpoint, (["train", "unlabeled"], 0.8, 1e-4)),
        ("train_dev_test_tapt", roberta_checkpoint, (["train", "valid", "test"], 0.4, 1e-4)),
    ]:
        recipe(home, name, "full", "imdb.tar.gz", "on imdb", "--encoder", encoder, *TOY.split())
        assert report(home / f"on imdb/{name}-full") == expected


def test_the_second_papers_studies(home, roberta_checkpoint):
    options = ["aclImdb", "study", "--encoder", roberta_checkpoint, "--epochs", 10]
    _, _, table = recipe(home, "dv_table1", *options).partition("test accuracy\n")
    rows = [row.split() for row in table.splitlines()[:7]]
    assert [row[-2] for row in rows] == ["160"] * 3 + ["128"] * 4  # the labels used
    assert min(float(row[-1]) for row in rows) > 97
    recipe(home, "dv_labels", *options, "--sizes", "6,20000", "--subsets", 3, "--encoder", "none")
    found = json.loads((home / "study/dv/accuracies.json").read_text())
    assert len(found) == 7 + 3 * (3 + 1)
    assert min(found.values()) > 0.8  # even from six labels
    assert (home / "study/dv/labels.png").exists()


def test_the_papers_subsets_are_balanced(tmp_path):
    texts, labels = topics(300, 0)
    examples = Examples(Texts(list(map(str, range(300))), texts), np.minimum(labels, 1), ["rare", "common"])
    study = Study(examples, HeldBack(texts[:2], labels[:2], ["0", "1"]), FitSettings(), tmp_path, None)
    subsets = [study._subset(20, number) for number in range(3)]
    assert all(np.bincount(examples.labels[rows]).tolist() == [10, 10] for rows in subsets)
    assert len(set(map(tuple, subsets))) == 3 and np.isin(subsets, study.splits.train).all()
    assert len(study._subset(230, 0)) == 230  # more than the rare class can match


def test_the_papers_classifier_joins_by_id_and_never_sees_test_labels():
    texts, labels = topics(600, 0)
    ids = list(map(str, range(600)))
    generator = np.random.default_rng(0)
    splits = StudySplits(ids, labels, *np.split(generator.permutation(600), [200, 300]))
    bag = DocumentRows("bon", ids, CountVectorizer(binary=True, dtype=float).fit_transform(texts))
    dense = DocumentRows("dv", ids, np.eye(3)[labels] + generator.normal(0, 0.6, (600, 3)))

    def accuracy(blocks, words, own=splits):
        return Concatenated(own, blocks, words, 1).accuracy(own.train)

    peer = LogisticRegression().fit(dense.values[splits.train], labels[splits.train])
    peer_accuracy = peer.score(dense.values[splits.test], labels[splits.test])
    assert accuracy([dense], None) == pytest.approx(peer_accuracy, abs=0.01)
    reversed_dense = DocumentRows("dv", ids[::-1], dense.values[::-1])
    assert accuracy([dense], bag) == accuracy([reversed_dense], bag) > 0.9
    # With the same predictions, the three rotations of the test labels share the documents out exactly.
    is_test = np.isin(np.arange(600), splits.test)
    rotated = (np.where(is_test, (labels + shift) % 3, labels) for shift in range(3))
    assert sum(accuracy([], bag, splits._replace(labels=some)) for some in rotated) == pytest.approx(1)


@pytest.mark.parametrize(
    ("length", "epochs"), [("imdb_short", 20), ("imdb_full", 100), ("yelp_short", 6), ("yelp_full", 24)]
)
def test_lengths_are_the_papers(length, epochs):
    from nbmlm_fairseq.pipeline.configs import composed

    assert composed("tapt", [f"+length={length}"]).optimization.max_epoch == epochs
    assert composed("dapt", ["+length=dapt_short"]).optimization.max_update == 4000
