import gzip
import json
import shutil
import tarfile
from unittest.mock import patch

import numpy as np
import pytest
from helpers import ROOT, SAMPLE, nbmlm, pairs, refusal, run, sample_rows, shared, write_csv

from nbmlm_fairseq.corpus.formats import archives
from nbmlm_fairseq.datadir import binarized
from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.tokens.subwords import load_subwords


@pytest.fixture
def options(tiny_model, tmp_path):
    return ["--tokenizer", tiny_model("roberta"), "--destdir", tmp_path / "out"]


def manifest(folder):
    return json.loads((folder / "manifest.json").read_text())


def test_fairseq_reads_each_document_as_transformers_tokenizes_it(roberta_data, bpe, texts, labels):
    from fairseq.data import Dictionary, data_utils

    dictionary = Dictionary.load(str(roberta_data / "dict.txt"))
    assert dictionary.symbols == bpe.convert_ids_to_tokens(range(len(bpe)))

    def item(name, index):
        return data_utils.load_indexed_dataset(str(roberta_data / name), dictionary)[index].tolist()

    documents = [record for split in ("train", "valid") for record in DataDirectory(roberta_data).documents(split)]
    assert sorted(int(record["id"]) for record in documents) == list(range(1, len(texts) + 1))
    for record in documents:
        row, split = int(record["id"]) - 1, record["split"]
        ids = bpe(texts[row]).input_ids[1:]
        assert item(f"classify/input0/{split}", record["item"]) == ids
        assert record["label"] == labels[row]
        assert item(f"classify/label/{split}", record["item"]) == [4 + (labels[row] == "positive"), 2]
        assert (record["adapt"] == "unused") == (split == "valid")
        if split == "train":
            assert item(record["adapt"], record["adapt_item"]) == ids


def test_offsets_pass_two_gigabytes(tmp_path):
    from fairseq.data.indexed_dataset import MMapIndexedDataset

    binarized.write_index(tmp_path / "big.idx", np.full(5, 2**30, np.int32), 4)
    assert MMapIndexedDataset.Index(str(tmp_path / "big.idx"))[4] == (2**34, 2**30)
    with open(tmp_path / "big.bin", "wb") as file:  # sparse: it takes no disk
        file.seek(5 * 2**32 - 4)
        file.write(np.int32(7).tobytes())
    assert binarized.read_items(tmp_path / "big")[4][-1] == 7


@pytest.mark.parametrize("kind", ["roberta", "bert", "sentencepiece"])
def test_text_that_spells_a_special_token_stays_text(kind, tiny_model, sentencepiece_model):
    subwords = load_subwords(str(sentencepiece_model if kind == "sentencepiece" else tiny_model(kind)))
    specials = subwords.vocabulary.specials
    ids = subwords.encode(["a <mask> b </s> c [SEP] d [MASK] <pad> <s>"])[0]
    assert set(ids[:-1]) & set(specials.ids) <= {specials.unk} and ids[-1] == specials.eos
    assert len(ids) > 15


def test_a_bare_sentencepiece_model_keeps_its_ids(sentencepiece_model, texts, tmp_path):
    from sentencepiece import SentencePieceProcessor

    assert nbmlm("preprocess", "--train", SAMPLE, "--tokenizer", sentencepiece_model, "--destdir", tmp_path).status == 0
    data, processor = DataDirectory(tmp_path), SentencePieceProcessor(model_file=str(sentencepiece_model))
    exported = load_subwords(str(tmp_path / "tokenizer")).for_transformers()
    same = []
    for record, item in zip(data.documents("train"), data.labelled("train")[0], strict=True):
        text = texts[int(record["id"]) - 1]
        assert item.tolist() == processor.encode(text, add_eos=True)
        same.append(exported(text).input_ids[1:] == item.tolist())
    assert np.mean(same) > 0.98  # the libraries break ties between equally likely splits differently


def test_dev_and_test_labels_never_reach_the_weights(options, tmp_path):
    rows, tables = sample_rows(), []
    train = write_csv(tmp_path / "train.csv", rows[:200])
    for others in (rows[200:], [(text, "positive") for text, _ in rows[200:]]):
        path = write_csv(tmp_path / "others.csv", others)
        splits = ["--train", train, "--valid", path, "--test", path, "--adapt-on", "train,valid,test"]
        assert nbmlm("preprocess", *splits, *options, "--overwrite").status == 0
        tables.append((tmp_path / "out/nb_weights.tsv").read_bytes())
    assert tables[0] == tables[1] and manifest(tmp_path / "out")["test_texts_seen"]


