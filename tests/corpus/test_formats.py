"""Files as people have them: every container, seeded dialects, damage, and the limits."""

import bz2
import csv
import gzip
import io
import json
import lzma
import re
import shutil
import stat
import sys
import tarfile
import unicodedata
import zipfile

import numpy as np
import openpyxl
import pyarrow
import pytest
from helpers import nbmlm, pairs, refusal, run, sample_rows, shared, write_csv
from hypothesis import given, settings
from hypothesis import strategies as st
from pyarrow import parquet

from nbmlm_fairseq import NbmlmError
from nbmlm_fairseq.corpus.documents import ReadOptions
from nbmlm_fairseq.corpus.formats import encoding
from nbmlm_fairseq.corpus.reader import read
from nbmlm_fairseq.datadir.directory import DataDirectory
from nbmlm_fairseq.weights.table import read_table

ROWS = [("A café, 'fine' and \"dear\"", "NA"), ("two\nlines; here", "None"), ("plain enough text", "NA")] * 3
SEEDED = settings(max_examples=150, derandomize=True, deadline=None, database=None)


def records(rows):
    return [{"text": text, "label": label} for text, label in rows]


def workbook(path, rows, *above):
    book = openpyxl.Workbook()
    for row in (*above, (" Text", "LABEL ", None), *rows[:2], (), *rows[2:]):
        book.active.append(row)
    book.save(path)


