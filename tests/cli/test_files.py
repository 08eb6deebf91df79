"""One run at a time writes to a place, and the lock leaves nothing behind."""

import errno
import os
import subprocess
import sys

import pytest
from helpers import ENVIRONMENT

from nbmlm_fairseq import NbmlmError
from nbmlm_fairseq.files import exclusive, new_file, new_folder, work_folder

ONE, TWO = "1" * 32, "2" * 32  # identities of work
HOLD_THE_LOCK = """
import sys
from pathlib import Path
from nbmlm_fairseq.files import exclusive
with exclusive(Path(sys.argv[1])):
    print("locked", flush=True)
    sys.stdin.read()
"""


def everything_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


def test_a_second_run_is_refused_until_the_first_is_killed(tmp_path):
    command = [sys.executable, "-c", HOLD_THE_LOCK, tmp_path]
    with subprocess.Popen(command, env=ENVIRONMENT, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as first:
        assert first.stdout.readline() == "locked\n"
        with pytest.raises(NbmlmError, match="Another run is writing"), exclusive(tmp_path):
            pass
        first.kill()
        first.wait()
    with exclusive(tmp_path):
        assert everything_in(tmp_path) == []


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EBADF])
def test_a_file_system_without_locks_does_not_stop_the_work(number, tmp_path, monkeypatch):
    attempts = []

    def flock(descriptor, operation):
        attempts.append(operation)
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("fcntl.flock", flock)
    with new_file(tmp_path / "a.txt") as path:
        path.write_text("whole")
    assert attempts and (tmp_path / "a.txt").read_text() == "whole"


def test_nothing_is_left_in_or_beside_a_finished_output(tmp_path):
    with new_folder(tmp_path / "model", overwrite=False, marker="model.json") as folder:
        (folder / "model.json").touch()
    with work_folder(tmp_path / "stages", ONE, overwrite=False):
        assert everything_in(tmp_path / "stages") == ["fingerprint"]
    assert everything_in(tmp_path) == ["model", "model/.nbmlm.json", "model/model.json", "stages", "stages/fingerprint"]


def test_a_work_folder_may_be_deleted_by_the_run_that_holds_it(tmp_path):
    with work_folder(tmp_path / "stages", ONE, overwrite=False):
        (tmp_path / "stages/fingerprint").unlink()
        (tmp_path / "stages").rmdir()
    assert everything_in(tmp_path) == []


def test_work_is_kept_only_for_the_same_identity(tmp_path):
    with work_folder(tmp_path, ONE, overwrite=False):
        (tmp_path / "accuracies.json").touch()
    with work_folder(tmp_path, ONE, overwrite=True):
        assert (tmp_path / "accuracies.json").exists()
    with pytest.raises(NbmlmError, match="other data or settings"), work_folder(tmp_path, TWO, overwrite=False):
        pass
    with work_folder(tmp_path, TWO, overwrite=True):
        assert everything_in(tmp_path) == ["fingerprint"]
