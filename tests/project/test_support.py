"""What the other tests rely on: fixtures that repeat, the fork server, and the choice of tests for ``make check``."""

import hashlib
import json
import os
import signal
import subprocess
import sys

import fork_server
import pytest
import tiny
from helpers import ENVIRONMENT, ROOT, run, wait_until
from sentencepiece import SentencePieceProcessor


def digest(tokenizer):
    vocabulary = json.dumps(tokenizer.get_vocab(), sort_keys=True)
    return hashlib.sha256(vocabulary.encode()).hexdigest()[:12]


def test_the_vocabularies_are_fixed(bpe, wordpiece):
    """A seed fixes a test only if its token ids are fixed too."""
    assert (digest(bpe), digest(wordpiece)) == ("255ce6d52428", "a78f3e8eac5f")


def test_the_sentencepiece_model_repeats(sentencepiece_model, texts, tmp_path):
    """Its scores are sums of floats, so it is held fixed on one machine, and not across machines."""

    def pieces(path):
        model = SentencePieceProcessor(model_file=str(path))
        return [(model.id_to_piece(i), model.get_score(i)) for i in range(len(model))]

    assert pieces(tiny.sentencepiece_model(texts, tmp_path)) == pieces(sentencepiece_model)


@pytest.fixture
def command(tmp_path):
    """Return a function that makes a Python script which the fork server takes for nbmlm."""
    if not os.environ.get(fork_server.ADDRESS_VARIABLE):
        pytest.skip("the fork server is off")

    def make(code):
        (tmp_path / "nbmlm").write_text(f"import os, signal, sys, time\n{code}")
        return [sys.executable, tmp_path / "nbmlm"]

    return make


def test_a_fork_has_the_callers_arguments_folder_variables_and_streams(command, tmp_path):
    script = command("print(sys.argv[1:], os.getcwd(), os.environ['WORD'], input()); sys.exit('the error')")
    output = run("env", "WORD=variable", *script, "a b", cwd=tmp_path, stdin="input", ok=False)
    assert output == f"['a b'] {tmp_path} variable input\nthe error\n"


def test_only_a_fork_has_imports_and_none_of_them_is_ours(command):
    script = command("print('torch' in sys.modules, 'nbmlm_fairseq' in sys.modules)")
    assert run(*script) == "True False\n"
    assert run(*script, fresh=True) == run(*script, WORD="variable") == "False False\n"


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGTERM, 7), (signal.SIGUSR1, -signal.SIGUSR1), (signal.SIGKILL, -signal.SIGKILL)]
)
def test_a_signal_reaches_the_fork(number, status, command, tmp_path):
    script = command("signal.signal(signal.SIGTERM, lambda *_: sys.exit(7)); os.mkdir('ready'); time.sleep(100)")
    process = subprocess.Popen(script, cwd=tmp_path, stdout=subprocess.PIPE)
    wait_until((tmp_path / "ready").exists, process)
    process.send_signal(number)
    process.communicate(timeout=60)  # the pipe stays open for as long as the fork lives
    assert process.returncode == status


def test_make_check_skips_a_test_however_it_reaches_for_fairseq(tmp_path):
    (tmp_path / "test_ways.py").write_text("""
import sys
from helpers import run
def test_import(): import fairseq
def test_command(): run("fairseq-train", "--help")
def test_script(): run("bash", "-c", "fairseq-hydra-train --help")
def test_neither(): run(sys.executable, "-c", "import json")
""")
    variables = {"NBMLM_TEST_NO_FAIRSEQ": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    variables["PYTHONPATH"] = os.pathsep.join([ENVIRONMENT["PYTHONPATH"], str(ROOT / "tests")])
    done = subprocess.run(
        [sys.executable, "-m", "pytest"], cwd=tmp_path, env=ENVIRONMENT | variables, capture_output=True, text=True
    )
    assert "1 passed, 3 skipped" in done.stdout, done.stdout
