"""A saved classifier: its format, opening it, predicting and explaining. It imports nothing that trains."""
