"""NB-MLM's masking for Transformers' ``Trainer``."""

from __future__ import annotations

import copy
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nbmlm_fairseq.api.inputs import as_class_indices, as_texts
from nbmlm_fairseq.errors import NbmlmError, advising_python
from nbmlm_fairseq.masking.masker import Masker, MaskRates, PositionLogits
from nbmlm_fairseq.masking.schemes import PMI_MIN_DF, CheckedScores, PositionScores, find_scheme, listed_temperature
from nbmlm_fairseq.masking.schemes.own import FunctionScores, from_keywords, from_table
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.tokens.subwords import Pretrained, Spelling
from nbmlm_fairseq.tokens.vocabulary import Vocabulary
from nbmlm_fairseq.weights.scores import NaiveBayes, token_importance

_IGNORED = -100  # Transformers' label for a position that is no target
_TEXTS_AT_ONCE = 1000


class NBMaskingCollator:
    """Stands in for ``DataCollatorForLanguageModeling``, and masks mostly the tokens that matter for your labels.

    Args:
        tokenizer: The model's own tokenizer.
        texts, labels: Labelled training texts, from which Naive Bayes scores the tokens.
        weights: A weight table, or the data directory that holds one, instead of ``texts`` and ``labels``.
        masking: Another scheme than "nb". It is a name or a path, as ``--masking`` takes it; an array with a score for
            each id; a dict from words to scores; or a function from a sample's ids to a score for each position.
        temperature: T in ``exp(score / T)``. The higher it is, the closer the masking is to uniform. None takes the
            scheme's own, which for "nb" is 0.4.
        min_df: Tokens that occur in fewer of the ``texts`` score zero. None chooses it by their number.
        seed: The seed of the masks. With None they come from torch's generator, which ``Trainer`` seeds.

    The other arguments are those of Transformers' collator.

    Example:
        >>> Trainer(model, arguments, NBMaskingCollator(tokenizer, texts, labels), dataset).train()
    """

    @advising_python()
    def __init__(
        self,
        tokenizer: Any,
        texts: Any = None,
        labels: Any = None,
        *,
        weights: str | Path | None = None,
        masking: Any = "nb",
        temperature: float | None = None,
        min_df: int | None = None,
        mlm: bool = True,
        mlm_probability: float = 0.15,
        mask_replace_prob: float = 0.8,
        random_replace_prob: float = 0.1,
        whole_word_mask: bool = False,
        pad_to_multiple_of: int | None = None,
        return_tensors: str = "pt",
        seed: int | None = None,
    ) -> None:
        has_needed_tokens = all(getattr(tokenizer, name, None) is not None for name in ("mask_token", "pad_token"))
        if not (mlm and has_needed_tokens):
            raise NbmlmError("NBMaskingCollator is for masked language models. Give such a model's tokenizer object.")
        if return_tensors not in ("pt", "np"):
            raise NbmlmError(f"return_tensors cannot be {return_tensors!r}. Choose 'pt' or 'np'.")
        if weights is not None:
            if texts is not None or labels is not None:
                raise NbmlmError("Give either texts and labels, or weights: a table from `nbmlm preprocess`.")
            if not (isinstance(masking, str) and masking == "nb"):
                raise NbmlmError("weights and masking both say how to score the tokens. Leave one of them out.")
            masking = Path(weights) if isinstance(weights, str | os.PathLike) else weights
        if temperature is None:
            temperature = listed_temperature(masking if isinstance(masking, str) else "nb")
        rates = _mask_rates(mlm_probability, mask_replace_prob, random_replace_prob)

        self.tokenizer = tokenizer
        self.pad_to_multiple_of = pad_to_multiple_of
        self.return_tensors = return_tensors
        subwords = Pretrained(copy.deepcopy(tokenizer), tokenizer.name_or_path or "the tokenizer")
        vocabulary = subwords.vocabulary
        self._logits = PositionLogits(scheme_of(masking, TextsInMemory(subwords, texts, labels, min_df)), temperature)
        self._masker = Masker(vocabulary, rates, Spelling.of(vocabulary) if whole_word_mask else None)
        self._seed = seed
        self._batches = 0

    def __call__(self, features: Sequence[Any], return_tensors: str | None = None) -> dict[str, Any]:
        """Pad and mask a batch.

        Args:
            features: The samples. Each is a list of ids, or a mapping with ``input_ids``.
            return_tensors: "pt" or "np". By default it is the collator's own.

        Returns:
            The padded batch, with its ``input_ids`` masked. ``labels`` has the targets' ids, and -100 elsewhere.
        """
        batch = self._padded(features)
        ids = batch["input_ids"].astype(np.int64)
        is_special = batch.pop("special_tokens_mask", 0) != 0
        is_padding = batch.get("attention_mask", np.ones_like(ids)) == 0
        is_padding |= ids == self.tokenizer.pad_token_id
        samples = np.where(is_special | is_padding, self.tokenizer.pad_token_id, ids)  # padding is never drawn

        inputs = ids.copy()
        labels = np.full_like(ids, _IGNORED)
        generator = self._generator()
        for row, sample in enumerate(samples):
            logits = np.zeros(len(sample))
            logits[~is_padding[row]] = self._logits(ids[row, ~is_padding[row]])  # a scheme sees no padding
            masked, targets = self._masker(sample, logits, generator)
            inputs[row, targets] = masked[targets]
            labels[row, targets] = sample[targets]
        batch |= {"input_ids": inputs, "labels": labels}
        if (return_tensors or self.return_tensors) == "pt":
            return {key: torch.from_numpy(value) for key, value in batch.items()}
        return batch

    def _padded(self, features: Sequence[Any]) -> dict[str, Any]:
        rows = [dict(row) if isinstance(row, Mapping) else {"input_ids": row} for row in features]
        for row in rows:
            row.pop("labels", None)  # those of classification, which would be taken for targets
            row.pop("offset_mapping", None)
        batch = dict(self.tokenizer.pad(rows, pad_to_multiple_of=self.pad_to_multiple_of, return_tensors="np"))
        ids = batch["input_ids"]
        if ids.ndim != 2:
            raise NbmlmError("Each sample must be one list of ids. Call the tokenizer without return_tensors.")
        if ids.max(initial=0) >= len(self._masker.is_text):
            raise NbmlmError(f"A sample holds the id {ids.max()}, which the tokenizer lacks. Use the same tokenizer.")
        return batch

    def _generator(self) -> np.random.Generator:
        if self._seed is None:
            return np.random.default_rng(int(torch.randint(2**62, ())))
        # A loader's workers start each epoch from a copy of this object, but with new seeds of their own.
        worker = torch.utils.data.get_worker_info()
        self._batches += 1
        return np.random.default_rng([self._seed % 2**32, worker.seed if worker else 0, self._batches])


