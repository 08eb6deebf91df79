"""Writes a fitted classifier in the forms that other programs serve: ONNX, and a Transformers folder."""
