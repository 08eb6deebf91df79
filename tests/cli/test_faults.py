"""Each fault gets one message, and what was there before still opens."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys

import pytest
from helpers import ENVIRONMENT, SAMPLE, masked_lm_options, nbmlm, refusal, run, train_refusal, wait_until

from nbmlm_fairseq.files import new_folder

FIT = ["fit", "--train", SAMPLE, "--method", "bon", "--overwrite", "--out"]


@pytest.fixture
def model(tmp_path):
    """Yield a model's folder. After the test, check that the model still gives the same answers."""
    assert nbmlm(*FIT, tmp_path / "model").status == 0
    before = nbmlm("predict", tmp_path / "model", SAMPLE).out
    yield tmp_path / "model"
    assert nbmlm("predict", tmp_path / "model", SAMPLE).out == before


def heed_interrupts():
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs inherit it ignored


def started(*command, stdout=subprocess.PIPE):
    """Start nbmlm in a fresh process."""
    streams = {"stdin": subprocess.PIPE, "stdout": stdout, "stderr": subprocess.PIPE}
    command = ["nbmlm", *map(str, command)]
    return subprocess.Popen(command, env=ENVIRONMENT, text=True, preexec_fn=heed_interrupts, **streams)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_keeps_the_old_directory_and_bars_a_second_run(number, ngram_data, tmp_path):
    data = shutil.copytree(ngram_data, tmp_path / "data")
    command = ["preprocess", "--ngrams", 2, "--destdir", data, "--overwrite", "--train"]
    process = started(*command, "-")  # it waits for its input
    wait_until(lambda: any(tmp_path.glob(".data.partial-*/new/*")), process)
    assert "Another run is writing" in refusal(*command, SAMPLE)
    process.send_signal(number)
    process.wait(60)
    _, errors = process.communicate()
    assert (data / "train.bin").read_bytes() == (ngram_data / "train.bin").read_bytes() and "Traceback" not in errors
    if number != signal.SIGKILL:
        assert process.returncode == 130 and "Nothing was replaced" in errors and os.listdir(tmp_path) == ["data"]
    assert nbmlm(*command, SAMPLE).status == 0


def test_a_kill_between_the_two_renames_is_mended_by_the_next_run(model):
    """The ``model`` fixture checks that the model is back."""
    scratch = model.with_name(".model.partial-x")
    scratch.mkdir()
    model.rename(scratch / "old")
    with pytest.raises(KeyboardInterrupt), new_folder(model, True, "model.json"):
        raise KeyboardInterrupt


def test_no_room_to_write(model):
    limited = ["bash", "-c", 'ulimit -f 20; exec "$@"', "-"]
    output = run(*limited, "nbmlm", *FIT, model, ok=False, PYTHONDONTWRITEBYTECODE="1")  # or a .pyc may be cut short
    assert "No room is left" in output and "Traceback" not in output


def test_a_destination_that_cannot_be_written(model):
    assert "Cannot write" in refusal("predict", model, SAMPLE, "--out", model / "model.json/p.csv")
    assert "Cannot write" in refusal(*FIT, model / "model.json/model")


def test_a_closed_pipe_is_quiet(model):
    reading_end, writing_end = os.pipe()
    os.close(reading_end)
    process = started("predict", model, SAMPLE, stdout=writing_end)
    os.close(writing_end)
    assert process.wait(60) == 128 + signal.SIGPIPE and "Error" not in process.stderr.read()


def test_no_network(tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        _, port = closed.getsockname()
        offline = {"HF_ENDPOINT": f"http://127.0.0.1:{port}", "HF_HOME": str(tmp_path), "no_proxy": "*"}
        output = run("nbmlm", "convert", "someone/model", tmp_path / "a.pt", ok=False, **offline)
    assert "the hub cannot be reached" in output and "Retrying" not in output and "Traceback" not in output


@pytest.mark.parametrize("method", ["bon", "dv"])
def test_each_file_of_a_model_cut_short(method, tmp_path):
    model = tmp_path / "model"
    assert nbmlm(*FIT, model, "--method", method, "--epochs", 1).status == 0
    for path in filter(os.path.isfile, model.rglob("[!.]*")):  # loading does not read the hidden record
        content = path.read_bytes()
        for size in (0, len(content) // 2):
            path.write_bytes(content[:size])
            assert "damaged" in refusal("predict", model, SAMPLE), path
        path.write_bytes(content)
    (model / "model.json").write_text(json.dumps({"format_version": 4}))
    assert "Upgrade" in refusal("predict", model, SAMPLE)


@pytest.mark.parametrize("name", ["manifest.json", "dict.txt", "train.bin", "train.idx", "nb_weights.tsv"])
def test_a_data_directory_cut_short(name, bert_data, tmp_path):
    data = shutil.copytree(bert_data, tmp_path / "data")
    (data / name).write_bytes((bert_data / name).read_bytes()[:70])
    assert name in refusal("inspect", data)


def test_no_code_is_run_from_a_model(tmp_path):
    import numpy as np
    import torch

    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": Payload()}, tmp_path / "a.pt")
    assert "could run code" in refusal("predict", tmp_path / "a.pt", SAMPLE)
    assert nbmlm(*FIT, tmp_path / "model").status == 0
    np.savez(tmp_path / "model/bon/weights.npz", plain=np.array([Payload()]))
    assert "damaged" in refusal("predict", tmp_path / "model", SAMPLE) and not (tmp_path / "ran").exists()


@pytest.mark.skipif(sys.version_info < (3, 11), reason="fairseq needs no hook there")
def test_doctor_says_what_to_do():
    output = run("nbmlm", "doctor", ok=False, NBMLM_NO_HOOK="1")
    assert "Unset NBMLM_NO_HOOK" in output and "GPUs              none" in output
    assert os.path.exists(nbmlm("doctor", "--config-dir").out.strip() + "/tapt.yaml")


def test_help_imports_nothing_heavy():
    code = "import sys; from nbmlm_fairseq.cli.main import build_parser; build_parser(); print('numpy' in sys.modules)"
    assert run(sys.executable, "-c", code).strip() == "False"


def test_a_save_dir_that_cannot_be_written(bert_data, tiny_model):
    model = ["--arch", "hf_encoder", "--hf-model", tiny_model("bert"), "--save-dir", bert_data / "dict.txt/run"]
    assert "Cannot write" in train_refusal(masked_lm_options(bert_data, *model))


@pytest.mark.parametrize("writable", [True, False])
def test_compiled_code_is_kept_outside_the_package_or_not_at_all(writable, tmp_path):
    caches = {"XDG_CACHE_HOME": str(tmp_path if writable else SAMPLE), "NUMBA_CACHE_DIR": ""}
    caches |= {"NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator"}  # root could write to numba's other places
    script = "import numpy; from nbmlm_fairseq.vectors.kernel import randomize; "
    output = run(sys.executable, "-c", script + "randomize(numpy.zeros((1, 16), 'f'), 2, 1.0, 0)", **caches)
    assert output.count("Set NUMBA_CACHE_DIR") == (0 if writable else 1)
    assert any(tmp_path.glob("nbmlm/*/*.nbi")) == writable
