"""--overwrite deletes only files that we wrote and that nobody has changed, and every output follows the umask."""

import os
import shutil
import stat
from pathlib import Path

import pytest
from helpers import ROOT, nbmlm, refusal

from nbmlm_fairseq import NbmlmError, TextClassifier
from nbmlm_fairseq.files import new_file, new_folder, work_folder
from nbmlm_fairseq.fit import run

V1, V2 = ROOT / "tests/stored/v1", ROOT / "tests/stored/v2"
TRAIN = ["--train", V2 / "train.csv"]
FIT = ["fit", *TRAIN, "--method", "bon"]
# Each command ends where the folder's name goes.
FOLDER_COMMANDS = {
    "model": [*FIT, "--out"],
    "report": [*FIT, "--seed", 2, "--out", "other model", "--report"],
    "data": ["preprocess", *TRAIN, "--ngrams", 1, "--destdir"],
    "export": ["convert", V2 / "tuned.pt"],
}
# Each command comes with the name of its file, and with a change that makes it write something else.
FILE_COMMANDS = {
    "p.csv": (["predict", V2 / "centroids", V2 / "texts.csv", "--out"], ["--keep-columns"]),
    "w.tsv": (["weights", V2 / "ngrams", "--out"], ["--min-df", 4]),
    "m.png": (["inspect", V1 / "subwords", "--plot"], ["--temperature", 2]),
}
MINE = "work of my own\n"


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def succeed(*args):
    result = nbmlm(*args)
    assert result.status == 0, result.err
    return result.err


def put(*names):
    for name in names:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        with open(name, "a") as file:
            file.write(MINE)


def files_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in Path(folder).rglob("*") if path.is_file())


def mine():
    """Return the files that hold what ``put`` wrote."""
    return [name for name in files_in(".") if MINE.encode() in Path(name).read_bytes()]


def copy(source, destination):
    """Copy as cp -r does, without the times."""
    shutil.copytree(source, destination, copy_function=shutil.copyfile)


@pytest.mark.parametrize(
    ("kind", "marker"),
    [
        ("model", "model.json"),
        ("report", "held_out.csv"),
        ("report", "report.html"),
        ("data", "manifest.json"),
        ("export", "config.json"),
    ],
)
def test_a_file_with_our_name_does_not_make_a_folder_ours(kind, marker):
    put("out/src/thesis.py")
    Path("out", marker).write_text('{"format_version": 1, "checksums": {}}')
    assert "not made by this command" in refusal(*FOLDER_COMMANDS[kind], "out", "--overwrite")
    assert files_in(".") == sorted([f"out/{marker}", "out/src/thesis.py"])


def test_an_unrelated_fingerprint_does_not_make_a_folder_ours():
    put("out.stages/fingerprint", "out.stages/data/train.bin")
    assert "in the way" in refusal(*FIT, "--out", "out", "--overwrite")
    assert mine() == ["out.stages/data/train.bin", "out.stages/fingerprint"]


@pytest.mark.parametrize(
    ("kind", "edited"),
    [("model", "model.json"), ("report", "held_out.csv"), ("data", "nb_weights.tsv"), ("export", "README.md")],
)
def test_what_was_added_to_a_folder_or_changed_in_it_is_kept(kind, edited):
    command = [*FOLDER_COMMANDS[kind], "out", "--overwrite"]
    succeed(*FOLDER_COMMANDS[kind], "first")
    copy("first", "out")
    Path("out/.DS_Store").touch()
    assert "kept as" not in succeed(*command) and files_in("out") == files_in("first")

    put("out/notes.txt", "out/bon/notes.txt", "out/.git/refs/main", f"out/{edited}")
    Path("out/link").symlink_to("../first")
    kept = edited.replace(".", ".kept-1.")
    assert f"kept as {kept}" in succeed(*command)
    assert "kept as" not in succeed(*command)
    assert mine() == sorted(["out/notes.txt", "out/bon/notes.txt", "out/.git/refs/main", f"out/{kept}"])
    assert Path("out/link").is_symlink() and set(files_in("first")) < set(files_in("out"))


@pytest.mark.parametrize(
    ("kind", "stored", "editable"),
    [
        ("model", V1 / "dv+bon", []),
        ("model", V1 / "nb-mlm+bon", []),
        ("model", V2 / "dv+bon+sentence", []),
        ("report", V2 / "report", ["held_out.csv", "to_label.csv"]),
        ("data", V1 / "subwords", ["nb_weights.tsv"]),
        ("data", V2 / "ngrams", ["nb_weights.tsv"]),
        ("export", V2 / "exported", ["README.md"]),
    ],
)
def test_a_folder_of_an_earlier_release_is_replaced_but_for_what_people_wrote(kind, stored, editable):
    copy(stored, "out")
    put("out/notes.txt", *(f"out/{name}" for name in editable))
    succeed(*FOLDER_COMMANDS[kind], "fresh")
    succeed(*FOLDER_COMMANDS[kind], "out", "--overwrite")
    kept = ["notes.txt", *(name.replace(".", ".kept-1.") for name in editable)]
    assert files_in("out") == sorted(files_in("fresh") + kept)
    assert mine() == sorted(f"out/{name}" for name in kept)


