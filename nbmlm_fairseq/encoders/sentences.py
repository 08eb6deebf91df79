"""A frozen sentence encoder under torch. The sentence-transformers library loads and saves it.

The letters after a name give its shape: B documents of T tokens each.
"""

from __future__ import annotations

import math
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from nbmlm_fairseq.encoders.attention import kernels_for_any_shape
from nbmlm_fairseq.encoders.batches import Batch, run_under_torch
from nbmlm_fairseq.encoders.body import Places, first_positions
from nbmlm_fairseq.encoders.devices import fast_precision, with_threads
from nbmlm_fairseq.encoders.families import body_of
from nbmlm_fairseq.encoders.folder import GRAPH_FILE, StoredHead, read_files, write_files
from nbmlm_fairseq.encoders.own_pass import autocast_only_if, sees_padding, takes_autocast
from nbmlm_fairseq.encoders.prediction import made_ready_to_serve
from nbmlm_fairseq.encoders.pretrained import positions_of
from nbmlm_fairseq.encoders.running import DEPTHS, FEATURES, STATES, VECTORS
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tokens import hub
from nbmlm_fairseq.tokens.framing import Framing

# The E5 models give their prompt in their model cards alone, so it has to be told from the name or the cache's path.
_E5_NAME = re.compile(r"\be5-(small|base|large)(-v2|-unsupervised)?(@[^/]+|/snapshots/\w+)?$", re.IGNORECASE)
_E5_PROMPT = "query: "
_PROMPT_NAME = "classification"
_MODULES = "modules.json"  # a plain Transformers folder lacks it
_PROBES = ("Zebras cross", "7 of (them).")


class SentenceEncoder:
    """A model from the hub or a folder, used with its own pooling, prompt and window."""

    def __init__(self, name: str) -> None:
        self.name = name
        with _with_torchs_weights(name) as location:
            self.modules = hub.load(location, "sentence encoder", _read, optional_file=_MODULES)
            self.pooling = _pooling_of(self.modules, name)
            self.model = self.modules[0].model
            drop_pooler(self.model)
            _check_transformer(self.model, name)
            made_ready_to_serve(self.modules)

        self.window: int = min(self.modules.max_seq_length, positions_of(self.model))
        self.modules.max_seq_length = self.window
        self._prompt = _choose_prompt(self.modules, name)
        self.modules.prompts[_PROMPT_NAME] = self._prompt  # so that a saved copy has it as its default
        self.modules.default_prompt_name = _PROMPT_NAME

        empty_text = self._preprocess("")
        self._same_for_all_texts = {key: empty_text[key] for key in ("modality", "prompt_length") if key in empty_text}
        self._layers = PooledLayers(self.model, self.pooling, empty_text.get("prompt_length", 0))

    @property
    def notes(self) -> dict[str, Any]:
        return self.model.config.to_dict()

    @property
    def prompt_ids(self) -> list[int]:
        return self.modules.tokenizer(self._prompt, add_special_tokens=False).input_ids

    @cached_property
    def framing(self) -> Framing:
        """Found from what the library makes of two texts, with its end tokens, its prompt and any chat template."""
        tokenizer = self.modules.tokenizer
        keeps_end = tokenizer.truncation_side == "left"
        bare = Framing(tokenizer.backend_tokenizer.to_str(), [], [], self.window, by_sentence=True, keeps_end=keeps_end)
        samples = [self._preprocess(text, truncation=False)["input_ids"][0] for text in _PROBES]
        prompt_ends = [self._prompt[start:] for start in range(len(self._prompt), -1, -1)]
        for lead in (*prompt_ends, " ", "\n"):
            frames = [_frame(sample, bare.ids(lead + text)) for sample, text in zip(samples, _PROBES, strict=True)]
            if frames[0] and frames[0] == frames[1]:
                before, after = frames[0]
                return replace(bare, before=before, after=after, lead=lead)
        raise NbmlmError(f"{self.name} changes a text before it reads it. Choose another sentence encoder.")

    def run(self, samples: Sequence[np.ndarray], output: str = FEATURES, threads: int = 0) -> np.ndarray:
        network, width = self._features, self._layers.width
        if output == VECTORS:
            network, width = self._vectors, self.modules.get_embedding_dimension()
        pad = None if self._layers.sees_padding else self.modules.tokenizer.pad_token_id
        with with_threads(threads), fast_precision():
            return run_under_torch(self.modules, network, samples, width, pad)

    def outputs(self, ids_BT: torch.Tensor) -> dict[str, torch.Tensor]:
        return self._outputs(ids_BT, torch.ones_like(ids_BT))

    def _outputs(self, ids_BT: torch.Tensor, real_BT: torch.Tensor) -> dict[str, torch.Tensor]:
        states = _states_of_own_pass(self.model, ids_BT, real_BT)
        passed_on = {"token_embeddings": states[-1], "attention_mask": real_BT, **self._same_for_all_texts}
        for module in list(self.modules)[1:]:
            passed_on = module(passed_on)
        vectors = passed_on["sentence_embedding"][:, : self.modules.truncate_dim]
        features = self._layers.pooled(states, real_BT)
        return {FEATURES: features, VECTORS: vectors, STATES: torch.cat(_at_the_depths(states), dim=2)}

    def save(self, folder: Path) -> None:
        """Write a folder that this class and the sentence-transformers library both open."""
        self.modules.save(str(folder), create_model_card=False)

    def save_with_head(self, folder: Path, head: StoredHead) -> None:
        self.save(folder)
        head.save(folder)

    def drop_chat_template(self) -> bool:
        """Have a saved copy read its texts as they are. Return whether the model put them into a chat template."""
        ways_to_read = self.modules[0].modality_config
        if "message" not in ways_to_read:
            return False
        ways_to_read.setdefault("text", ways_to_read.pop("message"))
        return True

    def _preprocess(self, text: str, **options: Any) -> Any:
        inputs = [{"text": text}]  # the library may take a bare string for an image's address
        unpadded_lists = {"text": {"padding": False, **options}, "common": {"return_tensors": None}}
        return self.modules.preprocess(inputs, prompt=self._prompt, processing_kwargs=unpadded_lists)

    def _vectors(self, batch: Batch) -> torch.Tensor:
        with autocast_only_if(self._layers.takes_autocast, batch.ids_BT):
            return self._outputs(batch.ids_BT, batch.real_BT.long())[VECTORS]

    def _features(self, batch: Batch) -> torch.Tensor:
        return self._layers(*batch)


