"""Loading from a hub name or a folder, with one plain message where that fails."""

from __future__ import annotations

import json
import logging
from pathlib import Path
from typing import Any

from nbmlm_fairseq.errors import NbmlmError, first_line

# Transformers 5 saves a PreTrainedTokenizerFast under this class name, which Transformers 4 does not know.
_PLAIN_TOKENIZER = "TokenizersBackend"


def from_pretrained(auto_class: str, name: str, what: str, **options: Any) -> Any:
    """Return ``transformers.<auto_class>.from_pretrained(name, **options)``. Messages call the result ``what``.

    Code that comes with a model is never run.
    """
    path = Path(name)
    if path.is_file():
        raise NbmlmError(f"{name} is a file. Give the {what} as a Transformers folder or a hub name.")
    cannot_be_a_hub_name = path.is_absolute() or name.startswith(".") or len(path.parts) > 2
    if cannot_be_a_hub_name and not path.exists():
        raise NbmlmError(f"{name}: no such folder. Give the {what} as a Transformers folder or a hub name.")
    import transformers

    for client in ("httpx", "httpx2"):  # under fairseq's logging they would list every request
        logging.getLogger(client).setLevel(logging.WARNING)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        if auto_class == "AutoTokenizer" and not hasattr(transformers, _PLAIN_TOKENIZER) and _is_plain_tokenizer(path):
            auto_class = "PreTrainedTokenizerFast"
        return getattr(transformers, auto_class).from_pretrained(name, trust_remote_code=False, **options)
    except Exception as error:  # the hub client, JSON, safetensors and the tokenizers each raise their own
        advice = "Check the folder's files" if path.exists() else "Check the name and the network, or give a folder"
        raise NbmlmError(f"Cannot load the {what} {name}: {first_line(error)}. {advice}.") from None


def _is_plain_tokenizer(folder: Path) -> bool:
    config = folder / "tokenizer_config.json"
    return config.is_file() and json.loads(config.read_bytes()).get("tokenizer_class") == _PLAIN_TOKENIZER
