"""Sets up a transformer's run, before fairseq's trainer reads its config.

It checks the starting checkpoint, which fairseq would fail to load with a traceback. Then it fits the precision to the
machine, the size of an update to the number of processes, and the learning rate's schedule to the length of the run.
"""

import logging
import math
from argparse import Namespace
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import torch
from fairseq.dataclass import FairseqDataclass
from fairseq.models.roberta.model import base_architecture
from omegaconf import OmegaConf

from nbmlm_fairseq.checkpoints import roberta
from nbmlm_fairseq.checkpoints.checkpoint import Checkpoint
from nbmlm_fairseq.compat.configs import registered_name, set_registered_name
from nbmlm_fairseq.datadir.manifest import SUBWORDS
from nbmlm_fairseq.encoders.devices import has_bf16
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.models.hf_encoder import HF_ENCODER
from nbmlm_fairseq.tasks.run.starting import Start
from nbmlm_fairseq.tokens.vocabulary import Vocabulary

log = logging.getLogger(__name__)


@dataclass
class EncoderOptions(FairseqDataclass):
    warmup_fraction: float = field(
        default=0.0,
        metadata={"help": "the share of all updates over which the learning rate warms up, if --warmup-updates is 0"},
    )
    require_pretrained: bool = field(default=False, metadata={"help": "refuse to start from random weights"})
    shared_batch: int = field(
        default=0,
        metadata={
            "help": "the samples in an update, for any number of processes. It applies only if it equals --batch-size "
            "times --update-freq; otherwise each process takes that many, as in stock fairseq"
        },
    )
    tokens_at_once: int = field(
        default=0,
        metadata={
            "help": "the most tokens in one pass through the model. An update's batches are joined or cut to fit, "
            "which leaves its gradient the same. 0 goes by the memory of the device"
        },
    )
    prefer_bf16: bool = field(default=False, metadata={"help": "take bf16 in place of --fp16 on a card that has it"})
    reuse_dataloader: bool = field(
        default=False, metadata={"help": "has no effect, as these tasks have their own loader"}
    )


def choose_architecture(model_config: Any, start: Start | None) -> None:
    """Under a shipped config, let the starting weights choose the architecture.

    Those configs name ``roberta_base``, and can be told from others because they also list ``hf_model``.
    """
    if not OmegaConf.is_config(model_config) or "hf_model" not in model_config:
        return
    notes = start.checkpoint.notes if start else None
    starts_from_hf_encoder = notes is not None and notes.features == SUBWORDS and notes.encoder_config
    if starts_from_hf_encoder or model_config.hf_model:
        set_registered_name(model_config, HF_ENCODER)
    elif model_config.get("template") is not None:
        raise NbmlmError(
            "model.template needs a model of Transformers. Set model.hf_model, to a folder from `nbmlm convert`."
        )


def check_start_without_checkpoint(model_config: Any, require_pretrained: bool) -> None:
    if registered_name(model_config) == HF_ENCODER:  # it loads its own pretrained weights
        return
    if require_pretrained:
        raise NbmlmError(
            "No pretrained weights were given. Set checkpoint.finetune_from_model (see `nbmlm convert`), or "
            "model.hf_model=NAME, or task.require_pretrained=false to start from random weights."
        )
    log.warning("Training from random weights. To start from pretrained ones, give --finetune-from-model")


