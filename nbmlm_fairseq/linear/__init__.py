"""Logistic regression: one solver for dense features, and one for sparse ones."""
