"""Classifiers: their parts, the tuning that combines those, and the saved model."""
