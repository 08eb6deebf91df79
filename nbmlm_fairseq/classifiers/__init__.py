"""Classifiers over fixed features."""
