"""The experiments of both papers, and the code that only they use."""
