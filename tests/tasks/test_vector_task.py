"""Document vectors in the real fairseq-train and fairseq-hydra-train."""

import numpy as np
import pytest
import torch
from helpers import PACKAGE, ROOT, SAMPLE, logged, nbmlm, refusal, run, train_refusal, weights_of, write_csv

from nbmlm_fairseq import DocumentVectorizer
from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.linear.dense import fit_head


def options(data, folder, *more):
    usual = "--task dv_ngrams_cosine --arch dv_ngrams --dimensions 50 --threads 1 --log-format json"
    return [data, "--user-dir", PACKAGE, *usual.split(), "--save-dir", folder, *more]


def embedded(checkpoint, source):
    """What `nbmlm embed` writes."""
    out = checkpoint.parent.parent / f"{checkpoint.parent.name}-{checkpoint.stem}.npz"
    assert nbmlm("embed", checkpoint, source, "--out", out, "--overwrite").status == 0
    return np.load(out)


def rows_of(data, split):
    """The split's rows in the source file, whose ids are row numbers from 1."""
    return [int(record["id"]) - 1 for record in DataDirectory(data).documents(split)]


def dev_accuracy(vectors, labels, data):
    """In per cent, of a linear head on the vectors of the train split."""
    _, classes = np.unique(labels, return_inverse=True)
    train, dev = rows_of(data, "train"), rows_of(data, "valid")
    head = fit_head(vectors[train], classes[train], vectors[dev], classes[dev])
    return 100 * (head.logits(vectors[dev]).argmax(axis=1) == classes[dev]).mean()


@pytest.fixture(scope="module")
def trained(ngram_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("vectors")
    return folder, run("fairseq-train", *options(ngram_data, folder, "--max-epoch", 12))


def test_a_short_run_probes_and_saves_once(trained):
    folder, output = trained
    losses = logged(output, "train", "loss")
    assert len(losses) == 12 and losses[-1] < 0.7 * losses[0]
    assert logged(output, "valid", "num_updates") == [12]
    assert sorted(path.name for path in folder.iterdir()) == ["checkpoint_best.pt", "checkpoint_last.pt"]
    assert output.index("GB of memory") < output.index("A checkpoint takes") < output.index("begin training")


def test_embed_the_probe_and_the_estimator_agree(trained, ngram_data, texts, labels, monkeypatch):
    # The task keeps the paper's vocabulary. With other ids, the estimator would start from other random rows.
    monkeypatch.setattr("nbmlm_fairseq.api.vectorizer.without_private_ngrams", lambda vocabulary, *_: vocabulary)
    folder, output = trained
    saved = embedded(folder / "checkpoint_best.pt", SAMPLE)
    assert saved["ids"].tolist() == [str(row) for row in range(1, 321)]

    vectors = saved["vectors"]
    assert logged(output, "valid", "accuracy") == [pytest.approx(dev_accuracy(vectors, labels, ngram_data), abs=1e-3)]

    train = rows_of(ngram_data, "train")
    estimator = DocumentVectorizer(50, min_count=2, epochs=12).fit(np.array(texts)[train], np.array(labels)[train])
    assert (estimator.transform(texts) * vectors).sum(axis=1).mean() > 0.99


def test_a_run_stopped_mid_epoch_equals_an_unbroken_one(texts, labels, tmp_path):
    """The texts are long enough for an epoch to take two updates."""
    path = write_csv(
        tmp_path / "long.csv", [(f"{text} " * 90, label) for text, label in zip(texts, labels, strict=True)]
    )
    assert nbmlm("preprocess", "--train", path, "--ngrams", 3, "--destdir", tmp_path / "data").status == 0
    every_epoch = ["--max-epoch", 3, "--save-minutes", 0]
    output = run("fairseq-train", *options(tmp_path / "data", tmp_path / "a", *every_epoch))
    assert logged(output, "valid", "num_updates") == [2, 4, 6]
    assert (tmp_path / "a/checkpoint2.pt").exists()
    after_one_epoch = dev_accuracy(embedded(tmp_path / "a/checkpoint1.pt", path)["vectors"], labels, tmp_path / "data")
    assert logged(output, "valid", "accuracy")[0] == pytest.approx(after_one_epoch, abs=1e-3)
    for stop in (3, 0):
        run("fairseq-train", *options(tmp_path / "data", tmp_path / "b", "--max-epoch", 3, "--max-update", stop))
    torch.testing.assert_close(*(dict(weights_of(tmp_path / f"{x}/checkpoint_last.pt")) for x in "ab"), rtol=0, atol=0)


def test_the_script_and_hydra(ngram_data, tmp_path):
    overrides = ["model.similarity=dot", "model.dimensions=20", "task.subsampling=none", "optimization.max_epoch=3"]
    assert "accuracy" in run(ROOT / "train_scripts/dv.sh", ngram_data, *overrides, cwd=tmp_path)
    (tmp_path / "new.txt").write_text("a fine film\n\nzzzz\n")
    result = nbmlm(
        "embed", tmp_path / "checkpoints/dv/checkpoint_last.pt", tmp_path / "new.txt", "--out", tmp_path / "v.npz"
    )
    assert "2 documents have no known n-gram" in result.err
    vectors = np.load(tmp_path / "v.npz")["vectors"]
    assert vectors.shape == (3, 20) and vectors.any(axis=1).tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("--dimensions 64", "trained with --dimensions 50"),
        ("--subsampling none", "other sub-sampling"),
        ("--negatives 0", "negatives must be"),
        ("--n-a 0", "n_a must be above zero"),
        ("--valid-subset test", "dev split"),
        ("--restore-file absent.pt", "no such file"),
    ],
)
def test_refusals(more, message, trained, ngram_data):
    assert message in train_refusal(options(ngram_data, trained[0], *more.split()))


def test_the_two_methods_do_not_mix(trained, bert_data, ngram_data, roberta_checkpoint, tmp_path):
    assert "Preprocess with --ngrams" in train_refusal(options(bert_data, tmp_path))
    hf_encoder = [ngram_data, "--user-dir", PACKAGE, "--task", "dv_ngrams_cosine", "--arch", "hf_encoder"]
    assert "needs --arch dv_ngrams" in train_refusal([*hf_encoder, "--save-dir", tmp_path])
    assert "no document vectors" in refusal("embed", roberta_checkpoint, SAMPLE, "--out", tmp_path / "v.npz")
    assert "nbmlm embed" in refusal("convert", trained[0] / "checkpoint_last.pt", tmp_path / "hf")
