"""Converts models between fairseq's checkpoints and Transformers' folders."""

from __future__ import annotations

import logging
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from nbmlm_fairseq.checkpoints import roberta
from nbmlm_fairseq.checkpoints.checkpoint import Checkpoint, Notes, files_of
from nbmlm_fairseq.checkpoints.exported import add_cleaning, public_name, write_card
from nbmlm_fairseq.corpus.cleaning import Cleaning
from nbmlm_fairseq.datadir.directory import TOKENIZER, DataDirectory
from nbmlm_fairseq.datadir.manifest import SUBWORDS
from nbmlm_fairseq.encoders import pretrained
from nbmlm_fairseq.encoders.blanks import BlankClassifier
from nbmlm_fairseq.encoders.families import ROBERTA_TYPES
from nbmlm_fairseq.encoders.folder import TEMPLATE
from nbmlm_fairseq.encoders.pooled_classifier import PooledClassifier, is_pooled
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.files import check_outside, new_file, new_folder
from nbmlm_fairseq.tokens.rebuilt import from_dictionary
from nbmlm_fairseq.tokens.subwords import Subwords, load_subwords, wrap_for_transformers
from nbmlm_fairseq.tokens.vocabulary import Vocabulary

log = logging.getLogger(__name__)


def to_fairseq(source: str, dest: Path, overwrite: bool = False) -> None:
    """Write a RoBERTa from the hub or a folder as a checkpoint for ``--arch roberta_base --finetune-from-model``."""
    with new_file(dest, overwrite) as temporary:
        config = pretrained.load_config(source)
        if config.model_type not in ROBERTA_TYPES or config.hidden_act != "gelu":
            raise NbmlmError(
                f"{source} is not a RoBERTa-family model, so fairseq's RoBERTa cannot hold it. It needs no "
                f"converting: train it with --arch hf_encoder --hf-model {source}."
            )
        if config.layer_norm_eps != roberta.LAYER_NORM_EPSILON:
            log.warning(
                "%s has a layer-norm epsilon of %g and fairseq's is 1e-5, so their outputs will differ a little",
                source,
                config.layer_norm_eps,
            )
        subwords = load_subwords(source)
        vocabulary = subwords.vocabulary
        if len(vocabulary) > config.vocab_size or vocabulary.specials.pad != config.pad_token_id:
            raise NbmlmError(f"The tokenizer of {source} does not fit its model. Save the two together again.")

        model = pretrained.load_model(source, config)
        weights = roberta.to_fairseq(model.state_dict(), config.num_hidden_layers)
        for name in roberta.WITH_A_ROW_PER_TOKEN:  # some models have spare rows
            weights[name] = weights[name][: len(vocabulary)]
        notes = Notes.of_subwords(vocabulary, _tokenizer_files(subwords))
        notes = replace(notes, history={"base_model": public_name(source)})
        torch.save(_fairseq_state(weights, config, notes), temporary)


def _tokenizer_files(subwords: Subwords) -> dict[str, bytes]:
    with tempfile.TemporaryDirectory() as folder:
        subwords.save(Path(folder))
        return files_of(Path(folder))


def _fairseq_state(weights: roberta.Weights, config: Any, notes: Notes) -> dict[str, Any]:
    """Return a checkpoint's content. Beside the weights and our notes, it has just what fairseq's loader insists on."""
    options = {"encoder_attention_heads": config.num_attention_heads}
    shape = roberta.shape_options(weights, options, config.pad_token_id)
    model = {"_name": "roberta", **shape, "untie_weights_roberta": not config.tie_word_embeddings}
    task = {"_name": "masked_lm", "data": ".", "tokens_per_sample": shape["max_positions"], "seed": 1}
    return {
        "args": None,
        "cfg": {"model": model, "task": task, "common": {"user_dir": None}, "bpe": None, "tokenizer": None},
        "model": weights,
        "optimizer_history": [{"criterion_name": "MaskedLmLoss", "lr_scheduler_state": {"best": None}}],
        "extra_state": {"train_iterator": {"epoch": 1, "iterations_in_epoch": 0}},
        "task_state": notes.to_task_state(),
    }


