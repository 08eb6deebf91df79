"""The criterions of our tasks."""