def check_start(start: Start, model_config: Any, vocabulary: Vocabulary, trains_classifier: bool) -> None:
    """Refuse a checkpoint that does not suit this run, and give RoBERTa the checkpoint's shape."""
    checkpoint = start.checkpoint
    notes = checkpoint.notes
    holds_hf_encoder = bool(notes and notes.encoder_config)
    holds_classifier = bool(notes and notes.classifier_window)
    restores_optimizer = start.loads_optimizer and bool(checkpoint.state.get("last_optimizer_state"))
    architecture = registered_name(model_config)

    checkpoint.check_dictionary(vocabulary)
    if holds_hf_encoder != (architecture == HF_ENCODER):
        fitting = HF_ENCODER if holds_hf_encoder else "roberta_base"
        raise NbmlmError(
            f"{checkpoint.path} is not a checkpoint of {architecture}. "
            f"Use --arch {fitting}, or another checkpoint or --save-dir."
        )
    if holds_hf_encoder and holds_classifier and not trains_classifier:
        raise NbmlmError(
            f"{checkpoint.path} is a classifier, with no head to predict tokens. "
            "Start from the model that it was fine-tuned from."
        )
    if restores_optimizer and trains_classifier and not holds_classifier:
        raise NbmlmError(
            f"{checkpoint.path} comes from another task. Start from it with --finetune-from-model and a new --save-dir."
        )

    weights = roberta.current_names(checkpoint.weights)
    is_roberta = roberta.TOKENS in weights
    prunes_layers = bool(getattr(model_config, "encoder_layers_to_keep", None))  # then the shapes are meant to differ
    if not is_roberta or prunes_layers:
        return
    if restores_optimizer and any(name.endswith(roberta.UNUSED_COPIES) for name in weights):
        raise NbmlmError(
            f"The optimiser in {checkpoint.path} belongs to stock fairseq's model, which has extra parameters. "
            "Start from its weights with --finetune-from-model and a new --save-dir."
        )
    shape = roberta.shape_options(weights, checkpoint.model_options, vocabulary.specials.pad)
    _take_shape(model_config, shape, checkpoint, trains_classifier)


def _take_shape(model_config: Any, shape: dict[str, int], checkpoint: Checkpoint, trains_classifier: bool) -> None:
    """Set the model's options to the checkpoint's, unless the user chose other values than ``roberta_base`` has."""
    defaults = Namespace()
    base_architecture(defaults)
    if OmegaConf.is_config(model_config):
        OmegaConf.set_struct(model_config, False)
    for name, value in shape.items():
        given = getattr(model_config, name, None)
        if given == value:
            continue
        was_chosen = given not in (None, getattr(defaults, name, None))
        # nb_classify's --max-positions is the task's window, but fairseq hands it to the model as well.
        is_task_window = trains_classifier and name == "max_positions"
        if was_chosen and not is_task_window:
            flag = "--" + name.replace("_", "-")
            raise NbmlmError(
                f"{checkpoint.path} has {flag} {value}, not {given}. Leave that flag out, and use --arch roberta_base."
            )
        log.info("Taking %s = %d from %s", name, value, checkpoint.path)
        setattr(model_config, name, value)
    if checkpoint.model_options.get("untie_weights_roberta"):
        model_config.untie_weights_roberta = True


def fit_to_device(config: Any, prefer_bf16: bool, start: Start | None) -> None:
    common = config.common
    if common.bf16 or common.amp:  # the shipped configs ask for fp16, which fairseq would apply as well
        common.fp16 = False
    if not _uses_gpu(config):
        common.fp16 = False
        common.memory_efficient_fp16 = False
        # fairseq always passes a GPU's number to torch's own DistributedDataParallel.
        if str(config.distributed_training.ddp_backend) in ("pytorch_ddp", "c10d"):
            config.distributed_training.ddp_backend = "legacy_ddp"
    elif prefer_bf16 and common.fp16 and not common.memory_efficient_fp16 and _can_use_bf16(config, start):
        common.fp16 = False
        common.bf16 = True


def describe_device(config: Any) -> str:
    """Return the device and the precision, as in "NVIDIA A100 in bf16"."""
    device = torch.cuda.get_device_name() if _uses_gpu(config) else "the CPU"
    precisions = {"fp16": config.common.fp16, "bf16": config.common.bf16, "fp16 under autocast": config.common.amp}
    precision = next((name for name, is_on in precisions.items() if is_on), "fp32")
    return f"{device} in {precision}"


def rounds_the_model(config: Any) -> bool:
    """Tell whether fairseq's trainer casts the model to half precision. A sharded model keeps its own fp32 weights."""
    is_sharded = str(config.distributed_training.ddp_backend) == "fully_sharded"
    return (config.common.fp16 or config.common.bf16) and not is_sharded


def keeps_batches_as_they_are(config: Any) -> bool:
    """Tell whether a process must take exactly one pass for each batch.

    A sharded model's processes talk to each other in every pass, and a TPU compiles each new shape.
    """
    return config.common.tpu or str(config.distributed_training.ddp_backend) == "fully_sharded"


def _uses_gpu(config: Any) -> bool:
    return torch.cuda.is_available() and not config.common.cpu


