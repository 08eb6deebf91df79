"""A masked language model under torch, read at the blanks of a template: frozen, or as a classifier to fine-tune.

The letters after a name give its shape: B documents of T tokens each, and W blanks in all.
"""

from __future__ import annotations

import math
import threading
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from nbmlm_fairseq.encoders import pretrained
from nbmlm_fairseq.encoders.batches import Batch, run_under_torch
from nbmlm_fairseq.encoders.body import Places
from nbmlm_fairseq.encoders.devices import cpu_has_bf16, fast_precision, with_threads
from nbmlm_fairseq.encoders.families import Encoder
from nbmlm_fairseq.encoders.folder import MASK, TEMPLATE, StoredHead
from nbmlm_fairseq.encoders.heads import logits_in_float32, save_head
from nbmlm_fairseq.encoders.prediction import framing_of, made_ready_to_serve
from nbmlm_fairseq.encoders.running import FEATURES
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tokens.framing import Framing
from nbmlm_fairseq.tokens.subwords import load_subwords
from nbmlm_fairseq.tokens.templates import BUILT_IN, Template
from nbmlm_fairseq.tokens.vocabulary import Specials
from nbmlm_fairseq.tokens.windows import WINDOW

_one_pass_at_a_time = threading.Lock()  # a model's own pass is steered by hooks


class Blanks:
    """Computes what a head reads: what the model's own head makes of each blank, just short of the vocabulary."""

    def __init__(self, model: Any, pad: int) -> None:
        self.model = model
        self.encoder = Encoder(model, pad)
        projection = self.encoder.projection
        self.width_of_one: int = model.config.hidden_size if projection is None else projection.in_features

    @property
    def width(self) -> int:
        return self.width_of_one * Template(getattr(self.model.config, TEMPLATE)).blanks

    def among(self, ids_BT: torch.Tensor) -> torch.Tensor:
        return ids_BT == getattr(self.model.config, MASK)

    def __call__(self, ids_BT: torch.Tensor, places: Places) -> torch.Tensor:
        return _side_by_side(self.encoder.masked_states(ids_BT, places), ids_BT)

    def traceable(self, ids_BT: torch.Tensor) -> torch.Tensor:
        """Return the same by the model's own pass. It looks for the blanks, so that one graph serves any template."""
        is_blank_BT = self.among(ids_BT)
        states = []

        def keep_blanks(_: nn.Module, inputs: Any, output: Any) -> None:
            output.last_hidden_state = output.last_hidden_state[is_blank_BT][None]
            states.append(output.last_hidden_state)

        with ExitStack() as hooks:
            hooks.enter_context(self.model.base_model.register_forward_hook(keep_blanks))
            if (projection := self.encoder.projection) is not None:
                hooks.enter_context(projection.register_forward_pre_hook(lambda _, inputs: states.append(inputs[0])))
            self.model(input_ids=ids_BT, attention_mask=torch.ones_like(ids_BT))
        return _side_by_side(states[-1][0], ids_BT)


def _side_by_side(states_WD: torch.Tensor, ids_BT: torch.Tensor) -> torch.Tensor:
    """Return a row for each document. Each blank's state is scaled so that its mean square is 1."""
    scaled_WD = nn.functional.normalize(states_WD.float()) * math.sqrt(states_WD.shape[1])
    return scaled_WD.reshape(ids_BT.shape[0], -1)


def load_masked_model(name: str, config: Any) -> Any:
    model, missing = pretrained.load_what_there_is(name, config)
    if missing:
        raise NbmlmError(
            f"{name} has no weights for {missing[0]}, so it cannot fill a blank. Choose a masked language model with "
            "its head, such as FacebookAI/roberta-base."
        )
    return model


def set_template(config: Any, template: str, specials: Specials) -> None:
    setattr(config, TEMPLATE, Template(template).words)
    setattr(config, MASK, specials.mask)


class BlankEncoder:
    """A model from the hub or a folder. It reads with the template that it was saved with, unless it is given one."""

    def __init__(self, name: str, template: str | None = None) -> None:
        self._name = name
        config = pretrained.load_config(name)
        self._subwords = load_subwords(name)
        specials = self._subwords.vocabulary.specials
        if specials.mask is None or specials.mask >= config.vocab_size:
            raise NbmlmError(f"The tokenizer of {name} has no mask token. Choose a masked language model.")
        set_template(config, template or getattr(config, TEMPLATE, BUILT_IN[0]), specials)
        self.model = self.modules = made_ready_to_serve(load_masked_model(name, config))
        self._blanks = Blanks(self.model, specials.pad)

    @property
    def notes(self) -> dict[str, Any]:
        return self.model.config.to_dict()

    @cached_property
    def framing(self) -> Framing:
        longest = self._subwords.for_transformers().model_max_length
        plain = framing_of(self._subwords, min(WINDOW, longest, pretrained.positions_of(self.model.base_model)))
        return Template(self.notes[TEMPLATE]).in_framing(plain, self.notes[MASK])

    def with_template(self, template: Template) -> BlankEncoder:
        return BlankEncoder(self._name, template.words)

    def run(self, samples: Sequence[np.ndarray], output: str = FEATURES, threads: int = 0) -> np.ndarray:
        def network(batch: Batch) -> torch.Tensor:
            return self._blanks(batch.ids_BT, batch.places)

        blanks = self._blanks
        with _one_pass_at_a_time, with_threads(threads), fast_precision():
            return run_under_torch(
                self.model, network, samples, blanks.width, blanks.encoder.harmless_pad, blanks.among
            )

    def outputs(self, ids_BT: torch.Tensor) -> dict[str, torch.Tensor]:
        return {FEATURES: self._blanks.traceable(ids_BT)}

    def save(self, folder: Path) -> None:
        """Write a folder that Transformers opens as a masked language model."""
        self.model.save_pretrained(folder)
        self._subwords.save(folder)

    def save_with_head(self, folder: Path, head: StoredHead) -> None:
        self.save(folder)
        head.save(folder)


class BlankClassifier(nn.Module):
    """The model of ``nb_classify`` with ``--template``. Its config must have that template.

    The masked model's weights keep their names, so that it can start from a checkpoint of ``nb_masked_lm``.
    """

    def __init__(self, masked: Any, pad: int) -> None:
        super().__init__()
        self.config = masked.config
        self.base_model_prefix: str = masked.base_model_prefix
        self.blanks = Blanks(masked, pad)
        for name, module in masked.named_children():
            self.add_module(name, module)
        self.blank_head = nn.Linear(self.blanks.width, self.config.num_labels)
        # A small set has too few of the tokens to improve their vectors, and no token is predicted any more.
        masked.get_input_embeddings().requires_grad_(False)
        if (projection := self.blanks.encoder.projection) is not None:
            projection.requires_grad_(False)
        self.train()

    @property
    def encoder(self) -> Any:
        return self.blanks.model

    def train(self, mode: bool = True) -> BlankClassifier:
        self.encoder.train(mode)
        return super().train(mode)

    def classify(self, ids_BT: torch.Tensor, real_BT: torch.Tensor, places: Places | None) -> torch.Tensor:
        places = places or Places.of(real_BT, self.blanks.among(ids_BT))
        with torch.autocast("cpu", torch.bfloat16, enabled=ids_BT.is_cpu and cpu_has_bf16()):
            features = self.blanks(ids_BT, places)
        return logits_in_float32(self.blank_head, features)

    def save_pretrained(self, folder: Path) -> None:
        """Write the masked model's folder with the head beside, but without the tokenizer."""
        self.encoder.save_pretrained(folder)
        save_head(self.blank_head, folder, self.config)
