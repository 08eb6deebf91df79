"""A reader for each file format. ``detection`` picks one, which gives either documents or a table."""
