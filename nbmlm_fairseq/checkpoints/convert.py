"""Models between fairseq's checkpoints and Transformers' folders."""

from __future__ import annotations

import logging
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nbmlm_fairseq.checkpoints.checkpoint import Checkpoint, Notes, files_of
from nbmlm_fairseq.datadir.directory import TOKENIZER, DataDirectory
from nbmlm_fairseq.datadir.manifest import SUBWORDS
from nbmlm_fairseq.encoders import pretrained, roberta
from nbmlm_fairseq.encoders.families import ROBERTA_TYPES
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.files import check_outside, new_file, new_folder
from nbmlm_fairseq.tokens.rebuilt import from_dictionary
from nbmlm_fairseq.tokens.subwords import Subwords, load_subwords, renumbering, wrap_for_transformers
from nbmlm_fairseq.tokens.vocabulary import Vocabulary

log = logging.getLogger(__name__)

_NEVER = -1e4  # the logit of a token that the fairseq dictionary lacks


def to_fairseq(source: str, dest: Path, overwrite: bool = False) -> None:
    """Writes a checkpoint for ``--arch roberta_base --finetune-from-model``."""
    with new_file(dest, overwrite) as temporary, tempfile.TemporaryDirectory() as folder:
        config = pretrained.load_config(source)
        if config.model_type not in ROBERTA_TYPES or config.hidden_act != "gelu":
            raise NbmlmError(
                f"{source} is not a RoBERTa-family model, so fairseq's RoBERTa cannot hold it. It needs no "
                f"converting: train it with --arch hf_encoder --hf-model {source}."
            )
        if config.layer_norm_eps != 1e-5:
            log.warning("%s has a layer-norm epsilon of %g; fairseq's is 1e-5", source, config.layer_norm_eps)
        subwords = load_subwords(source)
        subwords.save(Path(folder))
        vocabulary = subwords.vocabulary
        if len(vocabulary) > config.vocab_size or vocabulary.specials.pad != config.pad_token_id:
            raise NbmlmError(f"The tokenizer of {source} does not fit its model. Save the two together again.")
        weights = roberta.to_fairseq(pretrained.load_model(source, config).state_dict(), config.num_hidden_layers)
        for name in (roberta.TOKENS, roberta.OUTPUT, roberta.OUTPUT_BIAS):  # some models have spare rows
            weights[name] = weights[name][: len(vocabulary)]
        shape = roberta.shape(weights, {"encoder_attention_heads": config.num_attention_heads}, config.pad_token_id)
        model = {"_name": "roberta", **shape, "untie_weights_roberta": not config.tie_word_embeddings}
        task = {"_name": "masked_lm", "data": ".", "tokens_per_sample": shape["max_positions"], "seed": 1}
        state = {
            "args": None,
            "cfg": {"model": model, "task": task, "common": {"user_dir": None}, "bpe": None, "tokenizer": None},
            "model": weights,
            "optimizer_history": [{"criterion_name": "MaskedLmLoss", "lr_scheduler_state": {"best": None}}],
            "extra_state": {"train_iterator": {"epoch": 1, "iterations_in_epoch": 0}},
            "task_state": Notes.of_subwords(vocabulary, files_of(Path(folder))).to_task_state(),
        }
        torch.save(state, temporary)


def to_transformers(
    source: Path,
    dest: Path,
    data: Path | None = None,
    tokenizer: str | None = None,
    overwrite: bool = False,
    classifier_only: bool = False,
) -> None:
    """A fine-tuned checkpoint becomes a classifier, and any other a masked language model."""
    check_outside([source], dest)
    with new_folder(dest, overwrite, "config.json") as folder:
        checkpoint = Checkpoint(source)
        notes = _notes(checkpoint, data)
        classifier = bool(notes.classifier_window or roberta.heads(checkpoint.weights))
        if classifier_only and not classifier:
            raise NbmlmError(f"{source} is not a classifier. Fine-tune it first, with `nbmlm fit` or nb_classify.")
        stored = notes.vocabulary(str(source))
        subwords = _subwords(notes, stored, tokenizer)
        if notes.encoder_config:
            if subwords:
                stored.check(f"The tokenizer {tokenizer}", subwords.vocabulary.hash, len(subwords.vocabulary))
            model = pretrained.new_model(pretrained.config_from_dict(notes.encoder_config), classifier)
            model.load_state_dict({name.removeprefix("model."): w for name, w in checkpoint.weights.items()})
        else:
            model = _roberta(checkpoint, stored, subwords.vocabulary if subwords else stored, notes.classes)
        exported = subwords.for_transformers() if subwords else wrap_for_transformers(from_dictionary(stored), stored)
        exported.model_max_length = notes.classifier_window or pretrained.max_positions(model.config)
        model.config.nbmlm_cleaning = notes.cleaning
        model.save_pretrained(folder)
        exported.save_pretrained(folder)


