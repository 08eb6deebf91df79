"""The part ``sentence``: a sentence encoder under a linear head. ``fitting.py`` tells the order of the work."""