def _frame(sample: list[int], inside: list[int]) -> tuple[list[int], list[int]] | None:
    """Return the ids of the sample before and after those ``inside`` it, or None if they are not there."""
    for start in range(len(sample) - len(inside), -1, -1):
        if sample[start : start + len(inside)] == inside:
            return sample[:start], sample[start + len(inside) :]
    return None


class PooledLayers:
    """Computes what a head reads, frozen or in fine-tuning: the layers of ``DEPTHS``, each under the model's pooling.

    They are taken before any Dense layer, which is trained for similarity and may drop what a classifier needs.
    """

    def __init__(self, model: Any, pooling: Any, prompt_length: int) -> None:
        self.width: int = len(DEPTHS) * pooling.get_embedding_dimension()
        self._model = model
        self._body = body_of(model)  # our pass takes a fifth less time than Transformers' for one short text
        self.takes_autocast = self._body is not None or takes_autocast(model)
        self.sees_padding = self._body is None and sees_padding(model)
        self._pooling = pooling
        self._prompt_length = prompt_length

    def __call__(self, ids_BT: torch.Tensor, real_BT: torch.Tensor, places: Places | None = None) -> torch.Tensor:
        if self._body is None:
            with autocast_only_if(self.takes_autocast, ids_BT):
                states = _states_of_own_pass(self._model, ids_BT, real_BT)
        else:
            places = places or Places.of(real_BT, first_positions(ids_BT))
            states = list(self._body.states_by_layer(ids_BT, places, self._model.training))
        return self.pooled(states, real_BT[:, : states[0].shape[1]])  # a batch may be padded beyond its longest text

    def pooled(self, states: Sequence[torch.Tensor], real_BT: torch.Tensor) -> torch.Tensor:
        """Return the pooled layers side by side, each scaled so that its mean square is 1."""
        features = []
        for layer in _at_the_depths(states):
            inputs = {"token_embeddings": layer, "attention_mask": real_BT, "prompt_length": self._prompt_length}
            pooled = self._pooling(inputs)["sentence_embedding"]
            features.append(nn.functional.normalize(pooled) * math.sqrt(self.width / len(DEPTHS)))
        return torch.cat(features, dim=1)


def _at_the_depths(states: Sequence[torch.Tensor]) -> list[torch.Tensor]:
    return [states[math.ceil(depth * len(states)) - 1].float() for depth in DEPTHS]


def _states_of_own_pass(model: Any, ids_BT: torch.Tensor, real_BT: torch.Tensor) -> list[torch.Tensor]:
    """Return each layer's output, by Transformers' forward pass."""
    with kernels_for_any_shape():
        output = model(input_ids=ids_BT, attention_mask=real_BT.long(), output_hidden_states=True)
    return [*output.hidden_states[1:-1], output.last_hidden_state]


def drop_pooler(model: Any) -> None:
    """Remove the layer that BERT and its kin have for their first token. A sentence encoder never runs it."""
    if isinstance(getattr(model, "pooler", None), nn.Module):
        model.pooler = nn.Identity()  # some models call theirs without asking whether there is one


@contextmanager
def _with_torchs_weights(name: str) -> Iterator[str]:
    """Yield a hub name or a folder as it is. For a saved model's encoder, yield a folder that the library can open."""
    if not Path(name, GRAPH_FILE).is_file():
        yield name
        return
    from nbmlm_fairseq.encoders.narrowing import for_torch  # training needs no onnx otherwise

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        write_files(for_torch(read_files(Path(name))), Path(scratch))
        yield scratch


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


def _choose_prompt(library_model: Any, name: str) -> str:
    """Return the model's prompt for classification if it has one, and else its default prompt."""
    prompts = {key.lower(): prompt for key, prompt in library_model.prompts.items()}
    for key in (_PROMPT_NAME, library_model.default_prompt_name or ""):
        if key.lower() in prompts:
            return prompts[key.lower()]
    return _E5_PROMPT if _E5_NAME.search(Path(name).absolute().as_posix()) else ""
