"""The scheme and the part of docs/architecture.md are added to a copy of the package, just as that page says."""

import csv
import json
import re
import shutil
import sys

import numpy as np
import pytest
from helpers import PACKAGE, ROOT, logged, masked_lm_options, run, write_csv

from nbmlm_fairseq.checkpoints.checkpoint import Checkpoint

EXAMPLES = re.findall(r"```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text(encoding="utf-8"), re.DOTALL)
REGISTRIES = {"parts/__init__.py": "PARTS = {\n", "masking/schemes/__init__.py": "SCHEMES = {\n"}


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """The folder that holds the copy. The page gives a module and then an entry, once for each registry."""
    root = tmp_path_factory.mktemp("extended")
    shutil.copytree(PACKAGE, root / PACKAGE.name)
    for module, entry, (name, opening) in zip(EXAMPLES[::2], EXAMPLES[1::2], REGISTRIES.items(), strict=True):
        path = module.splitlines()[0].removeprefix("# ")
        (root / path).write_text(module)
        registry = root / PACKAGE.name / name
        registry.write_text(registry.read_text().replace(opening, opening + entry))
    return root


def nbmlm_in(root, *arguments):
    main = "import sys; from nbmlm_fairseq.cli.main import main; sys.exit(main())"
    return run(sys.executable, "-c", main, *arguments, cwd=root)  # Python imports from its working directory first


def test_inspect_takes_a_new_scheme_and_its_option(extended, bert_data):
    def top_tokens(*options):
        output = nbmlm_in(extended, "inspect", bert_data, "--masking", "length", "--json", *options)
        report, _ = json.JSONDecoder().raw_decode(output)  # standard error follows it
        return [[token for token, _ in scheme["top_tokens"]] for scheme in report["schemes"]]

    uniform, by_length = top_tokens("--temperature", "0.5")
    assert len("".join(by_length)) > 2 * len("".join(uniform))
    assert top_tokens("--length-cap", "1") == [uniform, uniform]


def test_the_task_takes_a_new_scheme_and_its_option(extended, bert_data, tiny_model, tmp_path):
    options = ["--arch", "hf_encoder", "--hf-model", tiny_model("bert"), "--max-update", 2, "--save-dir", tmp_path]
    options += ["--masking", "length", "--length-cap", 6, "--user-dir", extended / PACKAGE.name]
    output = run("fairseq-train", *masked_lm_options(bert_data, *options), PYTHONPATH=str(extended))
    assert len(logged(output, "train_inner", "loss")) == 2
    task = Checkpoint(tmp_path / "checkpoint_last.pt").state["cfg"]["task"]
    assert (task["masking"], task["nb_temperature"], task["length_cap"]) == ("length", 2.0, 6)


def test_fit_and_predict_take_a_new_part(extended, texts, tmp_path):
    """Only the number of exclamation marks tells the classes apart, which a bag of n-grams cannot count."""
    counts = np.random.default_rng(0).choice([5, 15], len(texts))
    rows = [(text + " !" * count, f"marks{count}") for text, count in zip(texts, counts, strict=True)]
    train, new = write_csv(tmp_path / "train.csv", rows[:240]), write_csv(tmp_path / "new.csv", rows[240:])
    nbmlm_in(extended, "fit", "--train", train, "--method", "shape+bon", "--out", tmp_path / "model")
    dev = json.loads((tmp_path / "model/model.json").read_text())["about"]["dev"]
    assert dev["bon"]["accuracy"] < 0.7 < 0.95 < dev["shape"]["accuracy"]

    nbmlm_in(extended, "predict", tmp_path / "model", new, "--out", tmp_path / "predicted.csv")
    with open(tmp_path / "predicted.csv", newline="") as file:
        assert [row["label"] for row in csv.DictReader(file)] == [label for _, label in rows[240:]]
