"""Spares the sentence encoder the texts that an earlier fit has read, in benchmarks that compare accuracies alone."""

from collections import defaultdict
from contextlib import contextmanager
from unittest.mock import patch

import numpy as np


@contextmanager
def features_kept():
    """A text's features do not depend on the texts beside it, so a fit that no budget cuts gives the same model."""
    from nbmlm_fairseq.classifier.encoder import OnnxEncoder

    by_encoder = defaultdict(dict)

    def run(self, samples, output="features", threads=0, own_run=OnnxEncoder.run):
        kept = by_encoder[hash(self.files["encoder.onnx"]), output]
        new = {sample.tobytes(): sample for sample in samples if sample.tobytes() not in kept}
        kept.update(zip(new, own_run(self, list(new.values()), output, threads), strict=True))
        return np.array([kept[sample.tobytes()] for sample in samples]).reshape(len(samples), self.widths[output])

    with patch.object(OnnxEncoder, "run", run):
        yield
