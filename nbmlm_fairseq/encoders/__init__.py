"""The transformers: their forward pass, and the layout of their weights."""
