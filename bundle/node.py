"""On a GPU node with no network: installs the bundle into its own folder, runs the GPU tests, then the benchmarks.

Run it with the node's Python. Name parts to run only those: it installs first if it has to.
"""

import os
import subprocess
import sys
import time
from argparse import ArgumentParser
from collections.abc import Iterable
from pathlib import Path
from typing import TextIO

import installing
from installing import PYTHON
from layout import ROOT, BundleError

BENCHMARKS = ("benchmark-bf16", "benchmark-fp16", "benchmark-vectors")
GPU_BENCHMARK = ROOT / "benchmarks/speed/gpu_speed.py"
MASKING = "benchmark-masking"
MASKING_BENCHMARK = ROOT / "benchmarks/papers/gpu_masking.py"
PARTS = ("install", "tests", *BENCHMARKS, MASKING)
MOST_TEST_PROCESSES = 4  # the tests' models are tiny, so they can share a card
# A rehearsal runs these in place of the GPU tests, which would all be skipped.
REHEARSAL_TESTS = (
    "tests/encoders/test_encoders.py::test_twenty_updates_give_the_weights_of_stock_fairseq",
    "tests/tasks/test_training.py::test_the_script_trains_a_transformers_model_which_is_exported",
    "tests/tasks/test_training.py::test_two_processes_train_and_resume",
)


def check_gpu() -> None:
    """Refuse to go on without a GPU, as the tests would all be skipped and seem to pass."""
    code = "import torch; torch.ones(1, device='cuda').item()"
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, cwd=ROOT, env=installing.variables(), capture_output=True, text=True)
    if done.returncode:
        lines = done.stderr.strip().splitlines() or [f"exit status {done.returncode}"]
        raise BundleError(
            f"The torch of {sys.executable} can use no GPU ({lines[-1]}). Run this on a node that has one, or add "
            "--rehearse to try the bundle on the CPU."
        )


def commands_of(part: str, manifest: dict, results: Path, rehearse: bool, carried_in: list) -> Iterable[list]:
    if part == "install":
        return installing.commands(manifest)
    if part == "tests":
        chosen = REHEARSAL_TESTS if rehearse else ["-m", "gpu", *manifest["gpu_test_files"]]
        processes = min(MOST_TEST_PROCESSES, len(os.sched_getaffinity(0)))
        # A node's own plug-ins of pytest are left out.
        options = ["-p", "xdist.plugin", "--numprocesses", processes, "--dist", "worksteal", "--durations", 5, "-v"]
        return [["env", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1", PYTHON, "-m", "pytest", *options, *chosen]]
    benchmark = [PYTHON, GPU_BENCHMARK, part.removeprefix("benchmark-"), results / "table.md"]
    if part == MASKING:
        benchmark = [PYTHON, MASKING_BENCHMARK, results / "masking.md", *carried_in]
    return [[*benchmark, "--rehearse"] if rehearse else benchmark]


def run_logged(command: list, log: TextIO, variables: dict[str, str]) -> bool:
    """Run a command, and tell whether it succeeded. Its output is both shown and logged, as it comes."""
    words = [str(word) for word in command]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, "errors": "replace"}
    with subprocess.Popen(words, cwd=ROOT, env=variables, **pipes) as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            print(line, end="", flush=True, file=log)
    return process.returncode == 0


def run_part(part: str, commands: Iterable[list], results: Path, rehearse: bool) -> bool:
    """Run a part's commands until one fails. Add a line to the summary, and tell whether all succeeded."""
    print(f"\n== {part}", flush=True)
    variables = installing.variables()
    if rehearse:
        variables["CUDA_VISIBLE_DEVICES"] = ""
    start = time.perf_counter()
    with open(results / f"{part}.log", "w", encoding="utf-8") as log:
        passed = all(run_logged(command, log, variables) for command in commands)
    name = f"{part} (a rehearsal on the CPU)" if rehearse else part
    line = f"{name}: {'passed' if passed else 'FAILED'} in {time.perf_counter() - start:.0f} s"
    print(f"== {line}", flush=True)
    with open(results / "summary.txt", "a", encoding="utf-8") as summary:
        print(line, file=summary)
    return passed


def run(asked: list[str], results: Path, rehearse: bool, carried_in: list) -> None:
    """Run the parts in their usual order. All need the installation, but any other failure stops nothing.

    ``carried_in`` has the options that name what is too large for the bundle.
    """
    manifest = installing.read_manifest()
    installing.check_python(manifest)
    if not rehearse and set(asked) != {"install"}:
        check_gpu()
    if not installing.is_installed(manifest):
        asked = ["install", *asked]
    results.mkdir(parents=True, exist_ok=True)
    print(f"This is the bundle of commit {manifest['commit']}, packed at {manifest['packed']}.")

    failed = []
    for part in PARTS:
        if part not in asked:
            continue
        if not run_part(part, commands_of(part, manifest, results, rehearse, carried_in), results, rehearse):
            failed.append(part)
        if "install" in failed:
            break
    print(f"\n{(results / 'summary.txt').read_text('utf-8')}The results are in {results}.", flush=True)
    if failed:
        raise BundleError(f"Not every part passed. Read {', '.join(str(results / f'{part}.log') for part in failed)}.")


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)} (default: all it can)")
    parser.add_argument("--results", type=Path, default=ROOT / "results", help="the folder for the table and the logs")
    parser.add_argument("--rehearse", action="store_true", help="use no GPU: run a few CPU tests, and toy benchmarks")
    parser.add_argument("--roberta", type=Path, metavar="FOLDER", help=f"RoBERTa-base's weights, for {MASKING}")
    parser.add_argument("--imdb", type=Path, metavar="FOLDER", help="aclImdb, for that part (default: the slice)")
    args = parser.parse_args()
    for part in args.parts:
        if part not in PARTS:
            parser.error(f"there is no part {part!r}. Choose from {', '.join(PARTS)}.")
    parts = args.parts or list(PARTS)
    if not (args.roberta or args.rehearse):
        if MASKING in args.parts:
            parser.error(f"{MASKING} needs RoBERTa-base, which is too large for the bundle. Give --roberta FOLDER.")
        parts = [part for part in parts if part != MASKING]
    carried_in = []
    for flag, folder in (("--roberta", args.roberta), ("--imdb", args.imdb)):
        if folder and not folder.is_dir():
            parser.error(f"{flag} {folder}: no such folder.")
        if folder:
            carried_in += [flag, folder.resolve()]
    try:
        run(parts, args.results.resolve(), args.rehearse, carried_in)
    except (BundleError, OSError) as error:
        sys.exit(f"node.py: error: {error}")


if __name__ == "__main__":
    main()
