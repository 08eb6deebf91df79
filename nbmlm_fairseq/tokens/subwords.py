"""Subword tokenizers: a Transformers one, or a bare SentencePiece model."""

from __future__ import annotations

import logging
import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import numpy as np

from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tokens.hub import from_pretrained
from nbmlm_fairseq.tokens.ragged import Ragged
from nbmlm_fairseq.tokens.vocabulary import FAIRSEQ_MASK, FAIRSEQ_SPECIALS, Specials, Vocabulary, one_line

log = logging.getLogger(__name__)

_ROLES = dict(zip(("bos", "pad", "eos", "unk", "mask"), (*FAIRSEQ_SPECIALS, FAIRSEQ_MASK), strict=True))


class Subwords(ABC):
    """Ids are the tokenizer's own. Special tokens that it lacks are added at the end."""

    vocabulary: Vocabulary

    @abstractmethod
    def _encode(self, texts: list[str]) -> list[list[int]]: ...

    @abstractmethod
    def save(self, folder: Path) -> None:
        """Writes what ``load_subwords`` reads back."""

    @abstractmethod
    def for_transformers(self) -> Any:
        """A Transformers tokenizer with the same ids."""

    def encode(self, texts: list[str]) -> Ragged:
        """Each text's ids, then the end token. Text that spells a special token never becomes one."""
        specials = self.vocabulary.specials
        items = Ragged.from_rows([[*ids, specials.eos] for ids in self._encode(texts)])
        items.ids[self.vocabulary.is_special[items.ids]] = specials.unk
        items.ids[items.offsets[1:] - 1] = specials.eos
        return items


def load_subwords(name: str, workers: int | None = None) -> Subwords:
    path = Path(name)
    if path.is_dir() and not any(path.glob("*.json")) and len(models := list(path.glob("*.model"))) == 1:
        path = models[0]
    if path.suffix == ".model" and not path.is_dir():
        return _SentencePiece(path, workers)
    if workers:
        os.environ["RAYON_NUM_THREADS"] = str(workers)
    return Pretrained(from_pretrained("AutoTokenizer", name, "tokenizer"), name)


def renumbering(own: Vocabulary, wanted: Vocabulary) -> np.ndarray:
    """For each of a tokenizer's ids, the id in a fairseq dictionary; a token that it lacks is unknown."""
    if wanted.numbered and len(own) == len(wanted) and own.specials.in_fairseq_order:
        return np.arange(len(own))  # the hub's RoBERTa has the order of the official dict.txt
    index = {symbol: i for i, symbol in enumerate(wanted.symbols) if not wanted.is_special[i]}
    if wanted.numbered and own.symbols[13:14] == ["."]:  # GPT-2 itself
        spellings = [str(i) for i in range(len(own))]
    else:
        spellings = [one_line(symbol) for symbol in own.symbols]
    ids = np.array([index.get(spelling, wanted.specials.unk) for spelling in spellings])
    if len(np.unique(ids)) < min(len(own), len(wanted)) / 2:
        raise NbmlmError(
            f"{wanted.name} shares few tokens with the tokenizer {own.name}. Give the tokenizer that it was made with."
        )
    for role in ("bos", "pad", "unk", "mask", "eos"):  # the end token last: one token may have several roles
        ids[getattr(own.specials, role)] = getattr(wanted.specials, role)
    return ids


def wrap_for_transformers(backend: Any, vocabulary: Vocabulary) -> Any:
    """Gives a ``tokenizers.Tokenizer`` the vocabulary's special tokens."""
    from tokenizers.processors import TemplateProcessing
    from transformers import PreTrainedTokenizerFast

    tokens = {role: vocabulary.symbols[getattr(vocabulary.specials, role)] for role in _ROLES}
    ends = {tokens["bos"]: vocabulary.specials.bos, tokens["eos"]: vocabulary.specials.eos}
    backend.post_processor = TemplateProcessing([tokens["bos"], "$A", tokens["eos"]], special_tokens=list(ends.items()))
    return PreTrainedTokenizerFast(
        tokenizer_object=backend,
        model_input_names=["input_ids", "attention_mask"],
        **{f"{role}_token": token for role, token in tokens.items()},
    )


