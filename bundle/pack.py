"""Packs one archive with all that the GPU tests and benchmarks need on a node that has no network.

Run it in the project's environment, with a network. CONTRIBUTING.md says what the node must have.
"""

import json
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from argparse import ArgumentParser
from datetime import datetime, timezone
from pathlib import Path

import layout
from layout import ROOT, BundleError

from nbmlm_fairseq.errors import NbmlmError, first_line
from nbmlm_fairseq.files import new_file

sys.path.append(str(ROOT / "benchmarks"))
from common import CACHE, IMDB_SLICE, ROBERTA, SMALL_MODEL, imdb_slice, note

NAME = "nbmlm-bundle"  # of the archive, and of the one folder in it
MOST_BYTES = 45_000_000
FAIRSEQ_VERSION = "0.12.2"
FAIRSEQ_KEPT = ("fairseq/", "fairseq_cli/", "LICENSE")
MANYLINUX_TAGS = ("manylinux2014", "manylinux_2_17", "manylinux_2_26", "manylinux_2_27", "manylinux_2_28")
RELEASED_AS_SOURCE = "antlr4-python3-runtime"  # it is pure Python, so a wheel that is built here suits any node
HUB_FILES = {
    SMALL_MODEL: ("config.json", "model.safetensors", "vocab.txt"),
    ROBERTA: ("config.json", "merges.txt", "tokenizer.json", "tokenizer_config.json", "vocab.json"),
}
CREDITS = f"""\
# What this folder carries

- `data/{IMDB_SLICE}`: reviews from the train split of the Large Movie Review set, with its labels. Andrew Maas,
  Raymond Daly, Peter Pham, Dan Huang, Andrew Ng and Christopher Potts, *Learning Word Vectors for Sentiment Analysis*,
  ACL 2011.
- `hub/`: Google's `{SMALL_MODEL}`, and the config and tokenizer of Facebook AI's `{ROBERTA}`.
- `fairseq/`: Facebook AI's fairseq {FAIRSEQ_VERSION}, without its examples and tests, and with a setup.py of ours.
- `wheels/`: other people's packages. Each holds its licence.
"""


