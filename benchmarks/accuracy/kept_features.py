"""Spares an encoder the texts that an earlier fit has read, in benchmarks that compare accuracies alone."""

from contextlib import contextmanager
from functools import cache
from unittest.mock import patch

import numpy as np
from common import CACHE


@contextmanager
def features_kept():
    """A text's features do not depend on the texts beside it, so a fit that no budget cuts gives the same model."""
    from nbmlm_fairseq.classifier.encoder import OnnxEncoder
    from nbmlm_fairseq.parts.frozen.caches import FeatureCache, digest

    digests_of_graphs = {}

    @cache
    def cache_of(graph_digest, output):
        return FeatureCache(CACHE / "features" / f"{graph_digest.hex()}-{output}")

    def run(self, samples, output="features", threads=0, own_run=OnnxEncoder.run):
        graph = self.files["encoder.onnx"]
        if hash(graph) not in digests_of_graphs:
            digests_of_graphs[hash(graph)] = digest(graph)
        kept = cache_of(digests_of_graphs[hash(graph)], output)
        keys = [digest(sample.tobytes()) for sample in samples]
        if new := {key: sample for key, sample in zip(keys, samples, strict=True) if key not in kept.features}:
            kept.add(list(new), own_run(self, list(new.values()), output, threads))
        return np.array([kept.features[key] for key in keys]).reshape(len(samples), self.widths[output])

    with patch.object(OnnxEncoder, "run", run):
        yield