class Pretrained(Subwords):
    def __init__(self, tokenizer: Any, name: str) -> None:
        self._tokenizer = tokenizer
        if not hasattr(tokenizer, "backend_tokenizer") or len(tokenizer) <= len(tokenizer.all_special_ids) + 2:
            raise NbmlmError(f"{name} holds no usable tokenizer. Give a folder with tokenizer.json or a vocabulary.")
        tokens = {role: getattr(tokenizer, f"{role}_token") for role in _ROLES}
        tokens.update(bos=tokenizer.cls_token or tokens["bos"], eos=tokenizer.sep_token or tokens["eos"])
        tokenizer.add_special_tokens({f"{role}_token": _ROLES[role] for role in _ROLES if not tokens[role]})
        index = tokenizer.get_vocab()
        ids = {role: index[tokens[role] or _ROLES[role]] for role in _ROLES}
        added = {i for i, token in tokenizer.added_tokens_decoder.items() if token.special}
        others = sorted((added | set(tokenizer.all_special_ids)) - set(ids.values()))
        by_id = {i: token for token, i in index.items()}
        symbols = [by_id.get(i, f"madeupword{i}") for i in range(max(by_id) + 1)]
        self.vocabulary = Vocabulary(symbols, Specials(**ids, others=others), name)

        backend = tokenizer.backend_tokenizer
        self._backend = backend.from_str(backend.to_str())
        self._backend.no_truncation()
        self._backend.no_padding()
        self._backend.encode_special_tokens = True  # that is, read "<mask>" as plain text

    def _encode(self, texts: list[str]) -> list[list[int]]:
        return [encoding.ids for encoding in self._backend.encode_batch_fast(texts, add_special_tokens=False)]

    def save(self, folder: Path) -> None:
        self._tokenizer.save_pretrained(folder)

    def for_transformers(self) -> Any:
        specials = self.vocabulary.specials
        if self._tokenizer("").input_ids == [specials.bos, specials.eos]:
            return self._tokenizer
        # Our samples have both end tokens, which this tokenizer would not add.
        return wrap_for_transformers(self._backend.from_str(self._backend.to_str()), self.vocabulary)


class _SentencePiece(Subwords):
    def __init__(self, path: Path, workers: int | None) -> None:
        from sentencepiece import SentencePieceProcessor

        if not path.is_file():
            raise NbmlmError(f"{path}: no such file. Check the path of the SentencePiece model.")
        try:
            model = self._model = SentencePieceProcessor(model_file=str(path), num_threads=workers or -1)
        except (OSError, RuntimeError):
            raise NbmlmError(f"{path} is not a SentencePiece model. Give the .model that spm_train wrote.") from None
        symbols = [model.id_to_piece(i) for i in range(len(model))]
        controls = {i for i in range(len(model)) if model.is_control(i)}
        ids = {"bos": model.bos_id(), "pad": model.pad_id(), "eos": model.eos_id(), "unk": model.unk_id(), "mask": -1}
        for role, symbol in _ROLES.items():
            if ids[role] < 0:
                symbols += [symbol] * (symbol not in symbols)
                ids[role] = symbols.index(symbol)
        self.vocabulary = Vocabulary(symbols, Specials(**ids, others=sorted(controls - set(ids.values()))), str(path))

    def _encode(self, texts: list[str]) -> list[list[int]]:
        return self._model.encode(texts)

    def save(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        (folder / "sentencepiece.model").write_bytes(self._model.serialized_model_proto())

    def for_transformers(self) -> Any:
        from nbmlm_fairseq.tokens.rebuilt import from_sentencepiece

        backend = from_sentencepiece(self._model.serialized_model_proto(), self.vocabulary)
        return wrap_for_transformers(backend, self.vocabulary)
