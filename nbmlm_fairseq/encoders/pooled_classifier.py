"""A classifier that reads a sentence encoder's pooled states, for ``nb_classify`` with ``--pooling own``."""

from __future__ import annotations

import json
import logging
import tempfile
from base64 import b64decode, b64encode
from pathlib import Path
from typing import Any

import torch
from torch import nn

from nbmlm_fairseq.encoders.body import Places
from nbmlm_fairseq.encoders.devices import cpu_has_bf16
from nbmlm_fairseq.encoders.heads import logits_in_float32, save_head, start_from_any_head
from nbmlm_fairseq.encoders.own_pass import trial, unpadded_blocks
from nbmlm_fairseq.encoders.sentences import PooledLayers, SentenceEncoder, drop_pooler
from nbmlm_fairseq.errors import NbmlmError

log = logging.getLogger(__name__)

# Under this key of Transformers' config, a checkpoint carries what a sentence encoder has beyond its transformer.
_KEY = "nbmlm_sentence"
_LIBRARY_FILES = ("modules.json", "sentence_bert_config.json", "config_sentence_transformers.json", "[0-9]*_*/*")
_MEAN_POOLING = {"pooling": "mean", "pools_prompt": True, "window": None, "prompt": "", "lowercase": False}


def is_pooled(config: Any) -> bool:
    """Return whether a Transformers config is that of a ``PooledClassifier``."""
    return hasattr(config, _KEY)


class PooledClassifier(nn.Module):
    """It starts with random weights. The encoder's have the names that they have in Transformers' other models.

    The head reads the states before any Dense layer, so such a layer is not trained. It is exported as it came.
    """

    def __init__(self, config: Any) -> None:
        import transformers
        from sentence_transformers.sentence_transformer.modules import Pooling

        super().__init__()
        if not is_pooled(config):  # a masked model has no pooling of its own
            setattr(config, _KEY, {"usage": _MEAN_POOLING, "prompt_ids": []})
        self.config = config
        self._marks = getattr(config, _KEY)
        usage = self._marks["usage"]
        self.window: int | None = usage["window"]
        self.prompt_ids: list[int] = self._marks["prompt_ids"]
        encoder = transformers.AutoModel.from_config(config).float()
        drop_pooler(encoder)
        # A small set has too few of the tokens to improve their vectors, which are up to 80% of the weights.
        encoder.get_input_embeddings().requires_grad_(False)
        self.base_model_prefix: str = encoder.base_model_prefix
        self.add_module(self.base_model_prefix, encoder)
        pooling = Pooling(config.hidden_size, usage["pooling"], usage["pools_prompt"])
        prompt_length = 1 + len(self.prompt_ids) if self.prompt_ids else 0  # with the <s> before them
        self._layers = PooledLayers(encoder, pooling, prompt_length)
        self.head = nn.Linear(self._layers.width, config.num_labels)
        with trial(encoder) as (ids_BT, real_BT):  # not every model has a state for each token in each layer
            self._layers(ids_BT, real_BT)
        self.train()

    @classmethod
    def starting_from(cls, source: SentenceEncoder, config: Any) -> PooledClassifier:
        """Start from a sentence encoder, and from its head if it is a folder that has one for the same classes."""
        if source.drop_chat_template():
            log.warning("The texts are not put into the chat template of %s, in training or after it", source.name)
        usage = {"pooling": source.pooling.pooling_mode, "pools_prompt": source.pooling.include_prompt}
        usage["window"] = source.window
        setattr(config, _KEY, {"usage": usage, "prompt_ids": source.prompt_ids, "files": _library_files(source)})
        classifier = cls(config)
        classifier.encoder.load_state_dict(source.model.state_dict())
        start_from_any_head(classifier.head, Path(source.name), config)
        return classifier

    @property
    def encoder(self) -> Any:
        return getattr(self, self.base_model_prefix)

    def classify(self, ids_BT: torch.Tensor, real_BT: torch.Tensor, places: Places | None) -> torch.Tensor:
        with torch.autocast("cpu", torch.bfloat16, enabled=ids_BT.is_cpu and cpu_has_bf16()):
            if self._layers.sees_padding:
                blocks = unpadded_blocks(real_BT)
                features = torch.cat([self._layers(ids_BT[block], real_BT[block]) for block in blocks])
            else:
                features = self._layers(ids_BT, real_BT, places)
        return logits_in_float32(self.head, features)

    def save_pretrained(self, folder: Path) -> None:
        """Write a sentence encoder's folder with its head, but without the tokenizer."""
        delattr(self.config, _KEY)  # the folder says it in the library's files
        self.encoder.save_pretrained(folder)
        setattr(self.config, _KEY, self._marks)
        if "files" in self._marks:
            files = {name: b64decode(content) for name, content in self._marks["files"].items()}
        else:
            files = _files_from_usage(self._marks["usage"], self.config.hidden_size)
        for name, content in files.items():
            path = (folder / name).resolve()
            if not path.is_relative_to(folder.resolve()):
                raise NbmlmError(f"The checkpoint would write {name}, outside the folder. Do not use it.")
            path.parent.mkdir(exist_ok=True)
            path.write_bytes(content)
        save_head(self.head, folder, self.config)


def _library_files(encoder: SentenceEncoder) -> dict[str, str]:
    """Return the files that make a sentence encoder of a Transformers folder, by name and in Base64."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        encoder.save(folder)
        paths = sorted(path for pattern in _LIBRARY_FILES for path in folder.glob(pattern) if path.is_file())
        return {path.relative_to(folder).as_posix(): b64encode(path.read_bytes()).decode() for path in paths}


def _files_from_usage(usage: dict[str, Any], width: int) -> dict[str, bytes]:
    """Return those files for a checkpoint that lacks them: an older one, or one that began as a masked model."""
    paths = {"Transformer": "", "Pooling": "1_Pooling"}
    if usage.get("unit_length"):
        paths["Normalize"] = "2_Normalize"
    modules = [
        {"name": kind, "path": path, "type": f"sentence_transformers.models.{kind}"} for kind, path in paths.items()
    ]
    pooling = {"embedding_dimension": width, "pooling_mode": usage["pooling"], "include_prompt": usage["pools_prompt"]}
    prompts = {"prompts": {"classification": usage["prompt"]}, "default_prompt_name": "classification"}
    files = {
        "modules.json": modules,
        "1_Pooling/config.json": pooling,
        "sentence_bert_config.json": {"do_lower_case": usage["lowercase"]},
        "config_sentence_transformers.json": prompts,
    }
    return {name: json.dumps(content, indent=2).encode() for name, content in files.items()}
