"""Signals, several launchers, and Slurm where a cluster answers."""

import os
import shutil
import signal
import socket
import subprocess
import time

import pytest
from helpers import (
    ENVIRONMENT,
    NO_GPU,
    ROOT,
    SAMPLE,
    assert_same_weights,
    logged,
    masked_lm_options,
    run,
    train_refusal,
    wait_until,
)
from omegaconf import OmegaConf

from nbmlm_fairseq.tasks.transformer.update_size import share_batch

HAS_SLURM = shutil.which("sinfo") and os.path.exists(os.environ.get("SLURM_CONF", "/etc/slurm/slurm.conf"))
slurm = pytest.mark.skipif(
    not (HAS_SLURM and os.environ.get("NBMLM_TEST_SLURM")), reason="set NBMLM_TEST_SLURM=1 on a cluster"
)


def started(*command, output, cwd, **variables):
    """Start a fresh process in a group of its own. ``output`` is a file, or ``subprocess.PIPE`` for a small pipe."""
    return subprocess.Popen(
        list(map(str, command)),
        cwd=cwd,
        env=ENVIRONMENT | NO_GPU | variables,
        stdout=output,
        stderr=subprocess.STDOUT,
        bufsize=0,
        pipesize=4096,
        start_new_session=True,
    )


def terminated_at(text, process):
    """Send SIGTERM to the process's group once it has printed the text, and return all that it prints.

    The process waits whenever its small pipe is full, so it cannot run far ahead, however busy the machine is.
    """
    printed = bytearray()

    def has_printed_it():
        printed.extend(process.stdout.read(4096) or b"")
        return text.encode() in printed

    os.set_blocking(process.stdout.fileno(), False)
    try:
        wait_until(has_printed_it, process)
    except AssertionError:
        process.kill()
        print(printed.decode(errors="replace"))
        raise
    os.killpg(process.pid, signal.SIGTERM)
    rest, _ = process.communicate(timeout=100)
    return (printed + rest).decode()


@pytest.mark.long
def test_sigterm_to_every_process_saves_and_the_run_goes_on_exactly(roberta_data, roberta_checkpoint, tmp_path):
    options = masked_lm_options(roberta_data, "--arch", "roberta_base", "--finetune-from-model", roberta_checkpoint)
    options += ["--max-update", 150, "--batch-size", 2, "--num-workers", 2, "--snapshots", "3,108"]
    run("fairseq-train", *options, "--save-dir", tmp_path / "a")

    command = ["fairseq-train", *options, "--save-dir", tmp_path / "b"]
    process = started(*command, output=subprocess.PIPE, cwd=tmp_path)
    stopped = terminated_at('"num_updates": "5"', process)
    assert process.returncode == 128 + signal.SIGTERM and "Traceback" not in stopped

    last_update = logged(stopped, "train_inner", "num_updates")[-1]
    assert logged(run(*command), "train_inner", "num_updates")[0] == last_update + 1
    assert_same_weights(tmp_path / "a", tmp_path / "b")
    assert sorted(path.name for path in (tmp_path / "b").glob("snap*")) == ["snapshot_108.pt", "snapshot_3.pt"]


def test_a_save_directory_in_use_is_refused(roberta_data, roberta_checkpoint, tmp_path):
    from nbmlm_fairseq.files import exclusive

    options = masked_lm_options(roberta_data, "--arch", "roberta_base", "--finetune-from-model", roberta_checkpoint)
    with exclusive(tmp_path):
        assert "Another run" in train_refusal([*options, "--save-dir", tmp_path, "--max-update", 1])


@pytest.fixture(scope="module")
def recipe(roberta_data, roberta_checkpoint):
    small = "task.tokens_per_sample=32 dataset.batch_size=4 optimization.update_freq=[2] task.shared_batch=8"
    short = "optimization.max_update=60 dataset.num_workers=0 common.log_interval=1"
    return [ROOT / "train_scripts/tapt.sh", roberta_data, roberta_checkpoint, *small.split(), *short.split()]