def to_transformers(
    source: Path,
    dest: Path,
    data: Path | None = None,
    tokenizer: str | None = None,
    overwrite: bool = False,
    classifier_only: bool = False,
    tokenizer_cleans: bool = True,
) -> None:
    """Write a checkpoint as a Transformers folder: a classifier if it is fine-tuned, and else a masked language model.

    A checkpoint from stock fairseq needs ``data``, the directory that it was trained on. ``tokenizer`` names one to
    export in place of the checkpoint's own. A folder that only our commands open can do without ``tokenizer_cleans``.
    """
    check_outside([source], dest)
    with new_folder(dest, overwrite, "config.json") as folder:
        checkpoint = Checkpoint(source)
        notes = _notes_of(checkpoint, data)
        is_classifier = bool(notes.classifier_window or roberta.classification_heads(checkpoint.weights))
        if classifier_only and not is_classifier:
            raise NbmlmError(f"{source} is not a classifier. Fine-tune it first, with `nbmlm fit` or nb_classify.")

        stored = notes.vocabulary(str(source))
        subwords = _choose_tokenizer(notes, stored, tokenizer)
        if subwords is None:
            wanted = stored
            exported_tokenizer = wrap_for_transformers(from_dictionary(stored), stored)
        else:
            wanted = subwords.vocabulary
            exported_tokenizer = subwords.for_transformers()

        if notes.encoder_config:
            if subwords is not None:
                stored.check(f"The tokenizer {tokenizer}", wanted.hash, len(wanted))
            model = _export_hf_encoder(checkpoint, notes.encoder_config, is_classifier, stored.specials.pad)
        else:
            model = roberta.export_roberta(
                source, checkpoint.weights, checkpoint.model_options, stored, wanted, notes.classes
            )
        exported_tokenizer.model_max_length = notes.classifier_window or pretrained.max_positions(model.config)
        if isinstance(model, PooledClassifier) and model.window:
            exported_tokenizer.model_max_length = model.window
        if is_classifier:
            exported_tokenizer.truncation_side = "right"  # it was trained on the first window of each text
        if notes.thresholds:
            pretrained.set_thresholds(model.config, notes.thresholds)
        model.config.nbmlm_cleaning = notes.cleaning
        model.config.nbmlm_history = {**notes.history, "test_texts_seen": notes.test_texts_seen}
        model.save_pretrained(folder)
        exported_tokenizer.save_pretrained(folder)
        if tokenizer_cleans:
            add_cleaning(folder, Cleaning(**notes.cleaning), fills_masks=not is_classifier)
        write_card(folder, model.config.nbmlm_history, notes.classes if is_classifier else (), _dev_score(checkpoint))


def _dev_score(checkpoint: Checkpoint) -> dict[str, float]:
    """Return the score of the checkpoint's own validation, if it had one, under its name."""
    score = (checkpoint.state.get("extra_state") or {}).get("val_loss")
    metric = checkpoint.saved_config.get("checkpoint", {}).get("best_checkpoint_metric", "loss")
    return {} if score is None else {f"dev {metric.replace('macro_f1', 'macro-F1')}": float(score)}


def as_transformers(encoder: str, folder: Path) -> str:
    """Return a name by which Transformers loads the encoder, from now on without a network.

    A checkpoint is first exported to ``folder``, and a model on the hub is fetched into the cache.
    """
    if encoder.endswith(".pt") or Path(encoder).is_file():
        if Checkpoint(encoder).notes is None:
            raise NbmlmError(
                f"{encoder} does not carry its dictionary. Run `nbmlm convert` on it with --data, and give that "
                "folder as the encoder."
            )
        if not folder.exists():
            to_transformers(Path(encoder), folder, tokenizer_cleans=False)
        encoder = str(folder)
    pretrained.check_has_classifier(pretrained.load_config(encoder))  # before any time is spent on adapting
    if Path(encoder).exists():
        return str(Path(encoder).resolve())
    pretrained.fetch(encoder)
    return encoder


def _notes_of(checkpoint: Checkpoint, data: Path | None) -> Notes:
    """Return a transformer's notes. If it carries none, make them from its data directory."""
    notes = checkpoint.notes
    if notes and notes.features != SUBWORDS:
        raise NbmlmError(f"{checkpoint.path} holds document vectors, not a transformer. Use `nbmlm embed` on it.")
    if data is not None:
        directory = DataDirectory(data).require(SUBWORDS)
        checkpoint.check_dictionary(directory.vocabulary)
        if notes is None:
            notes = Notes.of_subwords(directory.vocabulary, files_of(data / TOKENIZER), directory.manifest)
    if notes is None:
        raise NbmlmError(
            f"{checkpoint.path} does not carry its dictionary. Pass --data, with the directory that it was trained on."
        )
    return notes


def _choose_tokenizer(notes: Notes, stored: Vocabulary, name: str | None) -> Subwords | None:
    """Return the tokenizer that the user named, or else the checkpoint's own. Return None if there is neither."""
    if name:
        return load_subwords(name)
    if notes.tokenizer:
        with notes.tokenizer_folder() as folder:
            return load_subwords(str(folder))
    if stored.numbered:  # the official RoBERTa's dictionary spells its tokens as GPT-2's numbers
        return load_subwords("FacebookAI/roberta-base")
    log.warning(
        "No tokenizer is known, so the exported one splits at spaces, as fairseq-preprocess did. "
        "To export another, name it in --tokenizer"
    )
    return None


def _export_hf_encoder(checkpoint: Checkpoint, saved_config: dict[str, Any], is_classifier: bool, pad: int) -> Any:
    config = pretrained.config_from_dict(saved_config)
    model: Any
    if is_pooled(config):
        model = PooledClassifier(config)
    elif hasattr(config, TEMPLATE):
        model = BlankClassifier(pretrained.new_model(config), pad)
    else:
        model = pretrained.new_model(config, is_classifier)
    model.load_state_dict({name.removeprefix("model."): tensor for name, tensor in checkpoint.weights.items()})
    return model
