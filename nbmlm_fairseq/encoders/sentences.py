"""A frozen sentence encoder, from texts to vectors. The sentence-transformers library loads, runs and saves it.

The letters after a name give its shape: B documents of T tokens each.
"""

from __future__ import annotations

import math
import re
import threading
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from nbmlm_fairseq.encoders.attention import kernels_for_any_shape
from nbmlm_fairseq.encoders.body import Places, first_positions
from nbmlm_fairseq.encoders.devices import best_device, fast_precision, with_threads
from nbmlm_fairseq.encoders.families import body_of
from nbmlm_fairseq.encoders.prediction import made_ready_to_serve, run_in_batches
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tokens import hub
from nbmlm_fairseq.tokens.passages import Cutter
from nbmlm_fairseq.tokens.windows import MOST_CHARACTERS_A_TOKEN, WINDOW

# The features come from the layers at these shares of the depth. The last layer is trained to tell what a text is
# about, and an earlier one keeps more of its form. Stored heads depend on these numbers, so they must not change.
DEPTHS = (0.75, 1.0)

# The E5 models give their prompt in their model cards alone, so it has to be told from the name or the cache's path.
_E5_NAME = re.compile(r"\be5-(small|base|large)(-v2|-unsupervised)?(@[^/]+|/snapshots/\w+)?$", re.IGNORECASE)
_E5_PROMPT = "query: "
_PROMPT_NAME = "classification"
_MODULES = "modules.json"  # a plain Transformers folder lacks it
_UNPADDED_LISTS = {"text": {"padding": False}, "common": {"return_tensors": None}}
_TEXTS_TOKENIZED_AT_ONCE = 1024
_moving_to_device = threading.Lock()


class SentenceEncoder:
    """A model from the hub or a folder, used with its own pooling, prompt and window."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._library_model = hub.load(name, "sentence encoder", _read, optional_file=_MODULES)
        self.revision = hub.revision_of(name)
        self.pooling = _pooling_of(self._library_model, name)
        self.model = self._library_model[0].model
        drop_pooler(self.model)
        _check_transformer(self.model, name)
        made_ready_to_serve(self._library_model)

        self.window: int = min(self._library_model.max_seq_length, _most_positions(self.model))
        self._library_model.max_seq_length = self.window
        self._prompt = _choose_prompt(self._library_model, name)
        self._library_model.prompts[_PROMPT_NAME] = self._prompt  # so that a saved copy has it as its default
        self._library_model.default_prompt_name = _PROMPT_NAME

        empty_text = self._preprocess([""])
        self._same_for_all_texts = {key: empty_text[key] for key in ("modality", "prompt_length") if key in empty_text}
        self._layers = PooledLayers(self.model, self.pooling, empty_text.get("prompt_length", 0))
        room = self.window - len(empty_text["input_ids"][0])
        self.cutter = Cutter(self._library_model.tokenizer.backend_tokenizer, room, by_sentence=True)

    @property
    def feature_count(self) -> int:
        return self._layers.width

    @property
    def prompt_ids(self) -> list[int]:
        return self._library_model.tokenizer(self._prompt, add_special_tokens=False).input_ids

    def lengths(self, texts: Sequence[str]) -> np.ndarray:
        """Return the number of tokens that the model reads of each text."""
        return np.array([len(ids) for ids in self._tokenize(texts)], np.int64)

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """Return the model's own vectors, one row a text."""
        return self._run(self._vectors, texts, self._library_model.get_embedding_dimension())

    def features(self, texts: Sequence[str], threads: int = 0) -> np.ndarray:
        """Return what a classifier's head reads, one row a text."""
        with with_threads(threads):
            return self._run(self._features, texts, self.feature_count)

    def save(self, folder: Path) -> None:
        """Write a folder that this class and the sentence-transformers library both open."""
        self._library_model.save(str(folder), create_model_card=False)

    def drop_chat_template(self) -> bool:
        """Have a saved copy read its texts as they are. Return whether the model put them into a chat template."""
        ways_to_read = self._library_model[0].modality_config
        if "message" not in ways_to_read:
            return False
        ways_to_read.setdefault("text", ways_to_read.pop("message"))
        return True

    def _preprocess(self, texts: Sequence[str]) -> Any:
        inputs = [{"text": text} for text in texts]  # the library may take a bare string for an image's address
        return self._library_model.preprocess(inputs, prompt=self._prompt, processing_kwargs=_UNPADDED_LISTS)

    def _tokenize(self, texts: Sequence[str]) -> list[np.ndarray]:
        most_characters = self.window * MOST_CHARACTERS_A_TOKEN
        reads_the_end = self._library_model.tokenizer.truncation_side == "left"
        kept = slice(-most_characters, None) if reads_the_end else slice(most_characters)
        samples = []
        for start in range(0, len(texts), _TEXTS_TOKENIZED_AT_ONCE):
            batch = [text[kept] for text in texts[start : start + _TEXTS_TOKENIZED_AT_ONCE]]
            samples += [np.array(ids, np.int64) for ids in self._preprocess(batch)["input_ids"]]
        return samples

    def _vectors(self, ids_BT: torch.Tensor) -> torch.Tensor:
        inputs = {"input_ids": ids_BT, "attention_mask": torch.ones_like(ids_BT), **self._same_for_all_texts}
        with kernels_for_any_shape():
            return self._library_model(inputs)["sentence_embedding"][:, : self._library_model.truncate_dim]

    def _features(self, ids_BT: torch.Tensor) -> torch.Tensor:
        return self._layers(ids_BT, torch.ones_like(ids_BT, dtype=torch.bool))

    def _run(self, network: Callable[[torch.Tensor], torch.Tensor], texts: Sequence[str], width: int) -> np.ndarray:
        with _moving_to_device:  # not before the first use, so that a process that only loads it leaves the GPU alone
            if self.model.device.type != best_device():
                self._library_model.to(best_device())
        samples = self._tokenize(texts)
        with fast_precision():
            result = run_in_batches(network, samples, width, self.model.device, "Running the sentence encoder")
        if not np.isfinite(result).all():
            raise NbmlmError(f"The sentence encoder {self.name} gave numbers that are not finite. Choose another one.")
        return result


