"""The tasks that fairseq registers. Importing this package also patches fairseq and registers our models.

Each task is the module of its name. The rest is what they are made of: ``transformer`` serves ``nb_masked_lm`` and
``nb_classify``, ``vector`` serves ``dv_ngrams_cosine``, and ``run`` serves all three.
"""

from nbmlm_fairseq.compat.startup import apply_patches
from nbmlm_fairseq.tasks import dv_ngrams_cosine, nb_classify, nb_masked_lm  # noqa: F401

apply_patches()
