"""The transformers, without fairseq: loading them, our fast forward pass and loss, and the names of their weights."""
