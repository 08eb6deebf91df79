"""The bundle's guards and its environment. Packing one needs the network, so CONTRIBUTING.md rehearses that."""

import ast
import json
import os
import platform
import shutil
import subprocess
import sys
import sysconfig
import tarfile

import pytest
from helpers import ROOT
from packaging.requirements import Requirement

PYTHON_VERSION = sysconfig.get_python_version()


def in_bundle(code, folder=ROOT / "bundle"):
    """Run code beside the bundle's scripts, in a process of its own, and return all that it printed."""
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, capture_output=True, text=True)
    return done.stdout + done.stderr


@pytest.fixture
def unpacked(tmp_path):
    """The scripts of a bundle, and its manifest."""
    shutil.copytree(ROOT / "bundle", tmp_path / "bundle")
    (tmp_path / "carried").mkdir()
    write_manifest(tmp_path, PYTHON_VERSION)
    return tmp_path


def write_manifest(top, python):
    manifest = {"commit": "abc", "packed": "today", "python": python, "machine": platform.machine()}
    (top / "carried/manifest.json").write_text(json.dumps(manifest))


def node_failure(top, *arguments):
    """Return the last line of a node.py that must fail."""
    command = [sys.executable, top / "bundle/node.py", *arguments]
    done = subprocess.run(command, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""}, capture_output=True, text=True)
    assert done.returncode == 1
    assert "Traceback" not in done.stderr
    return done.stderr.splitlines()[-1]


def test_every_requirement_is_carried_or_asked_of_the_node():
    assignments = [line for line in ast.parse((ROOT / "setup.py").read_text()).body if isinstance(line, ast.Assign)]
    values = {line.targets[0].id: line.value for line in assignments}
    declared = [*ast.literal_eval(values["PREDICTING"]), *ast.literal_eval(values["TRAINING"])]
    lines = (ROOT / "bundle/requirements.txt").read_text().splitlines()
    carried = {Requirement(line).name for line in lines if line and not line.startswith("#")}
    from_the_node = in_bundle("import installing; print(*installing.FROM_THE_NODE.values())").split()
    left_out = {Requirement(line).name for line in declared} - carried - set(from_the_node)
    # These are large. The first serves only --method auto, and without the others a model is saved for torch.
    assert left_out == {"py3langid", "onnx", "onnxruntime"}


def test_the_rehearsals_tests_exist():
    names = in_bundle("import node; print(*node.REHEARSAL_TESTS)").split()
    assert names
    for name in names:
        file, function = name.split("::")
        assert f"def {function}(" in (ROOT / file).read_text()


def test_the_nodes_benchmark_starts_from_any_directory(tmp_path):
    script = in_bundle("import node; print(node.GPU_BENCHMARK)").strip()
    assert "--rehearse" in subprocess.check_output([sys.executable, script, "--help"], cwd=tmp_path, text=True)


def test_the_masking_benchmark_asks_for_the_weights_that_the_bundle_lacks(tmp_path):
    def refusal(*arguments):
        done = subprocess.run([sys.executable, ROOT / "bundle/node.py", *arguments], capture_output=True, text=True)
        assert done.returncode == 2
        return done.stderr

    assert "Give --roberta FOLDER" in refusal("benchmark-masking")
    assert "no such folder" in refusal("--roberta", tmp_path / "missing")


def test_an_archive_over_the_limit_is_refused_and_the_last_one_stays(tmp_path):
    top = tmp_path / "top"
    top.mkdir()
    (top / "small").write_text("fits")
    archive = tmp_path / "dist/bundle.tar.gz"
    code = f"import pack; pack.write_archive(pack.Path({str(top)!r}), pack.Path({str(archive)!r}), most_bytes=10_000)"
    assert in_bundle(code) == ""
    (top / "large").write_bytes(os.urandom(20_000))
    assert "so it was not written. Make room among its largest files: large, small." in in_bundle(code)
    assert os.listdir(archive.parent) == [archive.name]
    with tarfile.open(archive) as packed:
        assert packed.getnames() == ["nbmlm-bundle", "nbmlm-bundle/small"]


def test_the_slice_keeps_the_spread():
    code = "import common; print(common.evenly_spaced(range(100), 5))"
    assert in_bundle(code, ROOT / "benchmarks") == "[10, 30, 50, 70, 90]\n"


def test_the_environment_finds_the_nodes_packages_after_its_own(tmp_path):
    """The node's Python is this one, which is usually a virtual environment itself."""
    folder = tmp_path / "an environment"
    assert in_bundle(f"import installing; installing.make_venv(installing.Path({str(folder)!r}))") == ""
    (folder / f"lib/python{PYTHON_VERSION}/site-packages/filelock.py").write_text("owner = 'the bundle'")
    code = "import filelock, pytest; print(filelock.owner); print(pytest.__file__)"
    output = subprocess.check_output([folder / "bin/python", "-c", code], text=True)
    assert output.splitlines() == ["the bundle", pytest.__file__]


def test_a_checkout_and_another_python_are_refused(unpacked):
    write_manifest(unpacked, "3.9")
    assert f"--python {PYTHON_VERSION}" in node_failure(unpacked)
    shutil.rmtree(unpacked / "carried")
    assert "is not an unpacked bundle" in node_failure(unpacked)


def test_no_gpu_is_an_error(unpacked):
    """A small module stands in for torch, which would be compiled anew into the bundle's empty cache."""
    (unpacked / "torch.py").write_text("def ones(*_, **__): raise RuntimeError('no driver')")
    assert "can use no GPU (RuntimeError: no driver)" in node_failure(unpacked, "tests")
    assert not (unpacked / ".venv").exists()


def test_a_failing_part_is_reported_and_the_next_still_runs(unpacked):
    """The bundle counts as installed, but it holds neither tests nor benchmarks."""
    install = "import installing as i; i.make_venv(i.VENV); i.record_installation(i.read_manifest())"
    assert in_bundle(install, unpacked / "bundle") == ""
    message = node_failure(unpacked, "--rehearse", "benchmark-vectors", "benchmark-bf16")
    assert "benchmark-bf16.log" in message
    assert "gpu_speed.py" in (unpacked / "results/benchmark-vectors.log").read_text()
    summary = (unpacked / "results/summary.txt").read_text().splitlines()
    assert [line.partition(" in ")[0] for line in summary] == [
        "benchmark-bf16 (a rehearsal on the CPU): FAILED",
        "benchmark-vectors (a rehearsal on the CPU): FAILED",
    ]
