"""What users of fairseq reach for: fairseq-validate, TensorBoard, a readable log, and RobertaModel.from_pretrained."""

import logging
import re
import sys

import pytest
import torch
from helpers import PACKAGE, SAMPLE, logged, masked_lm_options, nbmlm, run, weights_of

from nbmlm_fairseq.pipeline.commands import training_command
from nbmlm_fairseq.pipeline.running import run_stage
from nbmlm_fairseq.workflows import doctor


def validate(data, task, checkpoint, *options, ok=True):
    command = ["fairseq-validate", data, "--user-dir", PACKAGE, "--task", task, "--path", checkpoint]
    return run(*command, "--log-format", "json", *options, ok=ok)


def assert_same_last_scores(validation, training, *keys):
    for key in keys:
        assert logged(validation, "valid", key) == [pytest.approx(logged(training, "valid", key)[-1], abs=2e-3)], key


@pytest.fixture(scope="module")
def adapted(roberta_data, roberta_checkpoint, tmp_path_factory):
    """Return the folder and the output of a short adaptation."""
    folder = tmp_path_factory.mktemp("adapted")
    start = ["--arch", "roberta_base", "--finetune-from-model", roberta_checkpoint]
    options = ["--max-update", 3, "--save-dir", folder]
    return folder, run("fairseq-train", *masked_lm_options(roberta_data, *start, *options))


def test_validate_gives_the_loss_that_adaptation_logged(adapted, roberta_data):
    folder, output = adapted
    validation = validate(roberta_data, "nb_masked_lm", folder / "checkpoint_last.pt", "--batch-size", 7)
    assert_same_last_scores(validation, output, "loss")


def test_validate_gives_the_scores_that_finetuning_logged(bert_data, tiny_model, tmp_path):
    options = "--task nb_classify --criterion sentence_prediction --optimizer adam --lr 3e-3 --batch-size 16"
    quiet = "--max-update 8 --log-format json --num-workers 0"
    model = ["--arch", "hf_encoder", "--hf-model", tiny_model("bert"), "--save-dir", tmp_path]
    output = run("fairseq-train", bert_data, "--user-dir", PACKAGE, *options.split(), *quiet.split(), *model)
    validation = validate(bert_data, "nb_classify", tmp_path / "checkpoint_last.pt", "--batch-size", 7)
    assert_same_last_scores(validation, output, "loss", "accuracy", "macro_f1")


def test_validate_scores_vectors_also_if_their_run_did_not(ngram_data, tmp_path):
    options = "--task dv_ngrams_cosine --arch dv_ngrams --dimensions 16 --threads 1 --max-epoch 2 --log-format json"
    command = ["fairseq-train", ngram_data, "--user-dir", PACKAGE, *options.split()]
    output = run(*command, "--save-dir", tmp_path / "scored")
    assert output.count("Training on the CPU, in fp32") == 1

    run(*command, "--save-dir", tmp_path / "unscored", "--disable-validation")
    checkpoint = tmp_path / "unscored/checkpoint_last.pt"
    assert_same_last_scores(validate(ngram_data, "dv_ngrams_cosine", checkpoint), output, "loss", "accuracy")

    assert nbmlm("preprocess", "--train", SAMPLE, "--ngrams", 1, "--destdir", tmp_path / "other").status == 0
    refused = validate(tmp_path / "other", "dv_ngrams_cosine", checkpoint, ok=False)
    assert "another dictionary" in refused and "Traceback" not in refused


def test_a_direct_hydra_run_is_quiet_and_writes_only_what_was_asked(roberta_data, roberta_checkpoint, tmp_path):
    """The process is a fresh one, because Hydra and fairseq begin to warn while they are imported."""
    pytest.importorskip("tensorboardX")
    overrides = ["optimization.max_update=1", "task.tokens_per_sample=64", "common.tensorboard_logdir=board"]
    command = training_command(
        "tapt", data=roberta_data, start=roberta_checkpoint, seed=1, save_dir=tmp_path / "saved", overrides=overrides
    )
    output = run(*command, cwd=tmp_path, fresh=True)
    for line in output.splitlines():
        is_log_line = re.match(r"\[[^]]+\]\[[\w.]+\]\[[A-Z]+\] - ", line)
        assert is_log_line and len(line) < 500, line
    assert sorted(path.name for path in tmp_path.iterdir()) == ["board", "saved"]
    (events,) = (tmp_path / "board/valid").iterdir()
    assert b"loss" in events.read_bytes()


@pytest.mark.parametrize(("level", "shown"), [(logging.INFO, False), (logging.DEBUG, True)])
def test_the_models_layers_are_logged_at_the_debug_level_alone(level, shown, caplog):
    import nbmlm_fairseq.tasks  # noqa: F401

    with caplog.at_level(level, "fairseq_cli.train"):
        logging.getLogger("fairseq_cli.train").info(torch.nn.Linear(2, 3))
    assert ("in_features=2" in caplog.text) == shown


def test_a_stage_shows_the_best_score_as_the_best(tmp_path, caplog):
    line = "[valid][INFO] - epoch 002 | valid on 'valid' subset | loss 0.9 | accuracy 61.5 | best_accuracy 70.25"
    with caplog.at_level(logging.INFO, "nbmlm_fairseq"):
        run_stage("finetune", ["echo", line], tmp_path)
    assert caplog.messages[-1] == "  epoch 002, dev, loss 0.9, accuracy 61.5, best_accuracy 70.25"


def test_doctor_misses_no_library_in_a_whole_installation():
    assert [finding.name for finding in doctor._libraries() if finding.broken] == []


def test_doctor_says_whether_tensorboard_works(monkeypatch):
    pytest.importorskip("tensorboardX")
    monkeypatch.delitem(doctor._TRY_TENSORBOARD, "tensorboard")
    assert "--tensorboard-logdir works" in doctor._tensorboard().state

    monkeypatch.setitem(doctor._TRY_TENSORBOARD, "tensorboardX", "raise ImportError('a wrong protobuf')")
    assert "a wrong protobuf" in doctor._tensorboard().state

    monkeypatch.delitem(doctor._TRY_TENSORBOARD, "tensorboardX")
    assert "pip install tensorboard" in doctor._tensorboard().advice


def test_from_pretrained_loads_an_adapted_roberta_as_the_docs_show(adapted, roberta_data, tmp_path):
    """The process is a fresh one, in which nothing has registered our task."""
    folder, _ = adapted
    code = f"""
import torch
from fairseq.models.roberta import RobertaModel

roberta = RobertaModel.from_pretrained(
    {str(folder)!r}, "checkpoint_last.pt", {str(roberta_data)!r}, user_dir={str(PACKAGE)!r}, bpe=None
)
features = roberta.eval().extract_features(torch.tensor([0, 50, 60, 2]))
torch.save((features, dict(roberta.model.state_dict())), "loaded.pt")
"""
    run(sys.executable, "-c", code, cwd=tmp_path)
    features, weights = torch.load(tmp_path / "loaded.pt")
    assert features.shape == (1, 4, 32)
    torch.testing.assert_close(weights, dict(weights_of(folder / "checkpoint_last.pt")), rtol=0, atol=0)