@pytest.mark.long
def test_two_nodes_share_the_batch_and_stop_together(recipe, tmp_path):
    def nodes(stop_file):
        """Run two launchers. Return their exit statuses, and the output of the first."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            _, port = free.getsockname()
        launch = ["torchrun", "--nnodes", 2, "--nproc-per-node", 1, "--master-addr", "127.0.0.1", "--master-port", port]
        processes = []
        for rank in (0, 1):
            command = [*launch, "--node-rank", rank, "--no-python", *recipe]
            with open(tmp_path / f"{rank}.log", "w") as log:
                processes.append(started(*command, output=log, cwd=tmp_path, NBMLM_STOP_FILE=stop_file))
        return [process.wait(300) for process in processes], (tmp_path / "0.log").read_text()

    statuses, output = nodes(str(SAMPLE))  # any file that exists
    assert all(statuses) and "Told to stop, after update 1" in output
    assert "up to 8 samples: 4 a batch x 1 accumulated x 2 processes" in output
    statuses, output = nodes("")
    assert statuses == [0, 0] and "@ 1 updates" in output and "num_updates=60" in output


@pytest.mark.parametrize("processes", [1, 2, 3, 4, 6, 8, 24, 64, 128])
def test_the_batch_is_the_papers_for_any_number_of_gpus(processes):
    batches = [1024, 32] if processes <= 8 else [1024]  # of adapting and of fine-tuning
    for whole in batches:
        root = {"dataset": {"batch_size": 16}, "optimization": {"update_freq": [whole // 16]}}
        root = OmegaConf.create({**root, "distributed_training": {"distributed_world_size": processes}})
        share_batch(root, whole)
        total = root.dataset.batch_size * root.optimization.update_freq[0] * processes
        divides_evenly = whole % processes == 0
        allowed_error = 0 if divides_evenly else max(processes / 2, whole / 50)
        assert root.dataset.batch_size <= 16
        assert abs(total - whole) <= allowed_error


def wait_for(text, log):
    wait_until(lambda: log.exists() and text in log.read_text())


def sbatch(*arguments, cwd, **variables):
    """Submit a job, and return its number."""
    return run("sbatch", "--parsable", "--output=job.log", *arguments, cwd=cwd, fresh=True, **variables).strip()


@slurm
@pytest.mark.parametrize("name", ["one_node", "several_nodes"])
def test_a_warned_job_saves_is_requeued_and_ends_as_an_unbroken_one(name, recipe, tmp_path):
    command = [ROOT / f"train_scripts/slurm/{name}.sbatch", *recipe, "optimization.max_update=200"]
    if name == "several_nodes":
        options = ["--ntasks=2", "--ntasks-per-node=2"]
        variables = {"MASTER_ADDR": "127.0.0.1"}
    else:
        options = []
        variables = {"PROCESSES": "2"}
    for folder in "ab":
        (tmp_path / folder).mkdir()
    sbatch("--wait", *options, *command, cwd=tmp_path / "a", **variables)
    job = sbatch(*options, *command, cwd=tmp_path / "b", **variables)
    log = tmp_path / "b/job.log"
    wait_for("num_updates=5,", log)
    run("scancel", "--batch", "--signal=USR1", job)
    wait_for("Requeueing", log)
    wait_until(lambda: "PENDING" in run("squeue", "--jobs", job, "--format=%T"), pause=0.2)
    time.sleep(3)  # a node refuses a job in the second in which it ended
    run("scontrol", "update", f"JobId={job}", "StartTime=now")  # Slurm holds a requeued job for two minutes
    wait_for("done training", log)
    assert "Told to stop" in log.read_text() and "x 2 processes" in log.read_text()
    assert_same_weights(tmp_path / "a/checkpoints/tapt", tmp_path / "b/checkpoints/tapt")


@slurm
def test_an_array_runs_each_seed(recipe, tmp_path):
    sbatch("--wait", "--array=1-2", ROOT / "train_scripts/slurm/seeds.sbatch", *recipe, cwd=tmp_path)
    with pytest.raises(AssertionError, match="not equal"):
        assert_same_weights(tmp_path / "checkpoints/seed1", tmp_path / "checkpoints/seed2")


@slurm
def test_compare_under_slurm(roberta_checkpoint, tmp_path):
    options = "--masking none,nb --seeds 1 --steps 2 --checkpoints 1 --finetune optimization.max_epoch=1 --slurm"
    command = ["nbmlm", "compare", "--train", SAMPLE, "--encoder", roberta_checkpoint, *options.split()]
    run(*command, "--out", tmp_path / "a b", fresh=True)
    assert (tmp_path / "a b/report.html").exists() and len(list(tmp_path.glob("a b/slurm/1/*.log"))) == 2
