"""Loading from a hub name or a folder, with one plain message where that fails.

A hub name is NAME or NAME@REVISION. The hub is asked only for what its cache on this machine lacks, because a cluster's
nodes often have no network.
"""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

from nbmlm_fairseq.errors import NbmlmError, first_line

log = logging.getLogger(__name__)

CLEANING_STEPS = "nbmlm_cleaning_steps"  # in an exported tokenizer's config: how many of its normalizers clean a text
_FIRST_FILES = ("config.json", "tokenizer_config.json", "modules.json")  # every download begins with one of these
_SECONDS_FOR_AN_ANSWER = 10

Reader = Callable[[str, str | None], Any]  # loads from a folder, or from a repository of the hub at some revision


def from_pretrained(auto_class: str, name: str, what: str, **options: Any) -> Any:
    """Return ``transformers.<auto_class>.from_pretrained(name, **options)``, but never run a model's own code."""

    def read(location: str, revision: str | None) -> Any:
        import transformers

        loader = getattr(transformers, auto_class)
        loaded = loader.from_pretrained(location, revision=revision or "main", trust_remote_code=False, **options)
        if auto_class == "AutoTokenizer":
            make_ready(loaded, name)
        return loaded

    return load(name, what, read)


def load(name: str, what: str, read: Reader, optional_file: str | None = None) -> Any:
    """Return what ``read`` makes of a folder, of the cache's copy, or else of the hub's. Messages call it ``what``.

    The cache's copy is not taken for whole until the cache knows whether the model has ``optional_file``.
    """
    path = Path(name)
    if path.is_file():
        advice = f" `nbmlm convert {name} FOLDER` makes one of a fairseq checkpoint." if path.suffix == ".pt" else ""
        raise NbmlmError(f"{name} is a file. Give the {what} as a hub name or a Transformers folder.{advice}")
    _quieten_libraries()
    if path.exists():
        return _read_or_explain(read, name, None, f"the {what} {name}", "Check the folder's files")
    if not _is_hub_name(name):
        raise NbmlmError(f"{name}: no such folder. Give the {what} as a Transformers folder or a hub name.")

    cached = None
    if folder := folder_of(name):  # given the name, Transformers makes some requests even under local_files_only
        with suppress(Exception):  # each class has its own way to fail on a missing file
            cached = read(str(folder), None)
    if cached is not None and (optional_file is None or _in_cache(name, optional_file) is not None):
        return cached
    try:
        _check_that_hub_answers(name, what)
    except NbmlmError:
        if cached is None:
            raise
        log.warning("The cached %s has no %s, and the hub cannot be asked. Going on without it", name, optional_file)
        return cached
    log.info("Fetching the %s %s from the hub", what, name)
    return _read_or_explain(
        read, *_split(name), f"the {what} {name}", "Check the name and the network, or give a folder"
    )


def folder_of(name: str) -> Path | None:
    """Return a model's own folder, or the one in the cache for a hub name. Return None if there is neither."""
    if Path(name).exists():
        return Path(name)
    if _is_hub_name(name):
        for file_name in _FIRST_FILES:
            found = _in_cache(name, file_name)
            if isinstance(found, str):
                return Path(found).parent
    return None


def revision_of(name: str) -> str | None:
    """Return the commit of a model that has been loaded by its hub name. A folder has none."""
    folder = folder_of(name)
    return folder.name if folder and not Path(name).exists() else None


def pinned(name: str) -> str:
    """Return NAME@COMMIT for a model that has been loaded by its hub name, and any other name as it is."""
    commit = revision_of(name)
    return f"{_split(name)[0]}@{commit}" if commit else name


def has_vocabulary(tokenizer: Any) -> bool:
    """Return whether a tokenizer is a real one. Without its files, Transformers makes one of special tokens alone."""
    return len(tokenizer) > len(tokenizer.all_special_ids) + 2


