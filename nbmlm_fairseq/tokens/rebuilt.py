"""``tokenizers`` pipelines for vocabularies that did not come from Transformers, so that they can be exported."""

from __future__ import annotations

from typing import Any

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from nbmlm_fairseq.tokens.vocabulary import Vocabulary


def from_dictionary(vocabulary: Vocabulary) -> Tokenizer:
    """Return a tokenizer that does what ``fairseq-preprocess`` does: split at white space and look each piece up."""
    index = {symbol: i for i, symbol in enumerate(vocabulary.symbols)}
    tokenizer = Tokenizer(models.WordLevel(index, vocabulary.symbols[vocabulary.specials.unk]))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return tokenizer


def from_sentencepiece(serialized: bytes, vocabulary: Vocabulary) -> Tokenizer:
    """Return a tokenizer that gives the same ids as the serialized SentencePiece model."""
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    proto = ModelProto.FromString(serialized)
    is_bpe = proto.trainer_spec.model_type == proto.trainer_spec.BPE
    tokenizer = Tokenizer(_bpe(proto, vocabulary) if is_bpe else _unigram(proto, vocabulary))
    tokenizer.normalizer = _normalizer(proto.normalizer_spec)
    leading_space = "always" if proto.normalizer_spec.add_dummy_prefix else "never"
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=leading_space)
    tokenizer.decoder = decoders.Metaspace(prepend_scheme=leading_space)
    return tokenizer


def _bpe(proto: Any, vocabulary: Vocabulary) -> models.BPE:
    """SentencePiece stores no merges. Its pieces stand in the order of their merges, so those can be recovered."""
    index = {symbol: i for i, symbol in enumerate(vocabulary.symbols)}
    merges = []
    for symbol in vocabulary.symbols:
        for cut in range(1, len(symbol)):
            left, right = symbol[:cut], symbol[cut:]
            if left in index and right in index:
                merges.append((left, right))
    unknown = vocabulary.symbols[vocabulary.specials.unk]
    return models.BPE(index, merges, unk_token=unknown, fuse_unk=True, byte_fallback=proto.trainer_spec.byte_fallback)


def _unigram(proto: Any, vocabulary: Vocabulary) -> models.Unigram:
    added_specials = len(vocabulary) - len(proto.pieces)
    scores = [piece.score for piece in proto.pieces] + [0.0] * added_specials
    scored_symbols = list(zip(vocabulary.symbols, scores, strict=True))
    return models.Unigram(scored_symbols, vocabulary.specials.unk, proto.trainer_spec.byte_fallback)


def _normalizer(spec: Any) -> normalizers.Normalizer:
    rules: list[normalizers.Normalizer] = []
    if spec.precompiled_charsmap:
        rules.append(normalizers.Precompiled(spec.precompiled_charsmap))
    if spec.remove_extra_whitespaces:
        rules += [normalizers.Strip(), normalizers.Replace(Regex(" {2,}"), " ")]
    return normalizers.Sequence(rules)
