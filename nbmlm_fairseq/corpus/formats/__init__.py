"""A reader for each file format, and every guess at how a file is laid out.

``detection`` picks the reader of a file. A table then goes through up to three guesses, all made from its first rows:
what separates the fields (``delimiters``), whether the first row holds names (``headers``), and which columns hold the
text and the label (``columns``).
"""
