"""Fits fairseq's loop around document vectors, which take their own steps and need no optimiser."""
