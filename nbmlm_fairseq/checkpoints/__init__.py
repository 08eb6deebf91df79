"""Reading, annotating and converting checkpoints. This needs torch, but not fairseq."""
