"""``--arch dv_ngrams``: the tables of vectors, as buffers that fairseq saves and loads."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.models import BaseFairseqModel, register_model

from nbmlm_fairseq.compat import plain_errors
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.vectors.settings import VectorSettings
from nbmlm_fairseq.vectors.tables import Tables

DV_NGRAMS = "dv_ngrams"


@dataclass
class DvNgramsConfig(FairseqDataclass):
    dimensions: int = field(
        default=VectorSettings.dimensions, metadata={"help": "the number of dimensions of a vector"}
    )
    similarity: str = field(
        default=VectorSettings.similarity, metadata={"help": "how a document is compared with an n-gram: cosine or dot"}
    )
    alpha: float = field(
        default=VectorSettings.alpha, metadata={"help": "the factor on the cosine, before it enters the sigmoid"}
    )


@dataclass(frozen=True)
class DvNgramsInputs:
    """What the task prepares for the model."""

    tables: Tables
    keep: np.ndarray  # each n-gram's probability of being kept by sub-sampling


@register_model(DV_NGRAMS, dataclass=DvNgramsConfig)
class DvNgrams(BaseFairseqModel):
    """Holds the tables. It has no forward pass, because the trainer of vectors changes the buffers in place."""

    documents: torch.Tensor
    ngrams: torch.Tensor

    def __init__(self, tables: Tables, keep: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("documents", torch.from_numpy(tables.documents))
        # This table is float16. It is held as int16, because fairseq would widen float16 to float32 when it saves.
        self.register_buffer("ngrams", torch.from_numpy(tables.ngrams.view(np.int16)))
        self.register_buffer("keep", torch.from_numpy(keep.copy()))
        self.unused = torch.nn.Parameter(torch.zeros(1))  # fairseq's optimiser needs at least one parameter

    @classmethod
    @plain_errors()
    def build_model(cls, cfg: DvNgramsConfig, inputs: Any) -> "DvNgrams":
        if not isinstance(inputs, DvNgramsInputs):
            raise NbmlmError("--arch dv_ngrams needs --task dv_ngrams_cosine.")
        return cls(inputs.tables, inputs.keep)

    def tables(self, as_arrays: bool) -> Tables:
        """Return views of the buffers, as tensors or as NumPy arrays. Arrays of buffers on a GPU are copies."""
        tensors: list[Any] = [self.documents, self.ngrams.view(torch.float16)]
        if as_arrays:
            tensors = [tensor.cpu().numpy() for tensor in tensors]
        return Tables(*tensors)
