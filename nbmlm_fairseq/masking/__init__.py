"""Which positions a masked model must predict. Pure numpy, shared by the task and ``inspect``."""
