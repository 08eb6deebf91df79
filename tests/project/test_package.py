"""Installing, importing, and the repairs that no training test reaches."""

import os
import shutil
import site
import sys
from importlib import metadata

import pytest
from helpers import ENVIRONMENT, PACKAGE, ROOT, SAMPLE, masked_lm_options, run


@pytest.mark.skipif(sys.version_info < (3, 11), reason="fairseq needs no hook there")
def test_fairseq_imports_with_the_hook_alone():
    """Without the hook the import fails. With it, starting Python imports nothing heavy."""
    assert "dataclasses.py" in run(sys.executable, "-c", "import fairseq", ok=False, NBMLM_NO_HOOK="1")
    heavy = "import sys; print({'nbmlm_fairseq', 'numpy', 'torch', 'dataclasses'} & set(sys.modules))"
    assert run(sys.executable, "-c", heavy, cwd="/").strip() == "set()"


def not_source(folder, names):
    """Return the names that a copy of the checkout leaves out. The package has a checkpoints/ that is source."""
    patterns = [".*", "*.pt", "__pycache__"]
    if folder == str(ROOT):
        patterns += ["build", "demo", "data", "checkpoints", "runs", "*.egg-info"]
    return shutil.ignore_patterns(*patterns)(folder, names)


@pytest.mark.long
def test_a_wheel_gives_a_working_fairseq_train(bert_data, tiny_model, tmp_path):
    """In a new environment that borrows this one's libraries, but not its .pth files."""
    shutil.copytree(str(ROOT), tmp_path / "source", ignore=not_source)
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, tmp_path / "source")
    run(sys.executable, "-m", "venv", "--without-pip", tmp_path / "env")
    python = tmp_path / "env/bin/python"
    libraries = next((tmp_path / "env/lib").glob("python*/site-packages"))
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", "--no-index", *tmp_path.glob("*.whl"))
    (libraries / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    # fairseq looks for a --user-dir that is given by name beside its own folder.
    shutil.copytree(f"{site.getsitepackages()[0]}/fairseq", libraries / "fairseq")
    options = masked_lm_options(bert_data, "--arch", "hf_encoder", "--hf-model", tiny_model("bert"), "--max-update", 1)
    options[options.index("--user-dir") + 1] = "nbmlm_fairseq"
    script = shutil.which("fairseq-train", path=os.path.dirname(sys.executable))
    run(python, script, *options, cwd=tmp_path, fresh=True)
    assert (tmp_path / "checkpoints/checkpoint_last.pt").exists()
    assert (libraries / "nbmlm_fairseq/config/tapt.yaml").exists()
    run(sys.executable, "-m", "pip", "--python", python, "uninstall", "--yes", "nbmlm-fairseq")
    assert not list(libraries.rglob("*nbmlm*"))


def test_vectors_and_linear_models_import_neither_torch_nor_fairseq(tmp_path):
    code = f"""
import sys
from nbmlm_fairseq import DocumentVectorizer
from nbmlm_fairseq.cli.main import main
DocumentVectorizer(16, epochs=1).fit_transform(["a b", "b c"], [0, 1])
assert main(["fit", "--train", {str(SAMPLE)!r}, "--method", "dv+bon", "--out", {str(tmp_path / "model")!r}]) == 0
assert main(["predict", {str(tmp_path / "model")!r}, {str(SAMPLE)!r}]) == 0
assert main(["preprocess", "--train", {str(SAMPLE)!r}, "--ngrams", "2", "--destdir", {str(tmp_path / "data")!r}]) == 0
assert not {{"torch", "fairseq", "transformers"}} & set(sys.modules)
"""
    assert "Wrote" in run(sys.executable, "-c", code)


def test_the_user_directory_can_be_loaded_twice():
    code = """
from argparse import Namespace
from fairseq import criterions, models, tasks, utils
for name in ("nbmlm_fairseq", "./nbmlm_fairseq/"):
    utils.import_user_module(Namespace(user_dir=name))
import nbmlm_fairseq.tasks
assert {"nb_masked_lm", "dv_ngrams_cosine"} <= set(tasks.TASK_REGISTRY)
assert {"hf_encoder", "dv_ngrams"} <= set(models.ARCH_MODEL_REGISTRY)
print("dv_ngrams_cosine" in criterions.CRITERION_REGISTRY)
"""
    assert "True" in run(sys.executable, "-c", code, cwd=ROOT)


def test_a_copy_that_is_cut_short_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch):
    from fairseq.file_io import PathManager

    import nbmlm_fairseq.tasks  # noqa: F401

    def no_links(*_):
        raise OSError

    def killed(_, target):
        with open(target, "w") as file:
            file.write("ne")
        raise KeyboardInterrupt

    new = tmp_path / "new.pt"
    last = tmp_path / "last.pt"
    new.write_text("new")
    last.write_text("old")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "link", no_links)
        patch.setattr(shutil, "copyfile", killed)
        PathManager.copy(str(new), str(last), overwrite=True)
    assert last.read_text() == "old"
    assert PathManager.copy(str(new), str(last), overwrite=True) and last.read_text() == "new"


@pytest.mark.skipif(sys.version_info < (3, 11), reason="fairseq needs no hook there")
def test_fairseq_imports_without_what_newer_versions_dropped():
    code = """
import dataclasses, torch
vars(dataclasses).pop("_MISSING_TYPE", None)
vars(torch.jit).pop("script", None)
from fairseq.dataclass.utils import interpret_dc_type
print(interpret_dc_type(int | None), hasattr(dataclasses, "_MISSING_TYPE"), hasattr(torch.jit, "script"))
"""
    assert "<class 'int'> False False" in run(sys.executable, "-c", code)


@pytest.mark.long
def test_the_scripts_run_on_the_hydra_that_fairseq_pins(bert_data, ngram_data, tiny_model, tmp_path):
    """As beside a fairseq that was installed with its dependencies. It downloads three small packages."""
    if tuple(map(int, metadata.version("pip").split(".")[:2])) >= (24, 1):
        pytest.skip("this pip refuses omegaconf 2.0")
    pins = "hydra-core==1.0.7", "omegaconf==2.0.6", "antlr4-python3-runtime==4.8"
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--target", tmp_path / "old", *pins)
    old_first = os.pathsep.join([str(tmp_path / "old"), ENVIRONMENT["PYTHONPATH"]])
    options = "+recipe=tapt", "optimization.max_epoch=1", "task.tokens_per_sample=32", "dataset.num_workers=0"
    script = ROOT / "train_scripts/tapt.sh", bert_data, tiny_model("bert")
    assert "T = 0.8" in run(*script, *options, cwd=tmp_path, PYTHONPATH=old_first)
    assert (tmp_path / "checkpoints/tapt/checkpoint_last.pt").exists()
    vectors = ["--task", "dv_ngrams_cosine", "--arch", "dv_ngrams", "--max-epoch", "1", "--disable-validation"]
    run("fairseq-train", ngram_data, "--user-dir", PACKAGE, *vectors, cwd=tmp_path, PYTHONPATH=old_first)
