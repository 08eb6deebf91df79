"""Signals, several launchers, and Slurm where a cluster answers."""

import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
from dataclasses import replace

import pytest
from helpers import (
    ENVIRONMENT,
    NO_GPU,
    ROOT,
    SAMPLE,
    assert_same_weights,
    logged,
    masked_lm_options,
    refusal,
    run,
    simulated_gpu,
    torchrun,
    train_refusal,
    wait_until,
)
from omegaconf import OmegaConf

from nbmlm_fairseq.tasks.transformer.setup import share_batch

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


def terminated_at(text, process, send=os.killpg, number=signal.SIGTERM):
    """Send a signal to the process's group once it has printed the text, and return all that the run prints.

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
    send(process.pid, number)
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


def test_a_run_that_began_with_restore_file_goes_on_from_its_own_checkpoint(roberta_data, roberta_checkpoint, tmp_path):
    resets = ["--reset-optimizer", "--reset-dataloader", "--reset-meters"]
    options = masked_lm_options(roberta_data, "--arch", "roberta_base", "--restore-file", roberta_checkpoint, *resets)
    options += ["--batch-size", 2, "--disable-validation"]
    run("fairseq-train", *options, "--max-update", 3, "--save-dir", tmp_path / "a")
    options += ["--save-dir", tmp_path / "b"]
    for update in (1, 2, 3):  # the third run resumes a checkpoint that a resumed run wrote
        output = run("fairseq-train", *options, "--max-update", update)
        assert logged(output, "train_inner", "num_updates") == [update]
    assert_same_weights(tmp_path / "a", tmp_path / "b")
    assert "common.seed=1, not 2" in train_refusal([*options, "--max-update", 4, "--seed", 2])

    another_start = ["--restore-file", tmp_path / "a/checkpoint_last.pt", "--max-update", 1]
    assert logged(run("fairseq-train", *options, *another_start), "train_inner", "num_updates") == [1]


def test_a_run_does_not_resume_with_another_option_of_its_scheme(roberta_data, roberta_checkpoint, tmp_path):
    import torch

    from nbmlm_fairseq.checkpoints.checkpoint import Notes

    options = masked_lm_options(roberta_data, "--arch", "roberta_base", "--finetune-from-model", roberta_checkpoint)
    options += ["--masking", "pmi", "--disable-validation", "--save-dir", tmp_path]
    output = run("fairseq-train", *options, "--pmi-min-df", 3, "--max-update", 1)
    assert "Masking: pmi, at T = 0.1, pmi_min_df = 3" in output
    changed = [*options, "--pmi-min-df", 4, "--max-update", 2]
    assert "task.pmi_min_df=3, not 4" in train_refusal(changed)

    older = torch.load(tmp_path / "checkpoint_last.pt", weights_only=False)
    del older["cfg"]["task"]["pmi_min_df"]
    notes = Notes.from_task_state(older["task_state"], "the checkpoint")
    older["task_state"] = replace(notes, inputs=None).to_task_state()  # nor did such a checkpoint record any scores
    torch.save(older, tmp_path / "checkpoint_last.pt")
    assert logged(run("fairseq-train", *changed), "train_inner", "num_updates") == [2]


@pytest.fixture
def old_driver(monkeypatch):
    """Make torch answer as it does when the driver is too old for it."""
    import torch

    def init():
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 11040).")

    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "init", init)
    for name in ("CUDA_VISIBLE_DEVICES", "SLURM_GPUS_ON_NODE"):
        monkeypatch.delenv(name, raising=False)


@pytest.mark.parametrize("variable", ["SLURM_GPUS_ON_NODE", "CUDA_VISIBLE_DEVICES"])
def test_an_allotted_gpu_must_be_usable(variable, old_driver, roberta_data, ngram_data, monkeypatch, tmp_path):
    monkeypatch.setenv(variable, "1")
    masked = masked_lm_options(roberta_data, "--arch", "roberta_base", "--save-dir", tmp_path)
    vectors = [ngram_data, *masked[1:3], "--task", "dv_ngrams_cosine", "--arch", "dv_ngrams", "--save-dir", tmp_path]
    for options in (masked, vectors):
        options = [*options, "--restore-file", "absent.pt"]  # the next thing to be refused
        assert "driver on your system is too old" in train_refusal(options)
        assert "absent.pt" in train_refusal([*options, "--cpu"])
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert "absent.pt" in train_refusal([*masked, "--restore-file", "absent.pt"])


def test_compare_refuses_gpus_that_it_cannot_use(old_driver, roberta_checkpoint, tmp_path):
    command = ["compare", "--train", SAMPLE, "--encoder", roberta_checkpoint, "--gpus", 1, "--out", tmp_path / "out"]
    assert "too old" in refusal(*command)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("finds_gpu", [True, False])
def test_the_scripts_ask_torch_for_the_back_end_and_hide_no_warning(finds_gpu, tmp_path):
    """No nvidia-smi answers here, as on ROCm. A stand-in for fairseq prints what the script gives it."""
    (tmp_path / "torch.py").write_text(f"class cuda:\n    is_available = lambda: {finds_gpu}\n")
    (tmp_path / "python").symlink_to(sys.executable)
    for name, body in {"fairseq-hydra-train": 'echo "$@" "[$PYTHONWARNINGS]"', "nvidia-smi": "exit 1"}.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{body}\n")
        (tmp_path / name).chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{ENVIRONMENT['PATH']}", "PYTHONPATH": str(tmp_path), "PYTHONWARNINGS": ""}
    output = run(ROOT / "train_scripts/tapt.sh", "data", WORLD_SIZE="2", CUDA_VISIBLE_DEVICES="0", **variables)
    assert ("distributed_backend=gloo" in output) != finds_gpu
    assert output.endswith(" []\n")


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


@pytest.mark.long
def test_sigterm_to_a_fairseq_train_that_spawned_its_processes_saves(roberta_data, roberta_checkpoint, tmp_path):
    options = masked_lm_options(roberta_data, "--arch", "roberta_base", "--finetune-from-model", roberta_checkpoint)
    options += ["--max-update", 1000, "--batch-size", 2, "--distributed-world-size", 2]
    process = started("fairseq-train", *options, output=subprocess.PIPE, cwd=tmp_path, **simulated_gpu(count=2))
    output = terminated_at('"num_updates": "2"', process, send=os.kill)
    assert process.returncode == 128 + signal.SIGTERM and "Traceback" not in output
    assert "Told to stop" in output and (tmp_path / "checkpoints/checkpoint_last.pt").exists()


@pytest.mark.long
@pytest.mark.parametrize("launcher", ["torchrun", "fairseq-hydra-train"])
def test_a_run_saves_when_a_signal_kills_its_launcher(launcher, recipe, tmp_path):
    command = [*recipe, "optimization.max_update=1000", "common.fp16=false", "dataset.disable_validation=true"]
    if launcher == "torchrun":
        process = started(*torchrun(1), *command, output=subprocess.PIPE, cwd=tmp_path)
    else:
        command.append("distributed_training.distributed_world_size=2")
        process = started(*command, output=subprocess.PIPE, cwd=tmp_path, **simulated_gpu(count=2))
    output = terminated_at("num_updates=2,", process, send=os.kill, number=signal.SIGUSR1)
    assert "Told to stop" in output and (tmp_path / "checkpoints/tapt/checkpoint_last.pt").exists()


@pytest.mark.parametrize(
    ("gpus", "options", "resources"),
    [
        (0, [], ["--mincpus=4", "--mem=32G"]),
        (2, ["--mem-bind=local"], ["--mincpus=8", "--mem=64G"]),
        (2, ["--cpus-per-task=3"], ["--mem=64G"]),
        (2, ["-c3", "--mem-per-gpu=9G"], []),
    ],
)
def test_compare_asks_for_cpus_and_memory_unless_the_user_does(gpus, options, resources):
    from nbmlm_fairseq.experiments.compare.jobs import _default_resources

    assert _default_resources(gpus, options) == resources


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
    """Submit a small job, and return its number."""
    options = ["--parsable", "--output=job.log", "--mincpus=2", "--mem=8G"]
    return run("sbatch", *options, *arguments, cwd=cwd, fresh=True, **variables).strip()


def batch_file(name):
    return ROOT / f"train_scripts/slurm/{name}.sbatch"


def restart_now(job):
    """Wait until the job has been requeued, and lift the two minutes for which Slurm then holds it."""
    wait_until(lambda: "PENDING" in run("squeue", "--jobs", job, "--format=%T"), pause=0.2)
    time.sleep(3)  # a node refuses a job in the second in which it ended
    run("scontrol", "update", f"JobId={job}", "StartTime=now")


@pytest.fixture(scope="module")
def long_recipe(recipe):
    return [*recipe, "optimization.max_update=200"]


@pytest.fixture(scope="module")
def unbroken(long_recipe, tmp_path_factory):
    """Return the checkpoints of a job of two processes, with seed 1, that nothing disturbed."""
    folder = tmp_path_factory.mktemp("unbroken")
    sbatch("--wait", batch_file("one_node"), *long_recipe, cwd=folder, PROCESSES="2")
    return folder / "checkpoints/tapt"


@slurm
@pytest.mark.parametrize("name", ["one_node", "several_nodes", "seeds"])
def test_a_batch_file_gets_the_cpus_and_the_memory_that_it_asks_for(name, tmp_path):
    report = 'echo "$SLURM_CPUS_ON_NODE CPUs, $SLURM_MEM_PER_NODE MB, $(env -u OMP_NUM_THREADS nproc) usable"'
    options = ["--array=1"] if name == "seeds" else []
    command = ["sbatch", "--wait", "--output=job.log", *options, batch_file(name), "bash", "-c", report]
    run(*command, cwd=tmp_path, MASTER_ADDR="127.0.0.1")
    usable = min(8, os.cpu_count())  # a test cluster may claim more CPUs than its machine has
    assert f"8 CPUs, 65536 MB, {usable} usable" in (tmp_path / "job.log").read_text()


@slurm
@pytest.mark.parametrize("name", ["one_node", "several_nodes"])
def test_a_warned_job_saves_is_requeued_and_ends_as_an_unbroken_one(name, long_recipe, unbroken, tmp_path):
    if name == "several_nodes":
        options = ["--ntasks=2", "--ntasks-per-node=2"]
        variables = {"MASTER_ADDR": "127.0.0.1"}
    else:
        options = []
        variables = {"PROCESSES": "2"}
    job = sbatch(*options, batch_file(name), *long_recipe, cwd=tmp_path, **variables)
    log = tmp_path / "job.log"
    wait_for("num_updates=5,", log)
    run("scancel", "--batch", "--signal=USR1", job)
    wait_for("Requeueing", log)
    restart_now(job)
    wait_for("done training", log)
    assert "Told to stop" in log.read_text() and "x 2 processes" in log.read_text()
    assert_same_weights(unbroken, tmp_path / "checkpoints/tapt")


@slurm
def test_an_array_runs_each_seed_and_requeues_only_the_warned_task(long_recipe, unbroken, tmp_path):
    options = ["--array=1-2", "--output=%a.log"]
    array = sbatch(*options, batch_file("seeds"), *long_recipe, cwd=tmp_path, PROCESSES="2")
    wait_for("num_updates=5,", tmp_path / "1.log")
    run("scancel", "--batch", "--signal=USR1", f"{array}_1")
    restart_now(f"{array}_1")
    for seed in (1, 2):
        wait_for("done training", tmp_path / f"{seed}.log")
        assert ("Told to stop" in (tmp_path / f"{seed}.log").read_text()) == (seed == 1)
    assert_same_weights(unbroken, tmp_path / "checkpoints/seed1")
    with pytest.raises(AssertionError, match="not equal"):
        assert_same_weights(unbroken, tmp_path / "checkpoints/seed2")


@slurm
@pytest.mark.parametrize("cause", ["pre-emption", "scontrol requeue"])
def test_a_job_that_slurm_ends_saves_and_ends_as_an_unbroken_one(cause, long_recipe, unbroken, tmp_path):
    """Pre-emption signals the job's steps as its grace time begins. A requeue, like scancel, signals all of it."""
    urgent = shlex.split(os.environ.get("NBMLM_TEST_PREEMPTOR", ""))
    if cause == "pre-emption" and not urgent:
        pytest.skip("set NBMLM_TEST_PREEMPTOR to the sbatch options of a job that pre-empts others")
    job = sbatch(batch_file("one_node"), *long_recipe, cwd=tmp_path, PROCESSES="2")
    log = tmp_path / "job.log"
    wait_for("num_updates=5,", log)
    if cause == "pre-emption":
        sbatch(*urgent, "--output=urgent.log", "--wrap=true", cwd=tmp_path)
    else:
        run("scontrol", "requeue", job)
    restart_now(job)
    wait_for("done training", log)
    assert "Told to stop" in log.read_text()
    assert_same_weights(unbroken, tmp_path / "checkpoints/tapt")


@slurm
def test_compare_under_slurm(roberta_checkpoint, tmp_path):
    options = "--masking none,nb --seeds 1 --steps 2 --checkpoints 1 --finetune optimization.max_epoch=1 --slurm"
    command = ["nbmlm", "compare", "--train", SAMPLE, "--encoder", roberta_checkpoint, *options.split()]
    run(*command, "--out", tmp_path / "a b", fresh=True)
    assert (tmp_path / "a b/report.html").exists() and len(list(tmp_path.glob("a b/slurm/1/*.log"))) == 2
