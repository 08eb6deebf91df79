"""The model card of an exported folder, which tells whoever gets the folder how its model came about."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from nbmlm_fairseq.corpus.exposure import Exposure

_UNKNOWN = "not recorded"
_MARKUP = re.compile(r"([\\`*\[\]<>|&])")


def public_name(model: str) -> str:
    """Return a hub name as it is, and of a path only its last part, as the rest may tell of the user's machine."""
    return Path(model).resolve().name if Path(model).exists() else model


def write_card(folder: Path, history: Mapping[str, Any], classes: Sequence[str], scores: Mapping[str, float]) -> None:
    """Write README.md. ``classes`` is empty for a masked language model, and ``scores`` are by what they measure."""
    facts = {"base model": history.get("base_model") or _UNKNOWN}
    if adaptation := history.get("adaptation"):
        facts["masking scheme"] = adaptation["scheme"]
        facts["temperature"] = f"{adaptation['temperature']:g}"
        facts["texts adapted on"] = f"{adaptation['texts']:,}" if adaptation["texts"] else _UNKNOWN
    else:
        facts["adaptation"] = "none" if "base_model" in history else _UNKNOWN
    if finetuning := history.get("finetuning"):
        facts["labelled documents"] = f"{finetuning['train']:,} to train on, and {finetuning['dev']:,} in the dev split"
        if taught := finetuning.get("taught"):
            facts["model-labelled documents"] = f"{taught:,} more to train on"
    if classes:
        facts["classes"] = ", ".join(classes)
    if exposure := Exposure.recorded_in(history):
        facts["test texts"] = str(exposure)
    facts |= {name: f"{score:.2f}" for name, score in scores.items()}

    metadata = {"tags": ["nbmlm-fairseq"], "pipeline_tag": "text-classification" if classes else "fill-mask"}
    lines = ["---", *(f"{key}: {json.dumps(value)}" for key, value in metadata.items()), "---", ""]
    lines += [f"# A {'text classifier' if classes else 'masked language model'} from nbmlm-fairseq", ""]
    lines += ["| | |", "|---|---|", *(f"| {name} | {_as_text(value)} |" for name, value in facts.items()), ""]
    lines.append("The dev split was tuned on, so its scores are slightly higher than those on new texts would be.")
    lines.append("The licence of the base model applies to this one too.")
    (folder / "README.md").write_text("\n".join(lines) + "\n", encoding="utf-8")


def _as_text(value: str) -> str:
    """Keep a user's words from being read as Markdown or HTML."""
    return _MARKUP.sub(r"\\\1", " ".join(value.split()))