def test_test_texts_are_unseen_unless_named(options, tmp_path):
    test = write_csv(tmp_path / "test.csv", [("never seen", "positive")])
    assert nbmlm("preprocess", "--train", SAMPLE, "--test", test, *options).status == 0
    assert not manifest(tmp_path / "out")["test_texts_seen"]
    assert [record["adapt"] for record in DataDirectory(tmp_path / "out").documents("test")] == ["unused"]


def test_test_texts_without_labels_are_only_adapted_on(options, bpe, tmp_path):
    (tmp_path / "test.txt").write_text("first unseen text\nsecond unseen text\n")
    command = ["preprocess", "--train", SAMPLE, "--test", tmp_path / "test.txt", "--holdout", 0, *options]
    assert "no column of labels" in refusal(*command, "--adapt-on", "train,test")
    assert "name test in --adapt-on" in refusal(*command, "--unlabeled-test")

    assert nbmlm(*command, "--adapt-on", "train,test", "--unlabeled-test").status == 0
    data = DataDirectory(tmp_path / "out")
    adapted = [data.items("train")[record["adapt_item"]].tolist() for record in data.documents("test")]
    assert bpe.batch_decode(adapted, skip_special_tokens=True) == ["first unseen text", "second unseen text"]
    assert [record.get("label") for record in data.documents("test")] == [None, None]
    assert not list((tmp_path / "out/classify").glob("*/test.*"))
    assert manifest(tmp_path / "out")["test_texts_seen"]


def test_long_and_empty_documents_are_kept_and_counted(options, tmp_path):
    path = write_csv(tmp_path / "a.csv", [("the " * 2000, "positive"), ("", "negative"), *sample_rows()])
    result = nbmlm("preprocess", "--train", path, "--valid", SAMPLE, "--holdout", 0, *options)
    data = DataDirectory(tmp_path / "out")
    assert len(data.items("train")) == 322 and len(data.items("train")[0]) > 2000
    cut = data.items("classify/input0/train")[0]
    assert len(cut) == 511 and cut[-1] == 2
    assert "1 documents cut to the window" in result.out and "no tokens    1 documents" in result.out


def test_the_same_seed_gives_the_same_directory(roberta_data, options, tmp_path):
    assert nbmlm("preprocess", "--train", SAMPLE, "--holdout", 40, "--workers", 1, *options).status == 0

    def contents(folder):
        return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    assert "train.bin" in contents(roberta_data)
    assert contents(tmp_path / "out") == contents(roberta_data)


@pytest.mark.parametrize(
    ("rows", "flags", "message"),
    [
        (None, [], "no such file"),
        ([("a b", "x"), ("c d", "x")], [], "one class only"),
        ([(f"text {i}", f"class {i}") for i in range(30)], [], "30 classes in 30 rows"),
        ([("same", "x"), ("same", "y")] * 9, [], "scores are zero"),
        (sample_rows(), ["--text-column", "body"], "no column 'body'"),
        (sample_rows(), ["--adapt-on", "test"], "no --test"),
        (sample_rows(), ["--holdout", 999], "Lower --holdout"),
        (sample_rows(), ["--min-count", 2], "--min-count goes with --ngrams"),
        (sample_rows(), ["--tokenizer", "./absent"], "no such folder"),
    ],
)
def test_bad_input_gets_one_message_and_leaves_nothing(rows, flags, message, options, tmp_path):
    if rows:
        write_csv(tmp_path / "a.csv", rows)
    assert message in refusal("preprocess", "--train", tmp_path / "a.csv", *options, *flags)
    assert {path.name for path in tmp_path.iterdir()} <= {"a.csv"}


def test_a_model_that_cannot_be_downloaded(tmp_path):
    command = ["nbmlm", "preprocess", "--train", SAMPLE, "--tokenizer", "nobody/nothing", "--destdir", tmp_path / "out"]
    output = run(*command, ok=False, HF_HUB_OFFLINE="1")
    assert "Cannot load the tokenizer nobody/nothing" in output and "Traceback" not in output
    assert not any(tmp_path.iterdir())


def test_a_directory_is_replaced_only_when_asked_and_only_if_ours(roberta_data, options, tmp_path):
    shutil.copytree(roberta_data, tmp_path / "out")
    assert "--overwrite" in refusal("preprocess", "--train", SAMPLE, *options)
    refusal("preprocess", "--train", SAMPLE, *options, "--overwrite", "--min-df", 999)
    assert manifest(tmp_path / "out") == manifest(roberta_data)
    (tmp_path / "out/manifest.json").unlink()
    assert "not made by this command" in refusal("preprocess", "--train", SAMPLE, *options, "--overwrite")


def test_a_newer_format_is_refused(roberta_data, tmp_path):
    shutil.copytree(roberta_data, tmp_path / "out")
    (tmp_path / "out/manifest.json").write_text(json.dumps(manifest(roberta_data) | {"format_version": 4}))
    assert "format version 4" in refusal("inspect", tmp_path / "out")


