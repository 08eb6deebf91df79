"""A user's own masking scheme, as a table or a function: in inspect, the task and the collator."""

import json
import sys

import numpy as np
import pytest
from helpers import logged, masked_lm_options, nbmlm, refusal, run

from nbmlm_fairseq import NBMaskingCollator, NbmlmError
from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.masking.schemes import find_scheme

IDEAS = """
def long_tokens(tokens):
    return [len(token) for token in tokens]

def even_ids(ids):
    return ids % 2 == 0

def both(ids, tokens):
    return [len(token) * (id_ % 2) for id_, token in zip(ids, tokens)]

def too_few(ids):
    return ids[1:]

def broken(ids):
    return 1 / 0
"""


@pytest.fixture
def here(tmp_path, monkeypatch):
    """A working directory with the module ideas, which Python forgets again afterwards."""
    (tmp_path / "ideas.py").write_text(IDEAS)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    sys.modules.pop("ideas", None)


def scores(scheme, data, ids):
    return find_scheme(str(scheme)).build(DataDirectory(data), {})(np.array(ids)).tolist()


@pytest.mark.parametrize(("data", "tokenizer"), [("bert_data", "wordpiece"), ("roberta_data", "bpe")])
def test_keywords_score_their_own_characters_and_no_others(data, tokenizer, here, request):
    data, tokenizer = request.getfixturevalue(data), request.getfixturevalue(tokenizer)
    keywords = {"film": 1.0, "too long": 2.0, "zigzagging": -3.0}
    (here / "words.tsv").write_text(
        "token\tscore\n" + "".join(f"{word}\t{score}\n" for word, score in keywords.items())
    )
    text = "film too long , a long zigzagging film , too zig"
    by_character = np.zeros(len(text))
    for word, score in keywords.items():
        for start in (start for start in range(len(text)) if text.startswith(word, start)):
            by_character[start : start + len(word)] = score
    encoded = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    expected = [by_character[stop - 1] for _, stop in encoded.offset_mapping]
    is_space = [not text[start:stop].strip() for start, stop in encoded.offset_mapping]
    found = np.where(is_space, expected, scores("words.tsv", data, encoded.input_ids))
    assert found.tolist() == expected and set(expected) == {0, 1, 2, -3}


@pytest.mark.parametrize("data", ["bert_data", "roberta_data"])
def test_our_table_gives_the_same_scores_without_its_ids(data, here, request):
    data = request.getfixturevalue(data)
    lines = (data / "nb_weights.tsv").read_text().split("\n")[3:-1]
    (here / "cut.tsv").write_text("".join("\t".join(line.split("\t")[1:3]) + "\n" for line in lines))
    for item in list(DataDirectory(data).items("train"))[:20]:
        ids = item.astype(np.int64)
        assert scores("cut.tsv", data, ids) == scores(data / "nb_weights.tsv", data, ids) == scores("nb", data, ids)


@pytest.mark.parametrize(
    "content",
    [
        "token\nfilm\n\n",
        "# mine\nScore;Token\n1;film\n;\n",
        'token,score,why\r\n"film",1.0,"a, b"\r\n',
        '\ufefftoken\tscore\n"film"\t1\t\n',
    ],
)
def test_a_table_as_people_save_it(content, bert_data, wordpiece, here):
    (here / "words.csv").write_text(content, newline="")
    assert scores("words.csv", bert_data, wordpiece("the film").input_ids) == [0, 1]


def test_a_function_gets_ids_or_tokens(bert_data, wordpiece, here):
    ids = wordpiece("an unbelievable film").input_ids
    lengths = np.array([len(token) for token in wordpiece.convert_ids_to_tokens(ids)])
    assert scores("ideas:long_tokens", bert_data, ids) == lengths.tolist()
    assert scores("ideas.py:even_ids", bert_data, ids) == [1 - id_ % 2 for id_ in ids]
    assert scores(f"{here}/ideas.py:both", bert_data, ids) == (lengths * (np.array(ids) % 2)).tolist()


def test_inspect_judges_several_side_by_side(bert_data, here):
    (here / "strong.tsv").write_text(
        "token\tscore\n" + "".join(f"{word}\t9\n" for word in ["film", "was", "this", "i", "it"])
    )
    (here / "weak.tsv").write_text("token\tscore\nfilm\t0.1\n☃\t1\n")
    result = nbmlm("inspect", bert_data, "--masking", "strong.tsv,weak.tsv,ideas:long_tokens", "--json")
    report = json.loads(result.out)
    uniform, _, weak, by_length = report["schemes"]
    assert uniform["moved"] == 0 and weak["moved"] < 0.01 and by_length["moved"] > 0.5
    assert "hardly different" in report["verdicts"]["weak.tsv"] and "Score more" in report["verdicts"]["weak.tsv"]
    assert "differs clearly" in report["verdicts"]["ideas:long_tokens"]
    assert "1 keywords were not found" in result.err and "☃" in result.err


