"""Runs fairseq's commands for ``fit`` and ``compare``, and chooses their settings."""
