"""JSON Lines on their way to ``predict``: from a file, and from a pipe that pauses after each line."""

import json
import os
import sys

import pytest

from nbmlm_fairseq import NbmlmError
from nbmlm_fairseq.corpus import slow_pipe
from nbmlm_fairseq.corpus.documents import ReadOptions
from nbmlm_fairseq.corpus.sources import document_batches

GOOD = '{"text": "a fine film"}'


@pytest.fixture(params=["file", "pipe"])
def texts_of(request, tmp_path, monkeypatch):
    """Return a function that reads lines by a model's columns. In the pipe, each line waits to be answered."""

    def from_file(lines, columns=("text",), name="input"):
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines))
        return [
            one.text for batch in document_batches(str(tmp_path / name), ReadOptions(), columns, "") for one in batch
        ]

    def from_pipe(lines, columns=("text",)):
        reading, writing = os.pipe()
        os.set_blocking(reading, False)  # so that a reader that would wait for ever fails
        with open(reading) as stdin, open(writing, "w") as writer:
            monkeypatch.setattr(sys, "stdin", stdin)
            monkeypatch.setattr(slow_pipe, "_PAUSE", 0)
            batches = document_batches("-", ReadOptions(), columns, "")
            texts = []
            for line in lines:
                print(line, file=writer, flush=True)
                texts += [one.text for one in next(batches)]
            return texts

    return from_file if request.param == "file" else from_pipe


@pytest.mark.parametrize(
    "first", [{"title": "Dull"}, {"body": "Dull"}, {"text": "Dull"}, {"title": "Dull", "by": "A B C D"}]
)
def test_each_record_is_read_by_the_models_columns(texts_of, first):
    later = [{"title": "Fine", "body": "I liked it"}, {"body": 1.5, "note": "not this one here"}]
    lines = map(json.dumps, [first] * 501 + later)  # more than the columns are chosen by
    assert texts_of(lines, ("title", "body"))[500:] == ["Dull", "Fine\nI liked it", "1.5"]


def test_a_nested_column_may_come_late(texts_of):
    lines = map(json.dumps, [{"mail": {"title": "Dull"}}] * 501 + [{"mail": {"title": "Fine", "body": "I liked it"}}])
    assert texts_of(lines, ("mail.title", "mail.body"))[500:] == ["Dull", "Fine\nI liked it"]


@pytest.mark.parametrize("bad", ["oops", '{"text": "cut off', "{'text': 'in Python'}", 'text": "no start"}', "null"])
@pytest.mark.parametrize("number", [1, 2, 3])
def test_a_bad_line_is_an_error_that_names_it(texts_of, bad, number):
    lines = [GOOD, GOOD]
    lines.insert(number - 1, bad)
    with pytest.raises(NbmlmError, match=f"line {number}: not a JSON object"):
        texts_of(lines)


def test_texts_may_begin_with_a_brace(texts_of):
    lines = ["{laughs} what a film", "{sic} so dull", '{"quoted" in braces} and more']
    assert texts_of(lines) == lines


@pytest.mark.parametrize("texts_of", ["file"], indirect=True)
def test_the_name_of_a_file_can_say_that_its_lines_are_texts(texts_of):
    assert texts_of([GOOD, '{"a"} is a set'], name="a.texts") == [GOOD, '{"a"} is a set']