def test_the_task_trains_by_a_table_and_by_a_function_that_says_the_same(bert_data, tiny_model, here):
    (here / "words.tsv").write_text("token\tscore\nfilm\t2\nthe\t-1\n")
    (here / "same.py").write_text("def score(tokens): return [{'film': 2, 'the': -1}.get(one, 0) for one in tokens]")
    options = ["--arch", "hf_encoder", "--hf-model", tiny_model("bert"), "--max-update", 3, "--no-save"]

    def losses(scheme, workers=0):
        more = ["--masking", scheme, "--disable-validation", "--num-workers", workers]
        output = run("fairseq-train", *masked_lm_options(bert_data, *options, *more), cwd=here)
        return logged(output, "train_inner", "loss")

    assert losses("words.tsv") == losses("same:score", workers=1) != losses("uniform")


def test_the_collator_takes_every_form(wordpiece, texts, here):
    rows = [wordpiece(text) for text in texts[:60]]
    film = wordpiece.convert_tokens_to_ids("film")
    array = 5.0 * (np.arange(len(wordpiece)) == film)
    (here / "words.tsv").write_text("token\tscore\nFilm\t5\n")

    def by_tokens(tokens):
        assert wordpiece.pad_token not in tokens
        return [5 * (token == "film") for token in tokens]

    forms = [array, {"film": 5}, lambda ids: array[ids], by_tokens, "words.tsv", here / "words.tsv"]
    first, *others = (NBMaskingCollator(wordpiece, masking=form, seed=0)(rows)["labels"] for form in forms)
    assert all((other == first).all() for other in others)
    assert (first == film).sum() == sum(row.input_ids.count(film) for row in rows) > 0


@pytest.mark.parametrize("name", ["uniform", "frequency", "pmi"])
def test_a_named_scheme_masks_alike_in_the_collator_and_from_a_directory(name, wordpiece, bert_data, texts, labels):
    data = DataDirectory(bert_data)
    train = [int(record["id"]) - 1 for record in data.documents("train")]
    own = {"texts": [texts[row] for row in train], "labels": [labels[row] for row in train]}
    scheme = find_scheme(name)
    peer = NBMaskingCollator(wordpiece, masking=scheme.build(data, {}), temperature=scheme.temperature, seed=0)
    rows = [wordpiece(text) for text in texts[:40]]
    assert (NBMaskingCollator(wordpiece, masking=name, **own, seed=0)(rows)["labels"] == peer(rows)["labels"]).all()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("film\t1\n", "line 1: the header"),
        ("", "line 1: the header"),
        ("token\tscore\nfilm\t1,5\n", "line 2: the score '1,5' is not a finite number"),
        ("token,score\nfilm,1,5\n", "line 2: the row has more cells"),
        ("token,score\n,2\n", "line 2: the row has no token"),
        ("token\tscore\nfilm\tnan\n", "line 2: the score 'nan' is not a finite number"),
        ("token\tscore\nfilm\t1\nfilm\t2\n", "line 3: 'film' has another score"),
        ("token\tscore\n☃\t1\n", "no word that the tokenizer knows"),
    ],
)
def test_a_bad_table(content, cause, bert_data, here):
    (here / "bad.tsv").write_text(content)
    assert cause in refusal("inspect", bert_data, "--masking", "bad.tsv")


def test_a_bad_function(bert_data, wordpiece, here):
    (here / "random.py").write_text(IDEAS)
    causes = {
        "ideas:too_few": "one score for each token",
        "ideas:broken": "ideas.py, line 15",
        "ideas:missing": "no function missing",
        "nowhere:score": "Cannot import nowhere",
        "random:even_ids": "Rename your file",
        "missing.tsv": "no such",
        "typo": "module:function",
    }
    for scheme, cause in causes.items():
        assert cause in refusal("inspect", bert_data, "--masking", scheme)
    for masking in (np.ones(3), {"film": "high"}, object(), "pmi", "frequency", "nb"):
        with pytest.raises(NbmlmError):
            NBMaskingCollator(wordpiece, masking=masking)
