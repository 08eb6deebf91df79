"""Loading from a hub name or a folder, with one plain message where that fails.

The hub is asked only for what its cache on this machine lacks, because a cluster's nodes often have no network.
"""

from __future__ import annotations

import json
import logging
from http import HTTPStatus
from pathlib import Path
from typing import Any

from nbmlm_fairseq.errors import NbmlmError, first_line

log = logging.getLogger(__name__)

# Transformers 5 saves a PreTrainedTokenizerFast under this class name, which Transformers 4 does not know.
_PLAIN_TOKENIZER = "TokenizersBackend"
CLEANING_STEPS = "nbmlm_cleaning_steps"  # in an exported tokenizer's config: how many of its normalizers clean a text
_FIRST_FILES = ("config.json", "tokenizer_config.json")  # every download begins with one of these
_SECONDS_FOR_AN_ANSWER = 10


def from_pretrained(auto_class: str, name: str, what: str, **options: Any) -> Any:
    """Return ``transformers.<auto_class>.from_pretrained(name, **options)``. Messages call the result ``what``.

    Code that comes with a model is never run. A tokenizer comes without the cleaning that an export has put into it.
    """
    path = Path(name)
    if path.is_file():
        advice = f" `nbmlm convert {name} FOLDER` makes one of a fairseq checkpoint." if path.suffix == ".pt" else ""
        raise NbmlmError(f"{name} is a file. Give the {what} as a hub name or a Transformers folder.{advice}")
    if not path.exists() and not _may_be_hub_name(name):
        raise NbmlmError(f"{name}: no such folder. Give the {what} as a Transformers folder or a hub name.")
    _quieten_libraries()
    if not path.exists():
        cached = _from_cache(auto_class, name, options)
        if cached is not None:
            return cached
        _check_that_hub_answers(name, what)
        log.info("Fetching the %s %s from the hub", what, name)
    try:
        return _load(auto_class, name, options)
    except Exception as error:  # the hub client, JSON, safetensors and the tokenizers each raise their own
        advice = "Check the folder's files" if path.exists() else "Check the name and the network, or give a folder"
        raise NbmlmError(f"Cannot load the {what} {name}: {first_line(error)}. {advice}.") from None


def folder_with(name: str, what: str, marker: str, patterns: list[str]) -> Path | None:
    """Return the folder in which a model has the file ``marker``, or None if it has no such file.

    For a model on the hub that is a folder of the cache, which then also holds the files that match ``patterns``.
    """
    if Path(name).exists():
        return Path(name) if Path(name, marker).is_file() else None
    from huggingface_hub import hf_hub_download, snapshot_download, try_to_load_from_cache
    from huggingface_hub.errors import EntryNotFoundError, LocalEntryNotFoundError

    cached = try_to_load_from_cache(name, marker)
    if cached is not None:  # the cache also remembers that a model lacks a file
        return Path(cached).parent if isinstance(cached, str) else None
    try:
        _check_that_hub_answers(name, what)
    except NbmlmError:
        if _cached_folder(name) is None:
            raise
        log.warning("The cached %s has no %s, and the hub cannot be asked. Going on without that file", name, marker)
        return None
    try:
        snapshot_download(name, allow_patterns=patterns)
        return Path(hf_hub_download(name, marker)).parent  # last, so that it shows the others to be there
    except Exception as error:  # the hub client has changed its HTTP library, and each has its own errors
        if isinstance(error, EntryNotFoundError) and not isinstance(error, LocalEntryNotFoundError):
            return None
        raise NbmlmError(f"Cannot fetch the {what} {name}: {first_line(error)}. Try again, or give a folder.") from None


def has_vocabulary(tokenizer: Any) -> bool:
    """Return whether a tokenizer is a real one. Without its files, Transformers makes one of special tokens alone."""
    return len(tokenizer) > len(tokenizer.all_special_ids) + 2


def _may_be_hub_name(name: str) -> bool:
    from huggingface_hub.utils import HFValidationError, validate_repo_id

    try:
        validate_repo_id(name)
    except HFValidationError:
        return False
    return True


def _quieten_libraries() -> None:
    import transformers

    for client in ("httpx", "httpx2"):  # under fairseq's logging they would list every request
        logging.getLogger(client).setLevel(logging.WARNING)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def _load(auto_class: str, name: str, options: dict[str, Any]) -> Any:
    import transformers

    lacks_plain_class = not hasattr(transformers, _PLAIN_TOKENIZER)
    if auto_class == "AutoTokenizer" and lacks_plain_class and _is_plain_tokenizer(Path(name)):
        auto_class = "PreTrainedTokenizerFast"
    loaded = getattr(transformers, auto_class).from_pretrained(name, trust_remote_code=False, **options)
    if CLEANING_STEPS in getattr(loaded, "init_kwargs", ()):
        _remove_cleaning(loaded)
    return loaded


def _remove_cleaning(tokenizer: Any) -> None:
    """Leave an exported tokenizer only its own normalizers. Our commands clean a text before they tokenize it."""
    from tokenizers.normalizers import Sequence

    backend = tokenizer.backend_tokenizer
    own = list(backend.normalizer)[tokenizer.init_kwargs.pop(CLEANING_STEPS) :]
    backend.normalizer = Sequence(own) if own else None
    tokenizer.split_special_tokens = tokenizer.init_kwargs["split_special_tokens"] = False


def _is_plain_tokenizer(folder: Path) -> bool:
    config = folder / "tokenizer_config.json"
    return config.is_file() and json.loads(config.read_bytes()).get("tokenizer_class") == _PLAIN_TOKENIZER


def _from_cache(auto_class: str, name: str, options: dict[str, Any]) -> Any:
    """Load from the cache, or return None if it lacks a file that is needed.

    Transformers is given the cache's folder. Given the name, it makes some requests even under ``local_files_only``.
    """
    folder = _cached_folder(name)
    if folder is None:
        return None
    try:
        loaded = _load(auto_class, str(folder), options)
    except Exception:  # each class has its own way to fail on a missing file
        return None
    if auto_class == "AutoTokenizer" and not has_vocabulary(loaded):
        return None
    return loaded


def _cached_folder(name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    for file_name in _FIRST_FILES:
        found = try_to_load_from_cache(name, file_name)
        if isinstance(found, str):
            return Path(found).parent
    return None


def _check_that_hub_answers(name: str, what: str) -> None:
    """Ask the hub once. If it does not answer, Transformers would go on trying for minutes, file by file."""
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url
    from huggingface_hub.utils import HfHubHTTPError

    try:
        get_hf_file_metadata(hf_hub_url(name, "config.json"), timeout=_SECONDS_FOR_AN_ANSWER)
    except Exception as error:  # the hub client has changed its HTTP library, and each has its own errors
        if isinstance(error, HfHubHTTPError) and error.response.status_code < HTTPStatus.INTERNAL_SERVER_ERROR:
            return  # the hub has answered, and loading will explain a wrong name
        raise NbmlmError(
            f"Cannot load the {what} {name}: it is no folder, the cache {constants.HF_HUB_CACHE} holds no whole copy "
            f"of it, and the hub cannot be reached ({first_line(error)}). Run `hf download {name}` on a machine that "
            "has a network and shares that cache, or give a folder."
        ) from None
