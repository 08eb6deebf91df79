"""What the parts ``sentence`` and ``cloze`` share: a linear head on what a pretrained encoder makes of a text."""