def _can_use_bf16(config: Any, start: Start | None) -> bool:
    """A resumed run keeps its precision on any card, as fairseq lays the optimiser's state out differently for each."""
    if start and start.loads_optimizer and start.checkpoint.state.get("last_optimizer_state"):
        return bool(start.checkpoint.saved_config["common"]["bf16"])
    return has_bf16() and str(config.distributed_training.ddp_backend) != "fully_sharded"


class _ProcessShare(NamedTuple):
    """What one process contributes to an update."""

    batch_size: int
    accumulated: int


def share_batch(config: Any, shared_batch: int) -> None:
    """Keep an update at ``shared_batch`` samples for any number of processes, or as near as they can divide it.

    This applies only while one process would take exactly that many. Any other product is the user's own choice.
    """
    batch_size = config.dataset.batch_size
    processes = config.distributed_training.distributed_world_size
    if processes == 1 or not batch_size:
        return
    update_sizes = [batch_size * accumulated for accumulated in config.optimization.update_freq]
    if update_sizes != [shared_batch]:
        return

    def distance(share: _ProcessShare) -> int:
        return abs(share.batch_size * share.accumulated * processes - shared_batch)

    best = min(_candidate_shares(shared_batch / processes, batch_size), key=distance)
    config.dataset.batch_size = best.batch_size
    config.optimization.update_freq = [best.accumulated]
    config.dataset.required_batch_size_multiple = 1  # or fairseq would round the batch size down to a multiple of 8


def _candidate_shares(samples: float, largest_batch: int) -> list[_ProcessShare]:
    """Return ways for one process to take about that many samples. Large batches are faster, so they come first."""
    batch_sizes = range(largest_batch, largest_batch // 4, -1)
    shares = [_ProcessShare(size, max(1, round(samples / size))) for size in batch_sizes]
    # With very many processes, a share is smaller than any of those batches.
    single_batch = max(1, min(largest_batch, round(samples)))
    return [*shares, _ProcessShare(single_batch, accumulated=1)]


def batches_an_update(config: Any, epoch: int) -> int:
    """Return how many batches a process accumulates. --update-freq lists that for each epoch, and its last holds on."""
    listed = config.optimization.update_freq
    return listed[min(epoch, len(listed)) - 1]


def describe_update(config: Any) -> str:
    if config.dataset.batch_size:
        size, unit = config.dataset.batch_size, "samples"
    else:
        size, unit = config.dataset.max_tokens, "tokens"
    accumulated = config.optimization.update_freq[0]
    processes = config.distributed_training.distributed_world_size
    factors = f"{size} a batch x {accumulated} accumulated x {processes} processes"
    return f"An update takes up to {size * accumulated * processes:,} {unit}: {factors}"


def fit_schedule(config: Any, batches_in_epoch: Callable[[int], int], warmup_fraction: float) -> None:
    """Fill in what the user left out of a polynomial decay, so that it spans --max-update or else --max-epoch."""
    scheduler = config.lr_scheduler
    if registered_name(scheduler) != "polynomial_decay":
        if warmup_fraction:
            raise NbmlmError(
                "--warmup-fraction needs --lr-scheduler polynomial_decay. With another scheduler, use --warmup-updates."
            )
        return
    if not scheduler.total_num_update:
        scheduler.total_num_update = config.optimization.max_update or _updates_in_all_epochs(config, batches_in_epoch)
    if not scheduler.warmup_updates:
        scheduler.warmup_updates = round(warmup_fraction * scheduler.total_num_update)
    total = int(scheduler.total_num_update)
    log.info("The rate warms up for %d updates, and ends its decay at %d", scheduler.warmup_updates, total)
    if scheduler.warmup_updates >= total:
        log.warning("The run ends before its warm-up does. Lower --warmup-updates")


def _updates_in_all_epochs(config: Any, batches_in_epoch: Callable[[int], int]) -> int:
    optimization = config.optimization
    if not optimization.max_epoch:
        raise NbmlmError("The rate cannot decay over a run without an end. Set --max-update or --max-epoch.")
    total = 0
    for epoch in range(1, optimization.max_epoch + 1):
        batches_in_update = batches_an_update(config, epoch) * config.distributed_training.distributed_world_size
        total += math.ceil(batches_in_epoch(epoch) / batches_in_update)
    return total