def output_of(*command: object) -> str:
    """Run a command in the project's folder, and return its standard output."""
    words = [str(word) for word in command]
    done = subprocess.run(words, cwd=ROOT, capture_output=True, text=True)
    if done.returncode:
        raise BundleError(f"This command failed: {' '.join(words)}\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def pip(*arguments: object) -> None:
    output_of(sys.executable, "-m", "pip", *arguments, "--quiet", "--no-deps", "--constraint", "constraints.txt")


def git_files(*options: str) -> list[str]:
    return output_of("git", "ls-files", "-z", *options).split("\0")[:-1]


def copy_project(top: Path) -> None:
    """Copy the tracked files as they are in the working tree."""
    for name in set(git_files()) - set(git_files("--deleted")):
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(ROOT / name, top / name, follow_symlinks=False)
    untracked = git_files("--others", "--exclude-standard")
    if untracked:
        note(f"Left out, as git does not track them: {', '.join(untracked)}")


def carried_requirements() -> list[str]:
    """Return the lines of requirements.txt without their markers, which are for the node to judge."""
    lines = layout.REQUIREMENTS.read_text("utf-8").splitlines()
    return [line.partition(";")[0] for line in lines if line and not line.startswith("#")]


def fetch_wheels(folder: Path, python: str, machine: str) -> None:
    requirements = carried_requirements()
    as_source = [line for line in requirements if line.startswith(RELEASED_AS_SOURCE)]
    as_wheels = [line for line in requirements if line not in as_source]
    target = ["--python-version", python, "--implementation", "cp", "--only-binary", ":all:"]
    target += [f"--platform={tag}_{machine}" for tag in MANYLINUX_TAGS]
    pip("download", "--dest", folder, *target, *as_wheels)
    pip("wheel", "--wheel-dir", folder, *as_source)


def fetch_fairseq(folder: Path) -> None:
    """Take fairseq's two packages and its licence from its release, and add our setup.py."""
    release = CACHE / f"fairseq-{FAIRSEQ_VERSION}.tar.gz"
    if not release.exists():
        pip("download", "--dest", CACHE, "--no-binary", "fairseq", f"fairseq=={FAIRSEQ_VERSION}")
    with tarfile.open(release) as archive:
        for member in archive:
            _, _, name = member.name.partition("/")
            is_example = name.startswith("fairseq/examples/")
            if member.isfile() and name.startswith(FAIRSEQ_KEPT) and not is_example:
                archive.extract(member.replace(name=name), folder, filter="data")
    shutil.copyfile(ROOT / "bundle/fairseq_setup.py", folder / "setup.py")


def fetch_model(model: str, hub: Path) -> None:
    """Copy a model's files into a cache of the hub."""
    from huggingface_hub import snapshot_download

    try:
        snapshot = Path(snapshot_download(model, allow_patterns=list(HUB_FILES[model])))
    except Exception as error:  # the hub's client and its transport each raise their own
        raise BundleError(f"Cannot fetch {model}: {first_line(error)}. Pack on a machine with a network.") from None
    commit = snapshot.name
    folder = hub / f"models--{model.replace('/', '--')}"
    (folder / "snapshots" / commit).mkdir(parents=True)
    for name in HUB_FILES[model]:
        shutil.copyfile(snapshot / name, folder / "snapshots" / commit / name)
    (folder / "refs").mkdir()
    (folder / "refs/main").write_text(commit)


def gpu_test_files() -> list[str]:
    """Return the files that hold GPU tests. The node collects these alone, as others import what it may lack."""
    listing = output_of(sys.executable, "-m", "pytest", "-m", "gpu", "--collect-only", "--quiet")
    return sorted(set(re.findall(r"(?m)^(tests/\S+\.py)::", listing)))


def gather(top: Path, python: str, machine: str) -> None:
    """Fill the folder that is to be packed."""
    note("Copying the project, and a slice of IMDB")
    copy_project(top)
    (top / layout.DATA / IMDB_SLICE).parent.mkdir(parents=True)
    shutil.copyfile(imdb_slice(), top / layout.DATA / IMDB_SLICE)
    note(f"Fetching packages for Python {python} on {machine} Linux")
    fetch_wheels(top / layout.WHEELS, python, machine)
    fetch_fairseq(top / layout.FAIRSEQ)
    for model in HUB_FILES:
        note(f"Fetching {model}")
        fetch_model(model, top / layout.HUB)
    note("Listing the GPU tests")
    manifest = {
        "commit": output_of("git", "describe", "--always", "--dirty").strip(),
        "packed": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "python": python,
        "machine": machine,
        "gpu_test_files": gpu_test_files(),
    }
    (top / layout.MANIFEST).write_text(json.dumps(manifest, indent=1), "utf-8")
    (top / layout.CARRIED / "README.md").write_text(CREDITS, "utf-8")


def write_archive(top: Path, destination: Path, most_bytes: int = MOST_BYTES) -> None:
    """Pack the folder, unless that takes more than ``most_bytes``."""
    with new_file(destination) as temporary:
        with tarfile.open(temporary, "w:gz") as archive:
            archive.add(top, NAME)
        size = temporary.stat().st_size
        if size > most_bytes:
            files = [path for path in top.rglob("*") if path.is_file()]
            files.sort(key=lambda path: path.stat().st_size, reverse=True)
            largest = ", ".join(str(path.relative_to(top)) for path in files[:5])
            raise BundleError(
                f"The bundle would take {size / 1e6:.1f} MB, and the limit is {most_bytes / 1e6:g} MB, so it was not "
                f"written. Make room among its largest files: {largest}."
            )


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--python", default="3.12", help="the version of the node's Python (default: %(default)s)")
    parser.add_argument("--machine", default=platform.machine(), help="the node's `uname -m` (default: %(default)s)")
    parser.add_argument("--out", type=Path, default=ROOT / f"dist/{NAME}.tar.gz", help="the archive to write")
    args = parser.parse_args()
    if not re.fullmatch(r"3\.\d\d", args.python):
        parser.error(f"--python takes a version such as 3.12, not {args.python!r}.")

    try:
        with tempfile.TemporaryDirectory() as scratch:
            top = Path(scratch) / NAME
            gather(top, args.python, args.machine)
            note("Compressing")
            write_archive(top, args.out)
    except (BundleError, NbmlmError) as error:
        sys.exit(f"pack.py: error: {error}")
    print(f"Wrote {args.out}: {args.out.stat().st_size / 1e6:.1f} MB, for Python {args.python}.")
    print(f"On the node, run: tar xzf {args.out.name} && python3 {NAME}/bundle/node.py")


if __name__ == "__main__":
    main()
