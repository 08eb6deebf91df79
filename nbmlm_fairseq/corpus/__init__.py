"""Turns users' files into documents. Every command reads through ``reader.read``."""
