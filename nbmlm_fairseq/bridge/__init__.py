"""Between fairseq and the rest: repairs, datasets, checkpoints, conversion."""
