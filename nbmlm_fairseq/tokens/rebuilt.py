"""``tokenizers`` pipelines for vocabularies that did not come from Transformers, so that they can be exported."""

from __future__ import annotations

from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from nbmlm_fairseq.tokens.vocabulary import Vocabulary


def from_dictionary(vocabulary: Vocabulary) -> Tokenizer:
    """What ``fairseq-preprocess`` does: split at white space and look each piece up."""
    index = {symbol: i for i, symbol in enumerate(vocabulary.symbols)}
    tokenizer = Tokenizer(models.WordLevel(index, vocabulary.symbols[vocabulary.specials.unk]))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return tokenizer


def from_sentencepiece(serialized: bytes, vocabulary: Vocabulary) -> Tokenizer:
    from sentencepiece.sentencepiece_model_pb2 import ModelProto  # type: ignore[attr-defined]

    proto = ModelProto.FromString(serialized)
    symbols, unk, fallback = vocabulary.symbols, vocabulary.specials.unk, proto.trainer_spec.byte_fallback
    if proto.trainer_spec.model_type == proto.trainer_spec.BPE:
        index = {symbol: i for i, symbol in enumerate(symbols)}  # pieces stand in the order of their merges
        splits = ((symbol[:cut], symbol[cut:]) for symbol in symbols for cut in range(1, len(symbol)))
        merges = [(left, right) for left, right in splits if left in index and right in index]
        tokenizer = Tokenizer(models.BPE(index, merges, unk_token=symbols[unk], fuse_unk=True, byte_fallback=fallback))
    else:
        scores = [piece.score for piece in proto.pieces] + [0.0] * (len(symbols) - len(proto.pieces))
        tokenizer = Tokenizer(models.Unigram(list(zip(symbols, scores, strict=True)), unk, fallback))

    spec = proto.normalizer_spec
    steps: list[normalizers.Normalizer] = []
    if spec.precompiled_charsmap:
        steps.append(normalizers.Precompiled(spec.precompiled_charsmap))
    if spec.remove_extra_whitespaces:
        steps += [normalizers.Strip(), normalizers.Replace(Regex(" {2,}"), " ")]
    prefix = "always" if spec.add_dummy_prefix else "never"
    tokenizer.normalizer = normalizers.Sequence(steps)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=prefix)
    tokenizer.decoder = decoders.Metaspace(prepend_scheme=prefix)
    return tokenizer
