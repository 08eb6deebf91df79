"""``--arch dv_ngrams``: the tables of vectors, as buffers that fairseq saves and loads."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.models import BaseFairseqModel, register_model

from nbmlm_fairseq.vectors.settings import VectorSettings
from nbmlm_fairseq.vectors.tables import Tables


@dataclass
class DvNgramsConfig(FairseqDataclass):
    dimensions: int = field(default=VectorSettings.dimensions, metadata={"help": "the length of a vector"})
    similarity: str = field(default=VectorSettings.similarity, metadata={"help": "cosine or dot"})
    alpha: float = field(default=VectorSettings.alpha, metadata={"help": "what multiplies the cosine"})


@register_model("dv_ngrams", dataclass=DvNgramsConfig)
class DvNgrams(BaseFairseqModel):
    """The trainers change the buffers in place."""

    documents: torch.Tensor
    ngrams: torch.Tensor

    def __init__(self, tables: Tables, keep: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("documents", torch.from_numpy(tables.documents))
        # The bits of float16. fairseq would widen real float16 to float32 when it saves.
        self.register_buffer("ngrams", torch.from_numpy(tables.ngrams.view(np.int16)))
        self.register_buffer("keep", torch.from_numpy(keep.copy()))
        self.unused = torch.nn.Parameter(torch.zeros(1))  # fairseq's optimiser needs one

    def tables(self, as_arrays: bool) -> Tables:
        """Views of the buffers. Arrays from a GPU are copies."""
        tensors = self.documents, self.ngrams.view(torch.float16)
        return Tables(*(tensor.cpu().numpy() if as_arrays else tensor for tensor in tensors))

    @classmethod
    def build_model(cls, cfg: DvNgramsConfig, task: Any) -> "DvNgrams":
        if not hasattr(task, "new_tables"):
            raise SystemExit("nbmlm: error: --arch dv_ngrams needs --task dv_ngrams_cosine.")
        return cls(*task.new_tables(cfg))
