"""Document vectors: DV-ngrams-cosine's state, schedule, kernel and inference."""
