"""Every patch to fairseq, and every use of its private names.

fairseq is archived, so we patch its last release in memory and leave it unmodified on disk. Importing any module of
this package runs the check below, which warns of any other version. A patch whose target is missing says so: with an
error if we cannot work correctly without it, and with a warning if the run only loses speed or a safeguard.

Before fairseq is imported, the top-level module ``_nbmlm_fairseq_hook`` makes that import possible on today's Python
and torch, and silences what fairseq and Hydra print that early. It cannot live here, because ``fairseq-train`` imports
fairseq before it reads ``--user-dir``.

When the user directory is loaded, ``startup.apply_patches`` applies these:

``saving``
    - torch's ``weights_only`` refuses the ``Namespace`` and the old meters in checkpoints, so they are allowed.
    - A kill during ``PathManager.copy`` corrupts checkpoint_last.pt, so the copy is renamed into place.
    - ``verify_checkpoint_directory`` ends in a traceback, so it gives one message instead.
``distributed``
    - ``_broadcast_object_slow`` fails under ``weights_only`` when a run resumes, so torch's own broadcast replaces it.
    - ``distributed_init`` asks for NCCL even without a GPU, so it takes gloo there.
    - A signal kills the ``call_main`` that spawned a run's processes, so it passes the signal on to them instead.
``arguments``
    - ``parse_args_and_arch`` takes ``--bf16`` to mean a TPU, so that is undone unless ``torch_xla`` is installed.
    - ``fairseq-validate`` would inherit ``--disable-validation`` from the checkpoint's run, so that is switched off.
``libraries``
    - fairseq uses ``np.compat.long``, which NumPy 2 removed, so it is put back.
    - Hydra and torch warn at length about how fairseq calls them, so those warnings are silenced.
``updates``
    - The trainer shows a task one batch at a time, so ours get the whole update, which they fit to the device.
    - It drops an update that runs out of memory and goes on, so for our tasks that is an error.
``precision``
    - In half precision the trainer saves and loads rounded weights, so our tasks use the optimiser's fp32 copies.
    - It also rounds buffers that no checkpoint holds, such as rotary frequencies, so those are put back in fp32.
``logs``
    - The whole config and the model's layers bury a short run's output, so they are shown at the debug level alone.

Our tasks use these as they set a run up:

``configs``
    - fairseq does not show a task the whole config, so we reach it through OmegaConf's private ``_parent``.
    - Under Hydra 1.0, a model config that accepts unknown keys cannot be saved, so we make it refuse them.
    - A config says which task, model or criterion it is for only in its private ``_name``, so we read and set that.
``layers``
    - Each RoBERTa layer holds unused copies of its weights, which break ``pytorch_ddp``, so they are dropped.
``adam``
    - The stock Adam is slow, so one that uses torch's fused kernel takes its place in the registry.
``iterator``
    - The stock loader stalls at every epoch and holds too few batches ready, so ours takes its place.
    - An epoch that is resumed by another number of processes repeats or skips samples, so ours marks those it has used.
``loop``
    - The training loop calls no task after an update, so ``validate_and_save`` is wrapped, to save on a signal.
    - A stopped run would start again from its ``--restore-file``, so ``load_checkpoint`` is given its last checkpoint.
``samples``
    - Our samples must be those of stock ``masked_lm``, so we cut them with its private ``_get_slice_indices_fast``.

Three modules patch nothing. ``checks`` finds a patch's target, ``exits`` ends a command with a message, and ``schemas``
finds the dataclass of a group of settings.
"""

import logging

import fairseq

from nbmlm_fairseq.compat.checks import INSTALL_ADVICE, SUPPORTED_VERSION

if fairseq.__version__ != SUPPORTED_VERSION:
    logging.getLogger(__name__).warning(
        "This is fairseq %s, and nbmlm's patches were written and tested for %s alone. %s",
        fairseq.__version__,
        SUPPORTED_VERSION,
        INSTALL_ADVICE,
    )
