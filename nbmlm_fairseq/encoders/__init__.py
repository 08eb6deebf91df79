"""The transformers, without fairseq: loading them, our fast forward pass and loss, and predicting."""
