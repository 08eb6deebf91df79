"""A frozen sentence encoder, from texts to vectors."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nbmlm_fairseq.encoders.devices import best_device, cpu_has_bf16, mixed_precision, with_threads
from nbmlm_fairseq.encoders.sentence_model import SentenceModel, drop_pooler
from nbmlm_fairseq.encoders.serving import made_ready_to_serve
from nbmlm_fairseq.encoders.usage import Usage
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.progress import progress
from nbmlm_fairseq.tokens.hub import from_pretrained, has_vocabulary
from nbmlm_fairseq.tokens.passages import Cutter
from nbmlm_fairseq.tokens.windows import MOST_CHARACTERS_A_TOKEN, WINDOW

_WHAT = "sentence encoder"
_TOKENS_AT_ONCE = {"cpu": 1024, "cuda": 32_768}
_TEXTS_TOKENIZED_AT_ONCE = 1024
_moving_to_device = threading.Lock()


class SentenceEncoder:
    """A model from the hub or a folder, used with its own pooling, prompt and window."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._tokenizer = from_pretrained("AutoTokenizer", name, _WHAT)
        if not (hasattr(self._tokenizer, "backend_tokenizer") and has_vocabulary(self._tokenizer)):
            raise NbmlmError(f"{name} holds no usable tokenizer. Give a folder with tokenizer.json or a vocabulary.")
        usage = Usage.of(name)
        self.model = _load_model(name)
        self.window = min(usage.window or self._tokenizer.model_max_length, _most_positions(self.model))
        self.usage = replace(usage, window=self.window)

        # Encoding uses a copy, so that these settings are not saved with the tokenizer.
        backend = self._tokenizer.backend_tokenizer
        self._backend = backend.from_str(backend.to_str())
        self._backend.enable_truncation(self.window)
        self._backend.no_padding()
        self.prompt_ids: list[int] = self._backend.encode(usage.prompt, add_special_tokens=False).ids
        self.cutter = Cutter(backend, self.window - len(self._backend.encode(usage.prompt).ids), by_sentence=True)
        self._network = SentenceModel(self.model, self.usage, self._prompt_tokens())

    @property
    def feature_count(self) -> int:
        return self._network.feature_count

    def lengths(self, texts: Sequence[str]) -> np.ndarray:
        """Return the number of tokens that the model reads of each text."""
        return np.array([len(ids) for ids in self._tokenize(texts)], np.int64)

    def embed(self, texts: Sequence[str]) -> np.ndarray:
        """Return the model's own vectors, one row a text."""
        return self._run(self._network.vectors, texts, len(self.usage.pooling) * self.model.config.hidden_size)

    def features(self, texts: Sequence[str], threads: int = 0) -> np.ndarray:
        """Return what a classifier's head reads, one row a text."""
        with with_threads(threads):
            return self._run(self._network.features, texts, self.feature_count)

    def save(self, folder: Path) -> None:
        """Write a folder that this class and the sentence-transformers library both open."""
        self.model.save_pretrained(folder)
        self._tokenizer.save_pretrained(folder)
        self.usage.save(folder, self.model.config.hidden_size)

    def _prompt_tokens(self) -> int:
        """Return how many of a sample's first tokens belong to the prompt. A start token counts as one of them."""
        if not self.prompt_ids:
            return 0
        is_special = self._backend.encode(self.usage.prompt).special_tokens_mask
        return is_special.index(0) + len(self.prompt_ids)

    def _tokenize(self, texts: Sequence[str]) -> list[np.ndarray]:
        most_characters = self.window * MOST_CHARACTERS_A_TOKEN
        samples = []
        for start in range(0, len(texts), _TEXTS_TOKENIZED_AT_ONCE):
            batch = texts[start : start + _TEXTS_TOKENIZED_AT_ONCE]
            prompted = [self.usage.prompt + text[:most_characters] for text in batch]
            if self.usage.lowercase:
                prompted = [text.lower() for text in prompted]
            samples += [np.array(encoding.ids, np.int64) for encoding in self._backend.encode_batch_fast(prompted)]
        return samples

    @torch.no_grad()  # under inference_mode, autocast would convert the weights again for every batch
    def _run(
        self, network: Callable[[torch.Tensor, torch.Tensor], torch.Tensor], texts: Sequence[str], width: int
    ) -> np.ndarray:
        with _moving_to_device:  # not before the first use, so that a process that only loads it leaves the GPU alone
            device = self.model.to(best_device()).device
        samples = self._tokenize(texts)
        lengths = np.array([len(sample) for sample in samples], np.int64)
        result = np.zeros((len(samples), width), np.float32)
        with progress("Running the sentence encoder", "texts", len(samples)) as bar, fast_precision():
            for rows in _batches_of_equal_length(lengths, _TOKENS_AT_ONCE[device.type]):
                ids = torch.from_numpy(np.stack([samples[row] for row in rows])).to(device)
                result[rows] = network(ids, torch.ones_like(ids, dtype=torch.bool)).float().cpu().numpy()
                bar.update(len(rows))
        if not np.isfinite(result).all():
            raise NbmlmError(f"The sentence encoder {self.name} gave numbers that are not finite. Choose another one.")
        return result


def fast_precision() -> AbstractContextManager[Any]:
    """Return a context in which matrix products take 16 bits, on a GPU and on a CPU that is faster so."""
    if torch.cuda.is_available():
        return mixed_precision()
    return torch.autocast("cpu", torch.bfloat16, enabled=cpu_has_bf16())


def _load_model(name: str) -> Any:
    model, report = from_pretrained("AutoModel", name, _WHAT, output_loading_info=True)
    if model.config.is_encoder_decoder or not hasattr(model.config, "num_hidden_layers"):
        raise NbmlmError(f"{name} is a {model.config.model_type} model, which cannot serve. Choose one such as BERT.")
    if missing := sorted(key for key in report["missing_keys"] if not key.startswith("pooler.")):
        raise NbmlmError(f"The sentence encoder {name} has no weights for {missing[0]}. Copy the whole model again.")
    drop_pooler(model)
    return made_ready_to_serve(model.float())


def _most_positions(model: Any) -> int:
    """Return the most tokens that the model can take. RoBERTa, MPNet and others number theirs from past the padding."""
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return getattr(model.config, "max_position_embeddings", WINDOW) - (0 if padding is None else padding + 1)


def _batches_of_equal_length(lengths: np.ndarray, most_tokens: int) -> Iterator[np.ndarray]:
    """Yield the rows of each batch. Nothing is padded, so a text's vector does not depend on the texts beside it."""
    for length in np.unique(lengths[lengths > 0]):
        rows = np.flatnonzero(lengths == length)
        count = max(1, most_tokens // length)
        yield from np.array_split(rows, math.ceil(len(rows) / count))
