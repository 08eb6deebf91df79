"""Texts to integer ids: subwords for masked models, n-grams for document vectors."""