def test_the_estimator_keeps_files_too():
    model = TextClassifier.load(V2 / "centroids")
    model.save("out")
    put("out/notes.txt", "other/model.json")
    model.save("out", overwrite=True)
    with pytest.raises(NbmlmError, match="even overwrite=True"):
        model.save("other", overwrite=True)
    assert mine() == ["other/model.json", "out/notes.txt"]


def test_a_table_that_we_wrote_again_is_still_ours():
    succeed(*FOLDER_COMMANDS["data"], "first")
    assert "kept as" not in succeed("weights", "first", "--min-df", 4, "--overwrite")
    copy("first", "out")
    assert "kept as" not in succeed(*FOLDER_COMMANDS["data"], "out", "--overwrite")


@pytest.mark.parametrize("name", FILE_COMMANDS)
def test_a_file_is_replaced_if_it_is_ours_and_else_kept(name):
    command, change = FILE_COMMANDS[name]
    succeed(*command, name)
    succeed(*command, name, *change, "--overwrite")
    assert os.listdir() == [name]
    put(name)
    kept = name.replace(".", ".kept-1.")
    assert f"kept as {kept}" in succeed(*command, name, "--overwrite")
    assert mine() == [kept] and len(os.listdir()) == 2


def test_no_kept_file_replaces_another_and_an_equal_file_is_not_kept():
    for content in ("one", "two", "ours", ""):
        Path("a.txt").write_text(content)
        with new_file(Path("a.txt")) as path:
            path.write_text("ours")
    assert [Path(name).read_text() for name in files_in(".")] == ["one", "two", "ours"]


def test_files_that_appear_during_a_fit_are_kept_and_so_is_the_model(monkeypatch):
    def fit_classifier(*args, real=run.fit_classifier):
        put("out/notes.txt", "report/notes.txt", "out.stages/notes.txt")
        return real(*args)

    with monkeypatch.context() as patch:
        patch.setattr(run, "fit_classifier", fit_classifier)
        succeed(*FIT, "--out", "out", "--report", "report")
    succeed("predict", "out", V2 / "texts.csv")
    succeed(*FIT, "--out", "out", "--seed", 2, "--overwrite")
    assert mine() == ["out.kept-1/notes.txt", "out.stages/notes.txt", "report.kept-1/notes.txt"]


def test_starting_work_again_deletes_only_the_work():
    with work_folder(Path("out"), "1" * 32, overwrite=False):
        copy(V2 / "subwords", "out/data")
        Path("out/runs/nb-seed1/adapt").mkdir(parents=True)
        Path("out/runs/nb-seed1/adapt/checkpoint_last.pt").touch()
        for name in ("report.html", "report.json"):
            with new_file(Path("out", name)) as path:
                path.write_text("a report")
    put("out/train.jsonl", "out/data/notes.txt", "out/report.html")
    succeed(*FIT, "--out", "out/model")
    assert "not made by this command" in refusal(*FOLDER_COMMANDS["report"], "out", "--overwrite")
    with work_folder(Path("out"), "2" * 32, overwrite=True):
        assert mine() == ["out/data.kept-1/notes.txt", "out/report.kept-1.html", "out/train.jsonl"]
        assert sorted(os.listdir("out")) == ["data.kept-1", "fingerprint", "model", "report.kept-1.html", "train.jsonl"]


def test_files_that_a_killed_run_had_yet_to_move_are_brought_back():
    copy(V2 / "centroids", "out")
    copy(V2 / "compact", ".out.partial-x/old")
    put(".out.partial-x/old/notes.txt")
    os.utime(".out.partial-x", (0, 0))
    with pytest.raises(KeyboardInterrupt), new_folder(Path("out"), True, "model.json"):
        raise KeyboardInterrupt
    assert mine() == ["out/notes.txt"] and not Path("out/dv").exists()


@pytest.mark.parametrize("umask", [0o002, 0o027])
def test_every_output_follows_the_umask(umask, tiny_model):
    sentence = ["--method", "sentence", "--sentence-encoder", V2 / "sentence/sentence"]
    roberta = tiny_model("roberta")
    before = os.umask(umask)
    try:
        for name, command in FOLDER_COMMANDS.items():
            succeed(*command, name)
        for name, (command, _) in FILE_COMMANDS.items():
            succeed(*command, name)
        succeed("fit", *TRAIN, *sentence, "--keep-stages", "--out", "sentence")
        succeed("convert", roberta, "new/roberta.pt")
        succeed("embed", V2 / "compact", V2 / "texts.csv", "--out", "v.npz")
        TextClassifier.load(V2 / "nb-mlm+bon").save("saved")
    finally:
        os.umask(before)
    modes = {path: stat.S_IMODE(path.stat().st_mode) for path in Path().rglob("*")}
    assert modes == {path: (0o777 if path.is_dir() else 0o666) & ~umask for path in modes}
    assert sum(path.suffix == ".safetensors" for path in modes) == 3