def make_ready(tokenizer: Any, name: str) -> None:
    """Refuse a tokenizer that we cannot use. Take off the cleaning of an exported one, as our commands do their own."""
    from tokenizers.normalizers import Lowercase, Sequence

    if not (hasattr(tokenizer, "backend_tokenizer") and has_vocabulary(tokenizer)):
        raise NbmlmError(f"{name} holds no usable tokenizer. Give a folder with tokenizer.json or a vocabulary.")
    if steps := tokenizer.init_kwargs.pop(CLEANING_STEPS, 0):
        backend = tokenizer.backend_tokenizer
        own = list(backend.normalizer)
        first = 1 if isinstance(own[0], Lowercase) else 0  # the sentence-transformers library may put that in front
        del own[first : first + steps]
        backend.normalizer = Sequence(own) if own else None
        tokenizer.split_special_tokens = tokenizer.init_kwargs["split_special_tokens"] = False


def _read_or_explain(read: Reader, location: str, revision: str | None, subject: str, advice: str) -> Any:
    try:
        return read(location, revision)
    except NbmlmError:
        raise
    except Exception as error:  # the hub client, JSON, safetensors and the tokenizers each raise their own
        if "trust_remote_code" in str(error):
            raise NbmlmError(
                f"Cannot load {subject}: it needs code of its own, which is never run. Choose another."
            ) from None
        raise NbmlmError(f"Cannot load {subject}: {first_line(error)}. {advice}.") from None


def _split(name: str) -> tuple[str, str | None]:
    """Return a hub name's repository and its revision."""
    repository, _, revision = name.partition("@")
    return repository, revision or None


def _is_hub_name(name: str) -> bool:
    from huggingface_hub.utils import HFValidationError, validate_repo_id

    repository, _ = _split(name)
    try:
        validate_repo_id(repository)
    except HFValidationError:
        return False
    return repository == name or not Path(repository).exists()  # a folder has no revisions


def _in_cache(name: str, file_name: str) -> object:
    """Return the path of a cached file, a marker if the model is known to lack it, and else None."""
    from huggingface_hub import try_to_load_from_cache

    repository, revision = _split(name)
    return try_to_load_from_cache(repository, file_name, revision=revision)


def _quieten_libraries() -> None:
    import transformers

    for client in ("httpx", "httpx2"):  # under fairseq's logging they would list every request
        logging.getLogger(client).setLevel(logging.WARNING)
    logging.getLogger("sentence_transformers").setLevel(logging.ERROR)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()


def _check_that_hub_answers(name: str, what: str) -> None:
    """Ask the hub once. If it does not answer, Transformers would go on trying for minutes, file by file."""
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url
    from huggingface_hub.errors import HfHubHTTPError, RepositoryNotFoundError, RevisionNotFoundError

    repository, revision = _split(name)
    failure = f"Cannot load the {what} {name}"
    try:
        get_hf_file_metadata(hf_hub_url(repository, "config.json", revision=revision), timeout=_SECONDS_FOR_AN_ANSWER)
    except RevisionNotFoundError:
        raise NbmlmError(
            f"{failure}: the hub has no such revision. After @, give a branch, a tag or a commit."
        ) from None
    except Exception as error:  # the hub client has changed its HTTP library, and each has its own errors
        status = error.response.status_code if isinstance(error, HfHubHTTPError) else None
        if isinstance(error, RepositoryNotFoundError) or status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise NbmlmError(
                f"{failure}: it is no folder, and the hub has no such model or does not let you read it. Check the "
                "name. If the model is private or gated, ask for access on its page, and log in with `hf auth login`."
            ) from None
        if status and status < HTTPStatus.INTERNAL_SERVER_ERROR:
            return  # the hub has answered, and not every model has that file
        command = f"hf download {repository} --revision {revision}" if revision else f"hf download {repository}"
        raise NbmlmError(
            f"{failure}: it is no folder, the cache {constants.HF_HUB_CACHE} holds no whole copy of it, and the hub "
            f"cannot be reached ({first_line(error)}). Run `{command}` on a machine that has a network and shares "
            "that cache, or give a folder."
        ) from None
