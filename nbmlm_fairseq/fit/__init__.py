"""Making a classifier. ``run.py`` shows the whole in order, and each other module is one of its steps."""
