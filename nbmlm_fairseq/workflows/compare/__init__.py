"""``nbmlm compare``: masking schemes against each other, from users' files to a report."""
