"""A fine-tuned classifier in a Transformers folder, for prediction."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from nbmlm_fairseq.encoders import pretrained
from nbmlm_fairseq.encoders.families import Encoder
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.progress import progress
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.tokens.subwords import load_subwords
from nbmlm_fairseq.tokens.windows import first_window, padded

_TOKENS_AT_ONCE = {"cpu": 2048, "cuda": 32_768}  # on a CPU, malloc keeps tensors of that size between batches


class Output(NamedTuple):
    logits: np.ndarray
    features: np.ndarray  # what the last layer takes: the classification head's hidden layer
    blank: np.ndarray


class EncoderClassifier:
    def __init__(self, folder: Path) -> None:
        config = pretrained.load_config(str(folder))
        if not any(name.endswith("ForSequenceClassification") for name in config.architectures or ()):
            raise NbmlmError(f"{folder} is not a classifier. Fine-tune it first, with `nbmlm fit` or nb_classify.")
        self.classes = [config.id2label[index] for index in range(config.num_labels)]
        self.cleaning = getattr(config, "nbmlm_cleaning", {})  # what preprocess did to its texts
        self._model = pretrained.load_model(str(folder), config, classifier=True).eval()
        self._model.to("cuda" if torch.cuda.is_available() else "cpu")
        self._subwords = load_subwords(str(folder))
        self._encoder = Encoder(self._model, self._subwords.vocabulary.specials.pad)
        self._window = min(self._subwords.for_transformers().model_max_length, pretrained.max_positions(config))

    def __call__(self, texts: Sequence[str]) -> Output:
        return self.run(self._subwords.encode(list(texts)))

    @torch.inference_mode()
    def run(self, items: Ragged) -> Output:
        specials, model = self._subwords.vocabulary.specials, self._model
        samples = [first_window(item, specials, self._window) for item in items]
        last = [module for module in model.modules() if isinstance(module, torch.nn.Linear)][-1]
        logits, features = (
            np.empty((len(samples), size), np.float32) for size in (last.out_features, last.in_features)
        )
        taken: list[torch.Tensor] = []
        hook = last.register_forward_pre_hook(lambda _, inputs: taken.append(inputs[0]))
        with hook, progress("Running the transformer", "documents", len(samples)) as bar:
            for rows in _batches(np.array(list(map(len, samples))), _TOKENS_AT_ONCE[model.device.type]):
                tokens = torch.from_numpy(padded([samples[row] for row in rows], specials.pad)).to(model.device)
                logits[rows], features[rows] = self._encoder.classify(tokens).cpu().numpy(), taken.pop().cpu().numpy()
                bar.update(len(rows))
        is_text = ~self._subwords.vocabulary.is_special
        return Output(logits, features, np.array([not is_text[item].any() for item in items], bool))

    def save(self, folder: Path) -> None:
        self._model.save_pretrained(folder)
        self._subwords.save(folder)


def _batches(sizes: np.ndarray, tokens: int) -> Iterator[np.ndarray]:
    """Rows of like length, the longest first."""
    order = np.argsort(-sizes, kind="stable")
    while len(order):
        rows, order = np.split(order, [max(1, tokens // sizes[order[0]])])
        yield rows
