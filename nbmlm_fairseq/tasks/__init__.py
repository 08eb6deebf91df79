"""The tasks that fairseq registers. Importing this applies the repairs and registers everything else too."""

from nbmlm_fairseq.bridge import repairs
from nbmlm_fairseq.models import hf_encoder  # noqa: F401
from nbmlm_fairseq.tasks import dv_ngrams_cosine, nb_classify, nb_masked_lm  # noqa: F401

repairs.apply()
