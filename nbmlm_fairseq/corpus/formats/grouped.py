"""Reads texts that are grouped under their label, as chatbots keep them: ``intents.json``, and Rasa's YAML."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from nbmlm_fairseq.corpus.cells import TEXT_NAMES, fold, words_in
from nbmlm_fairseq.corpus.documents import ReadRequest, quoted
from nbmlm_fairseq.corpus.formats.encoding import TextFile
from nbmlm_fairseq.corpus.formats.libraries import reading_with
from nbmlm_fairseq.corpus.records import Records, Table, as_cell, objects_in
from nbmlm_fairseq.errors import NbmlmError

_EXAMPLES = ("patterns", "examples", "utterances")
_LABELS = ("label", "tag", "intent", "category", "name")
_RASA_ENTITY = re.compile(r"\[([^\[\]]+)\](?:\([^()]*\)|\{[^{}]*\}|\[\{[^\[\]]*\}\])")  # as in "to [Paris](city)"


def are_examples(values: Sequence[Any]) -> bool:
    """Tell whether each value is a list of texts. Lists in which nothing has two words are texts split into words."""
    if not all(isinstance(value, list) and all(isinstance(item, str) for item in value) for value in values):
        return False
    return any(words_in(item) > 1 for value in values for item in value)


def ungrouped(table: Table, request: ReadRequest) -> Table:
    """Give each text a record, if the table's records list several. Otherwise return the table as it is."""
    flagged = request.options.text_columns
    usual = [key for key in table.keys if fold(key) in TEXT_NAMES]
    if usual and "intent" not in table.keys and not flagged:  # a list there is a text's sentences
        return table
    key = next((key for key in flagged or (*usual, *_EXAMPLES) if key in table.keys), None)
    if not key or len(flagged) > 1 or not are_examples([record.get(key) or [] for record in table.head]):
        return table
    label = next((name for name in _LABELS if name in table.keys), None)

    def records() -> Records:
        for place, group in table.records:
            shared = {name: value for name, value in group.items() if name in request.wanted_columns or not label}
            if label:
                shared = {"label": group.get(label)} | shared
            texts = group.get(key) or []
            for text in texts if isinstance(texts, list) else [texts]:
                yield place, shared | {key if flagged else "text": text}

    return Table.of(table.name, f"{table.description}, a document for each of the {quoted(key)}", records())


def read_rasa(file: TextFile) -> Table:
    """Open the examples of each intent, less the marks around entities. Synonyms and lookup tables are no texts."""
    with reading_with("yaml", "pyyaml", file.name) as yaml:
        whole = yaml.load("".join(file.lines()), yaml.BaseLoader)  # with this loader, the intent "no" stays a word
    blocks = objects_in(whole.get("nlu")) if isinstance(whole, dict) else []
    intents = [block for block in blocks if "intent" in block]
    if not intents:
        raise NbmlmError(f"{file.name} has no intents under 'nlu'. Of YAML, only Rasa's training data is read.")

    def records() -> Records:
        for block in intents:
            examples = block.get("examples") or ""
            if isinstance(examples, str):
                examples = [line.strip().removeprefix("- ") for line in examples.split("\n")]
            for example in examples:
                text = example.get("text") if isinstance(example, dict) else example
                if not isinstance(text, str) or not isinstance(block["intent"], str):
                    raise NbmlmError(f"{file.name}: an intent or an example is not a text. Run `rasa data validate`.")
                if text.strip():
                    record = {"text": _RASA_ENTITY.sub(r"\1", text.strip()), "intent": block["intent"]}
                    yield f"{file.name}, intent {quoted(as_cell(block['intent']))}", record

    return Table.of(file.name, "Rasa's YAML", records())
