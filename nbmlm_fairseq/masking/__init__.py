"""Chooses the positions that a masked model must predict. The task, the collator and ``inspect`` share it."""
