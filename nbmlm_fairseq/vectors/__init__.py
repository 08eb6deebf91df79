"""The document vectors of DV-ngrams-cosine. ``training`` makes a ``model``, which imports nothing that trains."""
