"""What we mend in fairseq 0.12.2, each with its reason. What must come before fairseq's import is in the hook."""

from __future__ import annotations

import importlib.util
import os
import shutil
import warnings
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from fairseq import checkpoint_utils, options
from fairseq.distributed import utils as distributed_utils
from fairseq.file_io import PathManager
from fairseq.modules.transformer_layer import TransformerEncoderLayerBase
from omegaconf import OmegaConf

from nbmlm_fairseq.bridge.run import plain_errors
from nbmlm_fairseq.checkpoints.checkpoint import allow_fairseq_classes
from nbmlm_fairseq.encoders.roberta import UNUSED_COPIES
from nbmlm_fairseq.files import make_writable_folder

_stock_copy, _stock_parse, _stock_init = (
    PathManager.copy,
    options.parse_args_and_arch,
    distributed_utils.distributed_init,
)


def apply() -> None:
    allow_fairseq_classes()  # torch now loads with weights_only, which refuses a Namespace
    distributed_utils._broadcast_object_slow = _broadcast_object  # ... and what ranks send each other on resume
    PathManager.copy = staticmethod(_copy_whole)
    checkpoint_utils.verify_checkpoint_directory = _verify_folder
    options.parse_args_and_arch = _parse_without_tpu
    distributed_utils.distributed_init = _init_on_any_device
    # Stock --sample-break-mode eos uses np.compat, which NumPy 2 removed.
    if not hasattr(np, "compat"):
        vars(np)["compat"] = SimpleNamespace(long=int)
    # Hydra and torch warn at length of how fairseq calls them, which no user can change.
    warnings.filterwarnings("ignore", r"'pin_memory' argument is set|`torch\.cuda\.amp\.autocast")
    warnings.filterwarnings("ignore", r"(?s).*(hydra\.cc/docs|hydra\.experimental|strict flag)")


def _broadcast_object(obj: Any, src_rank: int, group: Any, dist_device: torch.device) -> Any:
    box = [obj]
    torch.distributed.broadcast_object_list(box, src_rank, group, dist_device)
    return box[0]


def _init_on_any_device(cfg: Any) -> Any:
    """The default back end, NCCL, needs GPUs."""
    if cfg.distributed_training.distributed_backend == "nccl" and (cfg.common.cpu or not torch.cuda.is_available()):
        cfg.distributed_training.distributed_backend = "gloo"
    return _stock_init(cfg)


def _parse_without_tpu(*args: Any, **kwargs: Any) -> Any:
    """``--bf16`` implies ``--tpu``, though GPUs and newer CPUs have it too."""
    parsed = _stock_parse(*args, **kwargs)
    namespace = parsed[0] if isinstance(parsed, tuple) else parsed
    if namespace.bf16 and importlib.util.find_spec("torch_xla") is None:
        namespace.tpu = False
    return parsed


@plain_errors()
def _verify_folder(save_dir: str) -> None:
    """The stock check ends in a traceback."""
    make_writable_folder(Path(save_dir))


def _copy_whole(src_path: str, dst_path: str, overwrite: bool = False) -> bool:
    """A kill during the stock copy corrupts checkpoint_last.pt. A link also spares the time and the disk."""
    if "://" in src_path + dst_path or not overwrite:
        return _stock_copy(src_path, dst_path, overwrite)
    temporary = Path(f"{dst_path}.tmp")
    temporary.unlink(missing_ok=True)
    try:
        os.link(src_path, temporary)
    except OSError:
        shutil.copyfile(src_path, temporary)
    os.replace(temporary, dst_path)
    return True


def close_config(model_config: Any) -> None:
    """Under Hydra 1.0 an open config gives None for a key that it lacks, where the trainer expects its own default."""
    if OmegaConf.is_config(model_config):
        OmegaConf.set_struct(model_config, True)


class _LayerWithoutCopies(TransformerEncoderLayerBase):
    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        for name in UNUSED_COPIES:
            state_dict.pop(prefix + name, None)
        torch.nn.Module._load_from_state_dict(self, state_dict, prefix, *args)


def drop_unused_copies(model: torch.nn.Module) -> None:
    """Each stock layer holds its weights twice. The copies get no gradient, which breaks pytorch_ddp, and go stale.

    Stock fairseq fills them in on load, so it still reads our checkpoints.
    """
    for layer in model.modules():
        if type(layer) is TransformerEncoderLayerBase:
            layer.__class__ = _LayerWithoutCopies
            for name in UNUSED_COPIES:
                delattr(layer, name)
