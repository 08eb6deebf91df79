"""The data directory: fairseq's formats in numpy, and our manifest."""