def as_transformers(encoder: str, folder: Path) -> str:
    """Return a name by which Transformers loads the encoder. A checkpoint is first exported to ``folder``."""
    if encoder.endswith(".pt") or Path(encoder).is_file():
        if Checkpoint(encoder).notes is None:
            raise NbmlmError(
                f"{encoder} does not carry its dictionary. Run `nbmlm convert` on it with --data, and give that "
                "folder as the encoder."
            )
        if not folder.exists():
            to_transformers(Path(encoder), folder)
        encoder = str(folder)
    pretrained.load_config(encoder)  # refuses a model that does not exist, or is of an unknown type
    return str(Path(encoder).resolve()) if Path(encoder).exists() else encoder


def _notes(checkpoint: Checkpoint, data: Path | None) -> Notes:
    notes = checkpoint.notes
    if notes and notes.features != SUBWORDS:
        raise NbmlmError(f"{checkpoint.path} holds document vectors, not a transformer. Use `nbmlm embed` on it.")
    if data is None:
        if notes is None:
            raise NbmlmError(f"{checkpoint.path} does not carry its dictionary. Pass --data, the directory it used.")
        return notes
    directory = DataDirectory(data).require(SUBWORDS)
    checkpoint.check_dictionary(directory.vocabulary)
    return notes or Notes.of_subwords(directory.vocabulary, files_of(data / TOKENIZER), directory.manifest)


def _subwords(notes: Notes, stored: Vocabulary, name: str | None) -> Subwords | None:
    if name:
        return load_subwords(name)
    if notes.tokenizer:
        with notes.tokenizer_folder() as folder:
            return load_subwords(str(folder))
    if stored.numbered:
        return load_subwords("FacebookAI/roberta-base")
    log.warning("No tokenizer is known, so the export splits at spaces, as fairseq-preprocess did. See --tokenizer")
    return None


def _roberta(checkpoint: Checkpoint, stored: Vocabulary, wanted: Vocabulary, classes: list[str]) -> Any:
    """``stored`` gives the checkpoint's ids, and ``wanted`` those of the exported tokenizer."""
    from transformers import RobertaConfig

    weights, options = roberta.current_names(checkpoint.weights), checkpoint.model_options
    if not roberta.is_standard(weights, options):
        raise NbmlmError(
            f"{checkpoint.path} is not a standard RoBERTa (post-norm, GELU, learned positions), so Transformers "
            "has no model for it. Use it through fairseq."
        )
    heads = roberta.heads(weights)
    if len(heads) > 1 or (heads and options.get("pooler_activation_fn", "tanh") != "tanh"):
        raise NbmlmError(
            f"Transformers' RoBERTa has one head, with tanh, and {checkpoint.path} differs. Use it through fairseq."
        )
    shape = roberta.shape(weights, options, stored.specials.pad)
    tied = torch.equal(weights[roberta.TOKENS], weights[roberta.OUTPUT])
    specials = wanted.specials
    if wanted.hash != stored.hash:
        rows = renumbering(wanted, stored)
        for name in (roberta.TOKENS, roberta.OUTPUT, roberta.OUTPUT_BIAS):
            weights[name] = weights[name][rows]
        weights[roberta.OUTPUT_BIAS][np.flatnonzero((rows == stored.specials.unk) & ~wanted.is_special)] = _NEVER
        positions = weights[roberta.POSITIONS][stored.specials.pad :]  # both libraries count from the padding id
        weights[roberta.POSITIONS] = torch.nn.functional.pad(positions, (0, 0, specials.pad, 0))
    config = RobertaConfig(
        vocab_size=len(wanted),
        hidden_size=shape["encoder_embed_dim"],
        num_hidden_layers=shape["encoder_layers"],
        num_attention_heads=shape["encoder_attention_heads"],
        intermediate_size=shape["encoder_ffn_embed_dim"],
        max_position_embeddings=len(weights[roberta.POSITIONS]),
        type_vocab_size=1,
        layer_norm_eps=1e-5,
        tie_word_embeddings=tied,
        bos_token_id=specials.bos,
        pad_token_id=specials.pad,
        eos_token_id=specials.eos,
    )
    if heads:
        size = len(weights[f"classification_heads.{heads[0]}.out_proj.bias"])
        if classes and len(classes) != size:
            raise NbmlmError(f"{checkpoint.path} has {size} classes, and the data has {len(classes)}. Check --data.")
        pretrained.set_classes(config, classes or list(map(str, range(size))))
    model = pretrained.new_model(config, bool(heads))
    model.load_state_dict(roberta.to_transformers(weights, shape["encoder_layers"], *heads))
    return model
