"""Spares the tests' commands their imports, which take several times as long as a toy training run.

One server imports the libraries, once. A command such as ``fairseq-train`` is started in the usual way, by a test, a
script or ``nbmlm fit``. Before it imports anything, sitecustomize.py hands it over: the server forks, and the fork runs
the command's own script with its arguments, folder, environment and streams. The first process only waits, passes
signals on, and ends with the fork's status.

The server imports nothing of this project, so ``--user-dir`` has all its work to do. But a fork has one thread and no
GPU, and gets neither the caller's limits nor the effect of variables that libraries read as they are imported.
``helpers.run`` says how to get a fresh process. NBMLM_TEST_FRESH=1 switches the server off.

Every Python that the tests start imports this module, so what only the server needs is imported inside functions.
"""

import contextlib
import importlib
import json
import os
import signal
import socket
import sys
import threading

import without_fairseq

ADDRESS_VARIABLE = "NBMLM_TEST_FORK_SERVER"

_COMMANDS = {"nbmlm", "fairseq-train", "fairseq-hydra-train", "fairseq-preprocess", "fairseq-validate"}
_LIBRARIES = [
    "torch._dynamo",  # which every optimizer imports
    "transformers.models.auto.modeling_auto",
    "transformers.models.auto.tokenization_auto",
    "transformers.models.bert.modeling_bert",
    "transformers.models.roberta.modeling_roberta",
    "sklearn.linear_model",
    "sentence_transformers",
    "scipy.stats",
    "matplotlib.figure",
    "numba",
    "onnx",
    "torch.onnx",
]
_STREAMS = [0, 1, 2]
_FORK_VARIABLES = {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}


# In pytest's process


@contextlib.contextmanager
def running():
    """Run a server, and have the commands that this process starts from now on use it."""
    import subprocess
    import tempfile

    with tempfile.TemporaryDirectory(prefix="nbmlm-") as folder:  # only this user may enter it
        address = os.path.join(folder, "socket")
        with socket.create_server(address, family=socket.AF_UNIX) as listener:
            server = subprocess.Popen(
                [sys.executable, __file__, str(listener.fileno())],
                pass_fds=[listener.fileno()],
                env=os.environ | _FORK_VARIABLES,
                stdin=subprocess.PIPE,  # it ends when this closes, so it never outlives pytest
                stdout=subprocess.PIPE,  # Python then sets sys.stdout up as it does for a test's command
                start_new_session=True,  # or a fork would get each Ctrl-C twice
            )
        os.environ[ADDRESS_VARIABLE] = address
        with server:
            yield
        del os.environ[ADDRESS_VARIABLE]


# In the command's first process


def can_take_this_command():
    return bool(os.environ.get(ADDRESS_VARIABLE)) and os.path.basename(sys.argv[0]) in _COMMANDS


def hand_over():
    """Have a fork of the server run this process's command, and return its exit status."""
    request = {"argv": sys.argv, "folder": os.getcwd(), "environment": dict(os.environ)}
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(os.environ[ADDRESS_VARIABLE])
        socket.send_fds(connection, [b"\0"], _STREAMS)
        connection.sendall(json.dumps(request).encode() + b"\n")
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
            signal.signal(number, lambda received, _: connection.send(bytes([received])))
        status = int(connection.makefile().readline())
    if status < 0:  # a signal ended the fork, so it must end this process too
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
        signal.raise_signal(-status)
    return status


# In the server and its forks


def _serve(listener):
    """Accept commands until pytest ends. This returns only in a fork, with the command that it is to run."""
    import select

    imported = False
    while True:
        ready, _, _ = select.select([listener, sys.stdin], [], [])
        _reap_children()
        if sys.stdin in ready:
            os._exit(0)
        if not imported:  # only now, as many runs of pytest start no command
            _import_libraries()
            imported = True
        connection, _ = listener.accept()
        with connection:
            if os.fork() == 0:
                listener.close()
                return _supervise(connection)


def _reap_children():
    with contextlib.suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG) != (0, 0):
            pass


def _import_libraries():
    import gc
    import logging

    logging.disable(logging.INFO)
    for name in _LIBRARIES:
        importlib.import_module(name)
    if not without_fairseq.ASKED:
        importlib.import_module("fairseq")
    sys.modules["numba"].njit(lambda: 0)()  # numba imports most of itself at its first call
    # fairseq has set logging up, which would make the commands' own set-up do nothing.
    logging.root.handlers.clear()
    logging.root.setLevel(logging.WARNING)
    logging.disable(logging.NOTSET)
    gc.freeze()


def _supervise(connection):
    """Fork again. The child returns the request and its streams; the parent stays to report how the child ends."""
    _, streams, _, _ = socket.recv_fds(connection, 1, len(_STREAMS))
    incoming = connection.makefile("rb")
    request = json.loads(incoming.readline())
    child = os.fork()
    if child == 0:
        incoming.close()
        return request, streams

    def pass_signals_on():
        with contextlib.suppress(OSError):
            while number := incoming.read(1):
                os.kill(child, ord(number))
            os.kill(child, signal.SIGKILL)  # the first process was killed, as by a test's time limit

    try:
        threading.Thread(target=pass_signals_on, daemon=True).start()
        _, status = os.waitpid(child, 0)
        connection.sendall(b"%d\n" % os.waitstatus_to_exitcode(status))
    finally:
        os._exit(0)


def _become(request, streams):
    """Make this fork look like the process that the caller started."""
    import warnings

    for stream, number in zip(streams, _STREAMS, strict=True):
        os.dup2(stream, number)
        os.close(stream)
    os.chdir(request["folder"])
    os.environ.clear()
    os.environ.update(request["environment"] | _FORK_VARIABLES)
    sys.argv = request["argv"]
    sys.path[0] = os.path.dirname(sys.argv[0])
    warnings._processoptions(filter(None, os.environ.get("PYTHONWARNINGS", "").split(",")))
    # If all forks began with the same generators, a run that forgot its seed would still repeat.
    sys.modules["numpy"].random.seed()
    sys.modules["torch"].seed()


def _run_script():
    """Run the command. If it succeeds, end as Python does, but spare the half second of taking each module apart."""
    import atexit
    import runpy

    try:
        runpy.run_path(sys.argv[0], run_name="__main__")
    except SystemExit as stop:
        if stop.code:
            raise
    threading._shutdown()
    atexit._run_exitfuncs()
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)


if __name__ == "__main__":
    request, streams = _serve(socket.socket(fileno=int(sys.argv[1])))
    _become(request, streams)
    _run_script()
