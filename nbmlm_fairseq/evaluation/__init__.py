"""Files of predictions, and how good they are."""
