"""Users' files to Documents. Every command reads through ``reader.read``."""
