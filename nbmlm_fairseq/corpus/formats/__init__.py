"""A reader for each file format, and every guess at how a file is laid out."""