class PooledLayers:
    """Computes what a head reads, frozen or in fine-tuning: the layers of ``DEPTHS``, each under the model's pooling.

    They are taken before any Dense layer, which is trained for similarity and may drop what a classifier needs.
    """

    def __init__(self, model: Any, pooling: Any, prompt_length: int) -> None:
        self.width: int = len(DEPTHS) * pooling.get_embedding_dimension()
        self._model = model
        self._body = body_of(model)  # our pass takes a fifth less time than Transformers' for one short text
        self._pooling = pooling
        self._prompt_length = prompt_length

    def __call__(self, ids_BT: torch.Tensor, real_BT: torch.Tensor, places: Places | None = None) -> torch.Tensor:
        """Return the pooled layers side by side, each scaled so that its mean square is 1."""
        states = self._states_by_layer(ids_BT, real_BT, places)
        real_BT = real_BT[:, : states[0].shape[1]]  # a batch may be padded beyond its longest document
        features = []
        for depth in DEPTHS:
            layer = states[math.ceil(depth * len(states)) - 1].float()
            inputs = {"token_embeddings": layer, "attention_mask": real_BT, "prompt_length": self._prompt_length}
            pooled = self._pooling(inputs)["sentence_embedding"]
            features.append(nn.functional.normalize(pooled) * math.sqrt(pooled.shape[1]))
        return torch.cat(features, dim=1)

    def _states_by_layer(
        self, ids_BT: torch.Tensor, real_BT: torch.Tensor, places: Places | None
    ) -> list[torch.Tensor]:
        if self._body is not None:
            places = places or Places.of(real_BT, first_positions(ids_BT))
            return list(self._body.states_by_layer(ids_BT, places, self._model.training))
        with kernels_for_any_shape():
            output = self._model(input_ids=ids_BT, attention_mask=real_BT.long(), output_hidden_states=True)
        return [*output.hidden_states[1:-1], output.last_hidden_state]


def drop_pooler(model: Any) -> None:
    """Remove the layer that BERT and its kin have for their first token. A sentence encoder never runs it."""
    if isinstance(getattr(model, "pooler", None), nn.Module):
        model.pooler = None


def _read(location: str, revision: str | None) -> Any:
    from sentence_transformers import SentenceTransformer  # a slow import, which fairseq's other runs are spared
    from sentence_transformers.sentence_transformer.modules import Transformer

    model = SentenceTransformer(
        location,
        revision=revision,
        device="cpu",
        trust_remote_code=False,
        local_files_only=Path(location).exists(),
        model_kwargs={"dtype": torch.float32, "weights_only": True},  # these overrule the model's own files
    )
    if isinstance(model[0], Transformer):
        hub.make_ready(model.tokenizer, location)
        # The library saves this setting only inside the tokenizer, and most tokenizers' classes drop it on loading.
        model[0].config_keys = [*model[0].config_keys, "do_lower_case"]
    return model


def _pooling_of(library_model: Any, name: str) -> Any:
    from sentence_transformers.sentence_transformer.modules import Pooling, Transformer

    poolings = [module for module in library_model if isinstance(module, Pooling)]
    if not (isinstance(library_model[0], Transformer) and poolings):
        raise NbmlmError(f"{name} is not a transformer with a pooling layer. Choose another sentence encoder.")
    folder = hub.folder_of(name)
    if folder and not (folder / _MODULES).exists():
        poolings[0].pooling_mode = "mean"  # of a plain decoder, the library would take the last token
    return poolings[0]


def _check_transformer(model: Any, name: str) -> None:
    if model.config.is_encoder_decoder or not hasattr(model.config, "num_hidden_layers"):
        raise NbmlmError(f"{name} is a {model.config.model_type} model, which cannot serve. Choose one such as BERT.")
    # The library does not say which weights start at random, but Transformers marks those that it has read.
    was_read = {key: hasattr(weight, "_is_hf_initialized") for key, weight in model.named_parameters()}
    missing = sorted(key for key, read in was_read.items() if not read)
    if missing and any(was_read.values()):  # with no mark at all, this release of Transformers cannot tell
        raise NbmlmError(f"The sentence encoder {name} has no weights for {missing[0]}. Copy the whole model again.")


def _most_positions(model: Any) -> int:
    """Return the most tokens that the model can take. RoBERTa, MPNet and others number theirs from past the padding."""
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return getattr(model.config, "max_position_embeddings", WINDOW) - (0 if padding is None else padding + 1)


def _choose_prompt(library_model: Any, name: str) -> str:
    """Return the model's prompt for classification if it has one, and else its default prompt."""
    prompts = {key.lower(): prompt for key, prompt in library_model.prompts.items()}
    for key in (_PROMPT_NAME, library_model.default_prompt_name or ""):
        if key.lower() in prompts:
            return prompts[key.lower()]
    return _E5_PROMPT if _E5_NAME.search(Path(name).absolute().as_posix()) else ""
