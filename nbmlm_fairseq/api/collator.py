"""NB-MLM's masking for Transformers' ``Trainer``."""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch

from nbmlm_fairseq.api.inputs import as_class_indices, as_texts
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.masking.masker import Masker, MaskRates
from nbmlm_fairseq.masking.schemes import TEMPERATURES, ByImportance
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.tokens.spelling import Spelling
from nbmlm_fairseq.tokens.subwords import Pretrained
from nbmlm_fairseq.weights.scores import NaiveBayes, token_importance
from nbmlm_fairseq.weights.table import read_table

_IGNORED = -100  # Transformers' label for a position that is no target
_TEXTS_AT_ONCE = 1000


class NBMaskingCollator:
    """Stands in for ``DataCollatorForLanguageModeling``, and masks mostly the tokens that matter for your labels.

    Args:
        tokenizer: The model's own.
        texts, labels: Labelled training texts, from which Naive Bayes scores the tokens.
        weights: Instead of those, a weight table, or the data directory that holds one.
        temperature: T in ``exp(score / T)``. Infinity masks uniformly.
        min_df: Tokens in fewer of ``texts`` score zero. None follows their number.
        seed: None draws from torch's generator, which ``Trainer`` seeds.

    The other arguments are those of Transformers' collator.
    """

    def __init__(
        self,
        tokenizer: Any,
        texts: Any = None,
        labels: Any = None,
        *,
        weights: str | Path | None = None,
        temperature: float = TEMPERATURES["nb"],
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
        if not mlm or None in (getattr(tokenizer, f"{role}_token", None) for role in ("mask", "pad")):
            raise NbmlmError("NBMaskingCollator is for masked language models. Give such a model's tokenizer object.")
        if return_tensors not in ("pt", "np"):
            raise NbmlmError(f"return_tensors cannot be {return_tensors!r}. Choose 'pt' or 'np'.")
        if (texts is None) != (labels is None) or (texts is None) == (weights is None):
            raise NbmlmError("Give either texts and labels, or weights: a table from `nbmlm preprocess`.")
        left = round(1 - mask_replace_prob - random_replace_prob, 9)
        if not (0 < mlm_probability <= 1 and min(mask_replace_prob, random_replace_prob, left) >= 0):
            raise NbmlmError(
                "mlm_probability must be above 0 and at most 1, and mask_replace_prob and random_replace_prob must "
                "be 0 or more and sum to at most 1."
            )
        self.tokenizer, self.pad_to_multiple_of, self.return_tensors = tokenizer, pad_to_multiple_of, return_tensors
        subwords = Pretrained(copy.deepcopy(tokenizer), tokenizer.name_or_path or "the tokenizer")
        vocabulary = subwords.vocabulary
        if weights is not None:
            scores = read_table(Path(weights), vocabulary)
        else:
            texts = as_texts(texts, "texts")
            classes = as_class_indices(labels, len(texts), "labels")
            batches = (texts[start : start + _TEXTS_AT_ONCE] for start in range(0, len(texts), _TEXTS_AT_ONCE))
            items = Ragged.concatenate(list(map(subwords.encode, batches)))
            scores = token_importance(items, classes, vocabulary, NaiveBayes(min_df=min_df), "min_df").scores
        self._scheme = ByImportance(scores.take, temperature)
        rates = MaskRates(mlm_probability, random_replace_prob, left)
        self._masker = Masker(vocabulary, rates, Spelling.of(vocabulary) if whole_word_mask else None)
        self._seed, self._batches = seed, 0

    def __call__(self, features: Sequence[Any], return_tensors: str | None = None) -> dict[str, Any]:
        rows = [dict(row) if isinstance(row, Mapping) else {"input_ids": row} for row in features]
        for row in rows:
            for key in ("labels", "offset_mapping"):
                row.pop(key, None)
        batch = dict(self.tokenizer.pad(rows, pad_to_multiple_of=self.pad_to_multiple_of, return_tensors="np"))
        ids = batch["input_ids"].astype(np.int64)
        if ids.ndim != 2:
            raise NbmlmError("Each sample must be one list of ids. Call the tokenizer without return_tensors.")
        if ids.max(initial=0) >= len(self._masker.is_text):
            raise NbmlmError(f"A sample holds the id {ids.max()}, which the tokenizer lacks. Use the same tokenizer.")
        barred = (batch.pop("special_tokens_mask", 0) != 0) | (batch.get("attention_mask", np.ones_like(ids)) == 0)
        inputs, labels, generator = ids.copy(), np.full_like(ids, _IGNORED), self._generator()
        for number, sample in enumerate(np.where(barred, self.tokenizer.pad_token_id, ids)):
            masked, targets = self._masker(sample, self._scheme(sample), generator)
            inputs[number, targets], labels[number, targets] = masked[targets], sample[targets]
        batch |= {"input_ids": inputs, "labels": labels}
        as_torch = (return_tensors or self.return_tensors) == "pt"
        return {key: torch.from_numpy(value) if as_torch else value for key, value in batch.items()}

    def _generator(self) -> np.random.Generator:
        if self._seed is None:
            return np.random.default_rng(int(torch.randint(2**62, ())))
        # A loader's workers start each epoch from a copy of this object, but with new seeds of their own.
        worker = torch.utils.data.get_worker_info()
        self._batches += 1
        return np.random.default_rng([self._seed % 2**32, worker.seed if worker else 0, self._batches])
