"""What we add to an exported Transformers folder: a model card, and a tokenizer that can be given raw texts.

A model's cleaning becomes normalizers in front of the tokenizer's own. ``tokens/hub.py`` takes them off on loading, as
our commands clean a text themselves.
"""

from __future__ import annotations

import html
import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from html.entities import html5
from itertools import chain
from pathlib import Path
from typing import Any

from tokenizers import Regex, Tokenizer, normalizers
from tokenizers.normalizers import Normalizer, Replace

from nbmlm_fairseq.corpus.cleaning import ESCAPES, RUN_OF_TAGS, Cleaning
from nbmlm_fairseq.corpus.exposure import Exposure
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.tokens.hub import CLEANING_STEPS, from_pretrained, pinned

_UNKNOWN = "not recorded"
_MARKUP = re.compile(r"([\\`*\[\]<>|&])")

# Python's \s and \w, for the regular expressions of the tokenizers library, in which those mean slightly other things.
_SPACE = r"[\s\x1c-\x1f]"
_WORD = r"[\p{L}\p{N}_]"
_TAGS = "(?x:" + RUN_OF_TAGS.pattern.replace(r"\s", _SPACE).replace(r"\w", _WORD) + ")"

# A normalizer cannot compute a character from its number, so each takes a pass over the text. Beside the characters
# that HTML has names for, these are decoded: Latin letters, punctuation, currencies, symbols and emoji.
_NUMBERED = (range(0x250), range(0x2000, 0x20C1), range(0x2600, 0x27C0), range(0xFE0E, 0xFE10), range(0x1F300, 0x1F650))
_GUARD = "\ufdd0"  # no character at all. It stands around a decoded one, so that "&amp;lt;" is not decoded twice
_PROBE = 'A <b>cafe\u0301</b>  &amp; a \\"bar\\"'  # each kind of cleaning changes it


def public_name(model: str) -> str:
    """Return a hub name with its revision, and of a path only its last part, as the rest may tell of the machine."""
    return Path(model).resolve().name if Path(model).exists() else pinned(model)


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


def add_cleaning(folder: Path, cleaning: Cleaning, fills_masks: bool = False) -> None:
    """Make the tokenizer in ``folder`` clean its texts, or refuse. The texts of a masked model may hold ``<mask>``."""
    import transformers

    steps = cleaning_steps(cleaning, fills_masks)
    if not steps:
        return
    plain = from_pretrained("AutoTokenizer", str(folder), "tokenizer")

    # A class such as BertTokenizer would build its normalizer anew on loading, so the plain class takes its place.
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=with_cleaning(plain.backend_tokenizer, cleaning, fills_masks),
        model_input_names=plain.model_input_names,
        model_max_length=plain.model_max_length,
        padding_side=plain.padding_side,
        truncation_side=plain.truncation_side,
        split_special_tokens=not fills_masks,  # <s> is a tag of HTML too
        **plain.special_tokens_map,
        **{CLEANING_STEPS: len(steps)},
    ).save_pretrained(folder)
    if transformers.AutoTokenizer.from_pretrained(folder)(_PROBE).input_ids != plain(cleaning(_PROBE)).input_ids:
        raise _refusal(f"Transformers {transformers.__version__} drops the cleaning when it loads this tokenizer")


def cleaning_steps(cleaning: Cleaning, fills_masks: bool = False) -> list[Normalizer]:
    """Return the normalizers that, one after another, do what ``cleaning`` does."""
    steps: list[Normalizer] = []
    if cleaning.unescape:
        # What is deleted goes last, as its neighbours may then look like an escape.
        steps += [Replace(escape, ESCAPES[escape]) for escape in sorted(ESCAPES, key=lambda one: not ESCAPES[one])]
    if cleaning.strip_html:
        # The pieces around a mask are normalized apart, and the space after a mask must stay.
        start = rf"(?:{_SPACE}*{_TAGS})+{_SPACE}*" if fills_masks else rf"(?:{_SPACE}|{_TAGS})+"
        steps += [
            Replace(Regex(rf"\A{start}"), ""),
            Replace(Regex(_TAGS), " "),
            Replace(Regex(" {2,}"), " "),
            Replace(Regex(rf"(?<!{_SPACE}){_SPACE}+\z"), ""),
            *_entity_steps(),
        ]
    if cleaning.compose_accents:
        steps.append(normalizers.NFC())
    return steps


def _entity_steps() -> list[Normalizer]:
    """Return the normalizers for ``html.unescape``. Each replaces all the references that have one meaning."""
    references = defaultdict(list)
    for name, meaning in html5.items():
        if name.endswith(";"):
            references[meaning].append(name)
    named = (ord(meaning) for meaning in html5.values() if len(meaning) == 1)
    for number in sorted({*named, *chain(*_NUMBERED)}):
        references[html.unescape(f"&#{number};")].append(rf"#0*{number}(?![0-9]);?|#[xX]0*(?i:{number:x})(?!\h);?")
    rules = [("|".join(spellings), meaning) for meaning, spellings in references.items()]
    # The names that need no semicolon go last, as "&not" is also the start of "&notin;".
    rules += [(name, meaning) for name, meaning in html5.items() if not name.endswith(";")]
    steps = [Replace(Regex(f"&(?:{pattern})"), _GUARD + meaning + _GUARD) for pattern, meaning in rules]
    return [*steps, Replace(_GUARD, "")]


def with_cleaning(backend: Any, cleaning: Cleaning, fills_masks: bool = False) -> Tokenizer:
    """Return a copy of a ``tokenizers.Tokenizer`` whose normalizer begins with the cleaning, or refuse."""
    steps = cleaning_steps(cleaning, fills_masks)
    described = json.loads(backend.to_str())
    for token in described["added_tokens"] if steps else ():
        if token["special"]:
            token["normalized"] = False  # or "<mask>" would itself be stripped as a tag
        elif cleaning(token["content"]) != token["content"]:
            raise _refusal(f"its tokenizer has the token {token['content']!r}, which the cleaning changes")
    copy = Tokenizer.from_str(json.dumps(described))
    own = copy.normalizer
    copy.normalizer = normalizers.Sequence(steps if own is None else [*steps, own])
    return copy


def _refusal(cause: str) -> NbmlmError:
    return NbmlmError(
        f"This model cleans its texts, and an export could not: {cause}. Serve it with TextClassifier.load, or train "
        "it on texts that you have cleaned yourself."
    )
