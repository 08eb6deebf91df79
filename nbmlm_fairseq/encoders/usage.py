"""How a sentence encoder is meant to be used, as the files of the sentence-transformers library record it."""

from __future__ import annotations

import json
import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nbmlm_fairseq.encoders.pooling import POOLINGS
from nbmlm_fairseq.errors import NbmlmError, first_line
from nbmlm_fairseq.tokens.hub import folder_with

log = logging.getLogger(__name__)

_MODULES = "modules.json"
_TRANSFORMER_SETTINGS = "sentence_bert_config.json"
_PROMPTS = "config_sentence_transformers.json"
_POOLING_FOLDER = "1_Pooling"

# Older versions of the library have a flag for each mode. Every version reads these.
_POOLING_FLAGS = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}

# The E5 models give their prompt in their model cards alone, so it has to be told from the name.
_E5_NAME = re.compile(r"\be5-(small|base|large)(-v2|-unsupervised)?$", re.IGNORECASE)
_E5_PROMPT = "query: "


@dataclass(frozen=True)
class Usage:
    """The defaults are the library's, for a plain Transformers model."""

    pooling: tuple[str, ...] = ("mean",)
    prompt: str = ""  # goes before every text
    pools_prompt: bool = True  # whether the prompt's tokens count in the pooling
    window: int | None = None  # in tokens; None leaves it to the tokenizer and the model
    lowercase: bool = False
    unit_length: bool = False

    @classmethod
    def of(cls, name: str) -> Usage:
        """Return the usage of a model on the hub or in a folder."""
        folder = folder_with(name, "sentence encoder", _MODULES, [_TRANSFORMER_SETTINGS, _PROMPTS, "*/config.json"])
        try:
            return cls._read(folder, name) if folder else cls(prompt=_prompt({}, name))
        except NbmlmError:
            raise
        except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
            raise NbmlmError(
                f"Cannot read the settings of the sentence encoder {name} ({first_line(error)}). Copy it again."
            ) from None

    @classmethod
    def _read(cls, folder: Path, name: str) -> Usage:
        modules = json.loads((folder / _MODULES).read_bytes())
        paths = {module["type"].rpartition(".")[2]: module["path"] for module in modules}
        if "Transformer" not in paths or "Pooling" not in paths:
            raise NbmlmError(f"{name} is not a transformer with a pooling layer. Choose another sentence encoder.")
        if others := sorted(set(paths) - {"Transformer", "Pooling", "Normalize"}):
            log.warning("The vectors of %s are taken from its pooling, before its %s", name, " and ".join(others))
        pooling = json.loads((folder / paths["Pooling"] / "config.json").read_bytes())
        transformer = _optional_settings(folder / _TRANSFORMER_SETTINGS)
        return cls(
            pooling=_pooling_modes(pooling, name),
            prompt=_prompt(_optional_settings(folder / _PROMPTS), name),
            pools_prompt=pooling.get("include_prompt", True),
            window=transformer.get("max_seq_length"),
            lowercase=transformer.get("do_lower_case", False),
            unit_length="Normalize" in paths,
        )

    def save(self, folder: Path, width: int) -> None:
        """Write the files that make a Transformers folder, with states of that width, a sentence encoder."""
        paths = {"Transformer": "", "Pooling": _POOLING_FOLDER}
        if self.unit_length:
            paths["Normalize"] = "2_Normalize"
        modules = [
            {"idx": number, "name": str(number), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for number, (kind, path) in enumerate(paths.items())
        ]
        flags = {flag: mode in self.pooling for mode, flag in _POOLING_FLAGS.items()}
        pooling: dict[str, Any] = {"word_embedding_dimension": width, "include_prompt": self.pools_prompt}
        in_order_of_flags = tuple(mode for mode in _POOLING_FLAGS if mode in self.pooling) == self.pooling
        pooling |= flags if in_order_of_flags else {"pooling_mode": self.pooling}
        files = {
            _MODULES: modules,
            f"{_POOLING_FOLDER}/config.json": pooling,
            _TRANSFORMER_SETTINGS: {"max_seq_length": self.window, "do_lower_case": self.lowercase},
            _PROMPTS: {"prompts": {"classification": self.prompt}, "default_prompt_name": "classification"},
        }
        (folder / _POOLING_FOLDER).mkdir(exist_ok=True)
        for file_name, content in files.items():
            (folder / file_name).write_text(json.dumps(content, indent=2) + "\n", encoding="utf-8")


def _optional_settings(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if path.exists() else {}


def _pooling_modes(settings: dict[str, Any], name: str) -> tuple[str, ...]:
    flagged = [mode for mode, flag in _POOLING_FLAGS.items() if settings.get(flag)]
    given = settings.get("pooling_mode") or flagged or "mean"
    modes = (given,) if isinstance(given, str) else tuple(given)
    if not set(modes) <= set(POOLINGS):
        raise NbmlmError(f"{name} pools by {given}, which we do not know. Choose another sentence encoder.")
    return modes


def _prompt(settings: dict[str, Any], name: str) -> str:
    """Return the model's prompt for classification if it has one, and else its default prompt."""
    prompts = {key.lower(): prompt for key, prompt in (settings.get("prompts") or {}).items()}
    for key in ("classification", settings.get("default_prompt_name") or ""):
        if key.lower() in prompts:
            return prompts[key.lower()]
    return _E5_PROMPT if _E5_NAME.search(Path(name).name) else ""