def _mask_rates(mlm_probability: float, mask_replace_prob: float, random_replace_prob: float) -> MaskRates:
    """Check Transformers' arguments under their own names, and turn them into fairseq's."""
    leave_unmasked_prob = round(1 - mask_replace_prob - random_replace_prob, 9)
    if not 0 < mlm_probability <= 1:
        raise NbmlmError(f"mlm_probability must be above 0 and at most 1, not {mlm_probability}.")
    if not min(mask_replace_prob, random_replace_prob, leave_unmasked_prob) >= 0:
        raise NbmlmError("mask_replace_prob and random_replace_prob must be 0 or more, and sum to at most 1.")
    return MaskRates(mlm_probability, random_replace_prob, leave_unmasked_prob)


@dataclass(frozen=True, eq=False)
class TextsInMemory:
    """Offers a scheme what a data directory would. ``masking.schemes.SchemeData`` is its type."""

    subwords: Pretrained
    texts: Any
    labels: Any
    min_df: int | None

    @property
    def vocabulary(self) -> Vocabulary:
        return self.subwords.vocabulary

    @property
    def has_labels(self) -> bool:
        return self.labels is not None

    def items(self, name: str) -> Ragged:
        return self._items

    def labelled(self, split: str) -> tuple[Ragged, np.ndarray]:
        if self.texts is None or self.labels is None:
            raise NbmlmError("Give either texts and labels, or weights: a table from `nbmlm preprocess`.")
        return self._items, as_class_indices(self.labels, len(self._items), "labels")

    def scores(self) -> np.ndarray:
        items, labels = self.labelled("train")
        return token_importance(items, labels, self.vocabulary, NaiveBayes(min_df=self.min_df), "min_df").scores

    def token_ids(self, texts: list[str]) -> list[list[int]]:
        return [item[:-1].tolist() for item in self.subwords.encode(texts)]

    @cached_property
    def _items(self) -> Ragged:
        if self.texts is None:
            raise NbmlmError("This masking scheme counts tokens. Give it texts.")
        texts = as_texts(self.texts, "texts")
        starts = range(0, len(texts), _TEXTS_AT_ONCE)
        return Ragged.concatenate([self.subwords.encode(texts[start : start + _TEXTS_AT_ONCE]) for start in starts])


def scheme_of(masking: Any, data: TextsInMemory) -> PositionScores:
    """Build the scheme from any form that the collator's argument ``masking`` takes."""
    if isinstance(masking, Path):
        return from_table(data, masking)
    if isinstance(masking, str):
        return find_scheme(masking).build(data, {PMI_MIN_DF.name: data.min_df})
    if callable(masking):
        name = getattr(masking, "__name__", "that you gave")
        return CheckedScores(name, FunctionScores(data, masking, name))
    if isinstance(masking, Mapping):
        for word, score in masking.items():
            if not (isinstance(word, str) and isinstance(score, Real) and np.isfinite(float(score))):
                raise NbmlmError(f"masking maps {word!r} to {score!r}. Map words or tokens to finite numbers.")
        return from_keywords(data, masking, "masking")
    return _scores_by_id(masking, len(data.vocabulary)).take


def _scores_by_id(masking: Any, size: int) -> np.ndarray:
    try:
        scores = np.asarray(masking, float).copy()
    except (TypeError, ValueError):
        raise NbmlmError("masking must be a scheme's name, a table's path, a dict, an array or a function.") from None
    if scores.ndim != 1 or len(scores) < size or not np.isfinite(scores).all():  # a model may pad its vocabulary
        raise NbmlmError(f"As an array, masking needs one finite score for each of the tokenizer's {size:,} ids.")
    return scores
