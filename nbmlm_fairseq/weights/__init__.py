"""Naive Bayes importance of each feature, and the table that stores it."""