@pytest.fixture
def imdb_archive(tmp_path):
    for i, (text, label) in enumerate(sample_rows()):
        folder = tmp_path / "aclImdb" / [f"train/{label[:3]}", f"test/{label[:3]}", "train/unsup"][i // 120]
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{i}_1.txt").write_text(text, encoding="utf-8")
    with tarfile.open(tmp_path / "imdb v1.tar.gz", "w:gz") as archive:
        archive.add(tmp_path / "aclImdb", "aclImdb")
    return tmp_path / "imdb v1.tar.gz"


def test_the_imdb_script(imdb_archive, tmp_path):
    run(ROOT / "preprocess/imdb.sh", imdb_archive.name, "out", "--ngrams", 2, cwd=tmp_path)
    counts = manifest(tmp_path / "out")["counts"]
    assert counts["documents"] == {"train": 96, "valid": 24, "test": 120, "unlabeled": 80}
    assert counts["adapt"]["train"] == 320
    assert "holds no train/pos" in run(ROOT / "preprocess/imdb.sh", "nowhere", "other", cwd=tmp_path, ok=False)


def test_sources_in_one_archive_unpack_it_once(imdb_archive, tmp_path):
    with patch.object(archives, "_extract_wanted", wraps=archives._extract_wanted) as extract:
        sources = ["--train", imdb_archive / "train", "--test", imdb_archive / "test"]
        assert nbmlm("preprocess", *sources, "--ngrams", 1, "--destdir", tmp_path / "out").status == 0
    assert extract.call_count == 1
    assert manifest(tmp_path / "out")["counts"]["documents"]["test"] == 120
    assert not extract.call_args.args[2].exists()  # the temporary folder


@pytest.fixture
def yelp_folder(tmp_path):
    folder = tmp_path / "downloads/yelp"
    folder.mkdir(parents=True)
    for name in ("train", "dev", "test"):
        (folder / f"{name}.csv").write_text('"1","dull food"\n"2","fine food"\n' * 3)
    return folder


def flags_of(script, *arguments, cwd):
    """Run a script with a stand-in for nbmlm, and return the arguments that it gets, joined by spaces."""
    return run("bash", "-c", 'nbmlm() { echo "$@"; }; export -f nbmlm; "$@"', "-", ROOT / script, *arguments, cwd=cwd)


@pytest.mark.parametrize(
    ("given", "root"),
    [
        ("downloads/yelp", "downloads/yelp"),
        ("downloads/", "downloads/yelp"),
        ("a.tgz", "a.tgz"),
        ("no suffix", "no suffix"),
    ],
)
def test_the_scripts_find_yelp_packed_or_not(given, root, yelp_folder, tmp_path):
    for name, top in (("a.tgz", "./yelp"), ("no suffix", ".")):
        with tarfile.open(tmp_path / name, "w:gz") as archive:
            archive.add(yelp_folder, top)
    for script in (["preprocess/yelp.sh"], ["train_scripts/paper/tapt.sh", "short"]):
        flags = flags_of(*script, given, "out", cwd=tmp_path).replace("//", "/")
        assert f"--train {root}/train.csv --test {root}/test.csv" in flags and f"--valid {root}/dev.csv" in flags
    assert pairs(tmp_path / root / "dev.csv") == [("dull food", "1"), ("fine food", "2")] * 3
    assert not (tmp_path / "out").exists()


def test_the_yelp_script(tiny_model, bpe, tmp_path):
    run(ROOT / "preprocess/yelp.sh", shared("yelp"), "out", "--tokenizer", tiny_model("roberta"), cwd=tmp_path)
    written = manifest(tmp_path / "out")
    assert written["classes"] == ["1", "2"] and sum(written["counts"]["documents"].values()) == 18
    text = bpe.decode(DataDirectory(tmp_path / "out").items("train").ids.tolist())
    assert "\n" in text and "\\n" not in text


def test_the_amazon_script(imdb_archive, sentencepiece_model, tmp_path):
    reviews = shared("amazon/movies_and_tv.json.gz")
    run(ROOT / "preprocess/amazon.sh", reviews, imdb_archive, "out", "--tokenizer", sentencepiece_model, cwd=tmp_path)
    with gzip.open(reviews) as file:
        long = [text for line in file if len(text := json.loads(line).get("reviewText", "")) >= 500]
    adapt = manifest(tmp_path / "out")["counts"]["adapt"]
    assert (adapt["train"] + adapt["valid"], adapt["duplicate"]) == (len(set(long)), len(long) - len(set(long)))
    assert manifest(tmp_path / "out")["classes"] == ["neg", "pos"]
