"""Reads texts that are grouped under their label, as chatbots keep them: ``intents.json``, and Rasa's YAML."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from nbmlm_fairseq.corpus.cells import TEXT_NAMES, fold, words_in
from nbmlm_fairseq.corpus.documents import ReadRequest, quoted
from nbmlm_fairseq.corpus.formats.encoding import TextFile
from nbmlm_fairseq.corpus.formats.libraries import faults_of, library
from nbmlm_fairseq.corpus.records import Records, Table, objects_in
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
    keys = {fold(key): key for key in table.keys}
    usual = [name for name in keys if name in TEXT_NAMES]
    if usual and "intent" not in keys and not flagged:  # a list there is a text's sentences
        return table
    key = next((keys[name] for name in map(fold, flagged or (*usual, *_EXAMPLES)) if name in keys), None)
    lists = [record[key] for record in table.head if record.get(key)] if key else []
    is_grouped = all(isinstance(one, list) for one in lists) if key and fold(key) in _EXAMPLES else are_examples(lists)
    if not key or not lists or not is_grouped or len(flagged) > 1:
        return table
    label = next((keys[name] for name in _LABELS if name in keys), None)
    wanted = set(map(fold, request.wanted_columns))

    def records() -> Records:
        for place, group in table.records:
            shared = {name: value for name, value in group.items() if fold(name) in wanted or not label}
            if label and "label" not in map(fold, shared):
                shared["label"] = group.get(label)
            texts = group.get(key) or []
            for text in texts if isinstance(texts, list) else [texts]:
                is_an_object = isinstance(text, dict) and "text" in text  # as in Watson's exports
                yield place, shared | {key if flagged else "text": text["text"] if is_an_object else text}

    return Table.of(table.name, f"{table.description}, a document for each of the {quoted(key)}", records())


def read_rasa(file: TextFile) -> Table:
    """Open the examples of each intent, less the marks around entities. Synonyms and lookup tables are no texts."""
    yaml = library("yaml", "pyyaml", file.name)
    with faults_of(file.name):
        whole = yaml.load("".join(file.lines()), yaml.BaseLoader)  # with this loader, the intent "no" stays a word
    blocks = objects_in(whole.get("nlu")) if isinstance(whole, dict) else []
    intents = [block for block in blocks if "intent" in block]
    if not intents:
        raise NbmlmError(f"{file.name} has no intents under 'nlu'. Of YAML, only Rasa's training data is read.")

    def records() -> Records:
        for block in intents:
            examples = block.get("examples") or ""
            if isinstance(examples, str):
                examples = [line.removeprefix("-") for line in map(str.strip, examples.split("\n")) if line[:1] != "#"]
            for example in examples:
                text = example.get("text") if isinstance(example, dict) else example
                if not isinstance(text, str) or not isinstance(block["intent"], str):
                    raise NbmlmError(f"{file.name}: an intent or an example is not a text. Run `rasa data validate`.")
                if text.strip():
                    record = {"text": _RASA_ENTITY.sub(r"\1", text.strip()), "intent": block["intent"]}
                    yield f"{file.name}, intent {quoted(block['intent'])}", record

    return Table.of(file.name, "Rasa's YAML", records())