WRITERS = {
    "array.json": lambda path, rows: path.write_text(json.dumps(records(rows))),
    "indented.txt": lambda path, rows: path.write_text(json.dumps(records(rows), indent=2), "utf-16"),
    "wrapped.json": lambda path, rows: path.write_text(json.dumps({"version": 1, "data": records(rows)})),
    "lists.json": lambda path, rows: path.write_text(
        json.dumps(dict(zip(("text", "label"), zip(*rows, strict=True), strict=True)))
    ),
    "pandas.json": lambda path, rows: path.write_text(
        json.dumps({name: {i: row[n] for i, row in enumerate(rows)} for n, name in enumerate(("text", "label"))})
    ),
    "lines.json.xz": lambda path, rows: path.write_bytes(
        lzma.compress("\n".join(map(json.dumps, records(rows))).encode())
    ),
    "table.parquet": lambda path, rows: parquet.write_table(pyarrow.Table.from_pylist(records(rows)), path),
    "book.xlsx": workbook,
    "titled.xlsx": lambda path, rows: workbook(path, rows, ("Reviews, 2024",), ()),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_container_gives_the_same_rows(name, tmp_path, monkeypatch):
    monkeypatch.setattr(encoding, "_CHUNK_SIZE", 32)  # so that values straddle chunks
    WRITERS[name](tmp_path / name, ROWS)
    assert pairs(tmp_path / name) == ROWS


@SEEDED
@given(
    texts=st.lists(st.text(st.sampled_from("ab é€,;\t|\"'\n\\{"), max_size=12), min_size=3, max_size=8),
    delimiter=st.sampled_from(",;\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    ending=st.sampled_from(["\n", "\r\n"]),
    codec=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    compress=st.sampled_from([bytes, gzip.compress, bz2.compress, lzma.compress]),
    title=st.booleans(),
    spare=st.integers(0, 2),
)
def test_any_table_in_any_dialect_reads_back(
    tmp_path_factory, texts, delimiter, quoting, ending, codec, compress, title, spare
):
    rows = [(f"some words {text}.", ("yes", "no")[number % 2]) for number, text in enumerate(texts)]
    writer = csv.writer(buffer := io.StringIO(), delimiter=delimiter, quoting=quoting, lineterminator=ending)
    if title:
        writer.writerows([["My export"], []])
    writer.writerows([*row, *[""] * spare] for row in [("Text", " label"), *rows, ("", "")])
    (path := tmp_path_factory.getbasetemp() / "dialect.csv").write_bytes(compress(buffer.getvalue().encode(codec)))
    flags = {"encoding": codec} if codec == "cp1252" else {}  # random letters are in no language that tells it
    assert pairs(path, quotes="double", **flags) == rows
    # Where a text holds both a tab and a line break, its lines can pass for rows with stray quotes.
    if not (delimiter == "\t" and any("\t" in text and "\n" in text for text in texts)):
        assert pairs(path, **flags) == rows


def test_fasttext_lines(tmp_path):
    (path := tmp_path / "train.txt").write_text("__label__pos good, fun\n\n__label__neg\tso dull\nfine __label__pos\n")
    assert pairs(path) == [("good, fun", "pos"), ("so dull", "neg"), ("fine", "pos")]
    assert pairs(path, labelled=False)[0] == ("good, fun", None)
    path.write_text("__label__a __label__b text\n")
    with pytest.raises(NbmlmError, match="line 1: 2 labels"):
        pairs(path)


@pytest.fixture
def folders(tmp_path):
    for name in ("train/pos/é.txt", "train/neg/2.txt", "train/neg/.DS_Store", "train/pos/README.md", "test/pos/3.txt"):
        (path := tmp_path / "set" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    return tmp_path / "set"


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "bztar", "xztar"])
def test_an_archive_reads_as_its_folder(kind, folders, tmp_path):
    def documents(source):
        return [document[:3] for document in read(source, ReadOptions(), labelled=True)]

    assert documents(shutil.make_archive(tmp_path / "a", kind, folders, "train")) == documents(folders / "train")
    whole = shutil.make_archive(tmp_path / "b", kind, tmp_path, "set")
    assert documents(f"{whole}/train") == documents(f"{whole}/set/train") == documents(folders / "train")
    with pytest.raises(NbmlmError, match=f"such as {whole}/train"):
        documents(whole)
    assert documents(shutil.move(tmp_path / whole, tmp_path / "download") / "train") == documents(folders / "train")


def test_compressed_text_that_passes_for_a_tars_header_is_text(tmp_path):
    gzips_header = "\x1f\x8b\x08\x04time\x02\x03\xf4\x01"  # it announces 500 extra bytes, which the tar's header fills
    header = tarfile.TarInfo(gzips_header).tobuf(tarfile.USTAR_FORMAT, "latin-1")
    path = tmp_path / "a.txt.gz"
    path.write_bytes(header + gzip.compress(b"fine\ndull\n")[10:])
    assert tarfile.is_tarfile(path)
    assert [document.text for document in read(path, ReadOptions())] == ["fine", "dull"]


def test_a_table_that_holds_a_zips_last_mark_is_a_table(tmp_path):
    rows = [("PK\x05\x06 came with a scraped attachment", "bad"), ("fine", "good")]
    write_csv(tmp_path / "a.csv", rows)
    assert pairs(tmp_path / "a.csv") == rows


def test_a_tar_that_ends_between_two_files_is_not_taken_as_whole(folders, tmp_path):
    with tarfile.open(whole := shutil.make_archive(tmp_path / "a", "tar", folders, "train")) as archive:
        (tmp_path / "cut.tar").write_bytes((tmp_path / whole).read_bytes()[: archive.getmembers()[-1].offset])
    with pytest.raises(NbmlmError, match="cut short"):
        pairs(tmp_path / "cut.tar")


@pytest.mark.parametrize("name", ["../outside.txt", "{}/outside.txt", "link"])
def test_an_archive_writes_nothing_outside(name, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        member = tarfile.TarInfo(name.format(tmp_path))
        member.type, member.linkname = (tarfile.SYMTYPE, str(tmp_path)) if name == "link" else (tarfile.REGTYPE, "")
        archive.addfile(member, io.BytesIO())
    with pytest.raises(NbmlmError, match="leads out"):
        pairs(tmp_path / "a.tar")
    assert [path.name for path in tmp_path.iterdir()] == ["a.tar"]


@pytest.mark.parametrize("name", ["../outside.txt", "..\\outside.txt", "/outside.txt", "link"])
def test_a_zip_with_a_link_or_a_way_out_is_refused(name, tmp_path):
    member = zipfile.ZipInfo(name)
    member.external_attr = (stat.S_IFLNK if name == "link" else stat.S_IFREG) << 16
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr(member, "text")
    with pytest.raises(NbmlmError, match="is a link, or leads out"):
        pairs(tmp_path / "a.zip")


def test_a_link_is_refused_only_among_the_files_that_are_read(folders, tmp_path):
    (folders / "test/pos/link.txt").symlink_to("3.txt")
    archive = shutil.make_archive(tmp_path / "a", "tar", tmp_path, "set")
    assert pairs(f"{archive}/train") == pairs(folders / "train")
    with pytest.raises(NbmlmError, match="is a link"):
        pairs(f"{archive}/test")


def test_a_zip_from_windows_with_backslashes(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("set\\neg\\1.txt", "dull")
        archive.writestr("set\\pos\\1.txt", "fine")
    assert pairs(tmp_path / "a.zip") == [("dull", "neg"), ("fine", "pos")]


def test_a_file_that_is_packed_twice_is_refused(folders, tmp_path):
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        archive.add(folders / "train", "train")
        archive.add(folders / "test/pos/3.txt", "train/neg/2.txt")
    with pytest.raises(NbmlmError, match=r"'train/neg/2\.txt' twice"):
        pairs(tmp_path / "a.tar")


def test_json_as_scripts_write_it_and_the_line_of_a_fault(tmp_path):
    path = tmp_path / "a.json"
    records = '[{"text": "a\traw tab", "label": 1e3, "score": NaN},\n{"text": "cut \\ud83d", "label": 1.10},\n'
    path.write_text(records + "]")
    assert pairs(path) == [("a\traw tab", "1e3"), ("cut \ufffd", "1.10")]
    path.write_text(records + '{"text": broken}]')
    with pytest.raises(NbmlmError, match="line 3: not a JSON object"):
        pairs(path)


def test_rows_without_a_label_are_refused_or_counted(tmp_path):
    rows = sample_rows()[:60]
    path = write_csv(tmp_path / "a.csv", [*rows[:5], ("no label here", ""), *rows[5:]])
    fit = ["fit", "--train", path, "--method", "bon", "--out", tmp_path / "model"]
    assert "line 7: no label" in refusal(*fit) and "left out 1 rows" in nbmlm(*fit, "--skip-unlabeled").err
    assert nbmlm("predict", tmp_path / "model", path, "--out", tmp_path / "p.csv").status == 0
    report = json.loads(nbmlm("evaluate", tmp_path / "p.csv", "--gold", path, "--skip-unlabeled", "--json").out)
    assert report["n"] == 60 and report["accuracy"] > 0.95


def test_decomposed_accents_are_reported_or_composed_and_count_as_leaks(tiny_model, tmp_path):
    rows = [(f"{text} café", label) for text, label in sample_rows()[:60]]
    clean = write_csv(tmp_path / "a.csv", rows)
    apart = write_csv(tmp_path / "b.csv", [(unicodedata.normalize("NFD", text), label) for text, label in rows])

    def stored(source, *options):
        out = ["--tokenizer", tiny_model("roberta"), "--destdir", tmp_path / "data", "--overwrite"]
        return nbmlm("preprocess", "--train", source, "--valid", clean, *out, *options), (
            tmp_path / "data/train.bin"
        ).read_bytes()

    result, _ = stored(apart)
    assert "--compose-accents" in result.err and "60 valid texts" in result.out
    assert stored(apart, "--compose-accents")[1] == stored(clean)[1]


def test_a_field_of_megabytes(tmp_path):
    rows = [("word, " * 1_000_000, "a"), *ROWS]
    WRITERS["array.json"](tmp_path / "a.json", rows)
    assert pairs(write_csv(tmp_path / "a.csv", rows)) == pairs(tmp_path / "a.json") == rows


def test_limits_are_refused_under_a_cap_on_memory(tmp_path):
    for name, start, piece in (
        ("line.txt.gz", b"", b"a"),
        ("quote.csv.gz", b'text,label\n"', b"a" * 63 + b"\n"),
        ("a.json.gz", b'[{"text": "', b"a"),
    ):
        (tmp_path / name).write_bytes(gzip.compress(start) + gzip.compress(piece * (2**20 // len(piece))) * 100)
    (tmp_path / "bomb.txt.gz").write_bytes(gzip.compress(b"a b\n" * 2**18) * 4000)
    with (
        zipfile.ZipFile(tmp_path / "bomb.zip", "w", zipfile.ZIP_DEFLATED) as archive,
        archive.open("a/b.txt", "w") as file,
    ):
        file.writelines(bytes(2**20) for _ in range(260))
    for depth in (150, 500_000):
        (tmp_path / f"deep{depth}.jsonl").write_text(
            '{"text": "a", "label": "b", "x": ' + "[" * depth + "]" * depth + "}"
        )
    write_csv(tmp_path / "classes.csv", [("a text", f"c{number // 2}") for number in range(12_000)])
    code = """
import os, resource
from nbmlm_fairseq.cli.main import main
import nbmlm_fairseq.workflows.fit
used = int(open("/proc/self/statm").read().split()[0]) * os.sysconf("SC_PAGE_SIZE")
resource.setrlimit(resource.RLIMIT_AS, (used + 600 * 2**20,) * 2)
for name in sorted(os.listdir()):
    assert main(["fit", "--train", name, "--out", "model"]) == 1
"""
    errors = [line for line in run(sys.executable, "-c", code, cwd=tmp_path).splitlines() if "error:" in line]
    expected = {
        "a.json.gz": "20,000,000 char",
        "bomb.txt.gz": "200 times",
        "bomb.zip": "200 times",
        "classes.csv": "limit is 5,000",
        "deep150.jsonl": "100 deep",
        "deep500000.jsonl": "100 deep",
        "line.txt.gz": "20,000,000 char",
        "quote.csv.gz": "20,000,000 char",
    }
    for (name, limit), error in zip(expected.items(), errors, strict=True):
        assert name in error and limit in error


def damaged(content, generator):
    """Make one to three faults: a byte is inserted or replaced, 30 are lost, or the file is cut short."""
    content = bytearray(content)
    marks = list(b'\0\r\n\t",;[]{}\\\xff-9e#')
    for _ in range(generator.integers(1, 4)):
        at = generator.integers(len(content) + 1)
        mark = bytes([generator.choice(marks)])
        faults = [(at, mark), (at + 1, mark), (at + 30, b""), (len(content), mark)]
        end, replacement = faults[generator.integers(len(faults))]
        content[at:end] = replacement
    return bytes(content)


def repeatable_content(path):
    """Return a file of the format that ``path`` names. It holds no timestamp, so a seed always damages it alike."""
    files = {"pos/é.txt": b"fine", "neg/2.txt": b"dull"}
    content = io.BytesIO()
    if path.name == "a.tar.gz":
        with tarfile.open(fileobj=content, mode="w") as archive:
            for name, text in files.items():
                member = tarfile.TarInfo(name)
                member.size = len(text)
                archive.addfile(member, io.BytesIO(text))
        return gzip.compress(content.getvalue(), mtime=0)
    if path.name != "a.zip":
        WRITERS.get(path.name, write_csv)(path, ROWS)
        if path.suffix != ".xlsx":
            return path.read_bytes()
        with zipfile.ZipFile(path) as book:
            files = {
                name: re.sub(rb"\d{4}-[\d-]+T[\d:]+", b"2020-01-01T00:00:00", book.read(name))
                for name in book.namelist()
            }
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in files.items():
            archive.writestr(zipfile.ZipInfo(name), text, zipfile.ZIP_DEFLATED)
    return content.getvalue()


@pytest.mark.parametrize("name", [*WRITERS, "a.csv", "a.tsv", "a.zip", "a.tar.gz"])
def test_a_damaged_file_is_read_or_refused_but_never_crashes(name, tmp_path, rounds=60):
    path = tmp_path / name
    generator = np.random.default_rng(0)
    content = repeatable_content(path)
    refused = 0
    for _ in range(rounds):
        path.write_bytes(damaged(content, generator))
        try:
            assert all(isinstance(text, str) and label for text, label in pairs(path))
        except NbmlmError as error:
            refused += 1
            assert name in str(error)
    assert refused


def test_a_damaged_weight_table_is_read_or_refused(bert_data, tmp_path, rounds=300):
    content, generator = (bert_data / "nb_weights.tsv").read_bytes()[:400], np.random.default_rng(0)
    vocabulary, refused = DataDirectory(bert_data).vocabulary, 0
    for _ in range(rounds):
        (tmp_path / "t.tsv").write_bytes(damaged(content, generator))
        try:
            assert np.isfinite(read_table(tmp_path / "t.tsv", vocabulary)).sum() == len(vocabulary)
        except NbmlmError:
            refused += 1
    assert 0 < refused < rounds


def test_the_amazon_and_yelp_samples_have_their_counts():
    texts = [text for text, _ in pairs(shared("amazon/movies_and_tv.json.gz"), labelled=False)]
    long = [text for text in texts if len(text) >= 500]
    assert (len(texts), len(long), len(set(long))) == (4016, 1268, 1246)
    assert [len(pairs(shared(f"yelp/{name}.csv"))) for name in ("train", "dev", "test")] == [6] * 3


@pytest.mark.parametrize(
    ("name", "content", "texts"),
    [
        ("a.json", '{"message": "It went well", "data": [{"text": "a"}, {"text": "b"}]}', ["a", "b"]),
        ("a.jsonl", '{"text": "word", "entities": [{"text": "or"}]}', ["word"]),
        ("indented", '{\n  "text": "a"\n}\n{\n  "text": "b"\n}\n', ["a", "b"]),
    ],
)
def test_the_documents_of_json_are_found(name, content, texts, tmp_path):
    (tmp_path / name).write_text(content)
    assert [text for text, _ in pairs(tmp_path / name, labelled=False)] == texts


def test_quotes_that_may_be_stray_are_pointed_out(tmp_path, caplog):
    (path := tmp_path / "a.csv").write_text('text,label\n"Great film,pos\nso dull,neg\nit is 5",pos\n')
    assert len(pairs(path)) == 1 and "--quotes" in caplog.text
    assert [label for _, label in pairs(path, quotes="none")] == ["pos", "neg", "pos"]


def test_cells_and_classes_that_look_like_something_else(folders, tmp_path):
    workbook(tmp_path / "a.xlsx", [("=) so good", "=A1"), ("fun _xD83D__xDE00_", "b"), *ROWS])
    assert pairs(tmp_path / "a.xlsx")[:2] == [("=) so good", "=A1"), ("fun \U0001f600", "b")]
    (folders / "train/neg").rename(folders / "train/license")
    assert [label for _, label in pairs(folders / "train")] == ["license", "pos"]
