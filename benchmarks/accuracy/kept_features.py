"""Spares the sentence encoder the texts that an earlier fit has read, in benchmarks that compare accuracies alone."""

from collections import defaultdict
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np


@contextmanager
def features_kept():
    """A text's features do not depend on the texts beside it, so a fit that no budget cuts gives the same model."""
    from nbmlm_fairseq.encoders.sentences import SentenceEncoder

    by_encoder = defaultdict(dict)

    def features(self, texts, threads=0, encode=SentenceEncoder.features):
        kept = by_encoder[self.name]
        new = [text for text in dict.fromkeys(texts) if text not in kept]
        kept.update(zip(new, encode(self, new, threads), strict=True))
        return np.array([kept[text] for text in texts]).reshape(len(texts), self.feature_count)

    with patch.object(SentenceEncoder, "features", features):
        yield
