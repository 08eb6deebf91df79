"""A fairseq dictionary with any tokenizer's ids."""

from __future__ import annotations

from fairseq.data import Dictionary

from nbmlm_fairseq.tokens.vocabulary import Vocabulary


class VocabularyDictionary(Dictionary):
    """A dictionary whose special tokens keep the tokenizer's ids.

    The stock one fixes bos, pad, eos and unk at 0 to 3, and criterions take their padding id from it.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.symbols = list(vocabulary.symbols)
        self.count = [1] * len(vocabulary)
        self.indices = {symbol: index for index, symbol in enumerate(self.symbols)}
        for role in ("bos", "pad", "eos", "unk"):
            index = getattr(vocabulary.specials, role)
            setattr(self, f"{role}_index", index)
            setattr(self, f"{role}_word", self.symbols[index])
