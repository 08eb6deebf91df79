"""The names of the files in our folders that have no record: work folders, and the outputs of earlier releases.

A file that is not named here is never deleted from such a folder. So a new stage must add its files to ``_STAGES``.
"""

from __future__ import annotations

import re
from typing import NamedTuple

RECORD = ".nbmlm.json"  # in an output folder, the checksums of the files that we wrote
FINGERPRINT = "fingerprint"  # in a work folder, the identity of the work


class Layout(NamedTuple):
    """One kind of folder. All but ``marker`` are regular expressions, and paths are relative to the folder."""

    marker: str  # a file that every such folder has
    signature: str  # what that file says, if we wrote it
    internal: str  # the files that only programs write
    editable: str = ""  # the files that people edit too
    folder_name: str = ".*"


def _any_of(*patterns: str) -> str:
    return f"({'|'.join(patterns)})"


def _output(folder: str, *files: str) -> str:
    """Return the pattern of an output folder that lies in a work folder."""
    return f"({folder})/{_any_of(*files, re.escape(RECORD))}"


_SPLIT = "(train|valid|test|unlabeled|taught)"
_TOKENIZER = _any_of(
    r"(tokenizer|tokenizer_config|special_tokens_map|added_tokens|vocab)\.json|(merges|vocab)\.txt",
    r"(chat_template|additional_chat_templates/\w+)\.jinja",
)
_ENCODER = _any_of(
    _TOKENIZER,
    r"config\.json|model(-\d+-of-\d+)?\.safetensors(\.index\.json)?|head\.npz|joint\.npy",
    r"encoder\.(onnx|json)|small_weights\.safetensors",  # of a converted one
    r"(modules|sentence_bert_config|config_sentence_transformers)\.json",
    r"\d+_[A-Z][A-Za-z]+/(config\.json|model\.safetensors)",  # a sentence encoder's later modules, such as 2_Dense
)
_VECTORS = r"(ngrams|inference|small_table|compact_table|head)\.npz|table\.npy|settings\.json"
_BAG = r"(ngrams|weights|centroids)\.npz|idf\.npy"
_MODEL = rf"model\.json|scope\.npz|dv/({_VECTORS})|bon/({_BAG})|(nb-mlm|sentence|cloze)/{_ENCODER}"
_DATA = _any_of(
    rf"(shard\d+/|documents/|classify/input0/|classify/label/)?(dict\.txt|{_SPLIT}\.(bin|idx))",
    rf"manifest\.json|documents/{_SPLIT}\.jsonl|tokenizer/({_TOKENIZER}|ngrams\.npz|sentencepiece\.model)",
)
_TABLE = r"nb_weights\.tsv"
_CARD = r"README\.md"
_SCRATCH = r"(.+/)?\.[^/]+\.partial-\w+/.+"
_RUN = r"(adapt|finetune|(sentence|cloze)-finetune|cloze-adapt|step\d+)"
_DATA_STAGE = "(data|(sentence|cloze)-data|cloze-texts)"
_TRAINING = _any_of(
    rf"{_RUN}\.(log|done)|hydra_train\.log",
    rf"{_RUN}/(checkpoint(_best|_last|[\d_]+)|snapshot_\d+)\.pt(\.tmp)?",
)
_STAGES = _any_of(
    rf"{FINGERPRINT}|(schedule|(sentence|cloze)-schedule|cloze-adaptation|commands)\.json",
    rf"{_DATA_STAGE}\.(log|done|taught\.csv|classes\.jsonl|{_SPLIT}\.jsonl)|{_SPLIT}\.jsonl",
    _output(_DATA_STAGE, _DATA, _TABLE),
    _output("encoder|classifier|(sentence|cloze)-(start|finetuned)|cloze-adapted", _ENCODER, _CARD),
    _output("vectors", _VECTORS),
    _TRAINING,
)
_FIT = _any_of(f"(teacher/)?{_STAGES}", r"teacher/answers\.npy", _output("teacher/model", _MODEL), _SCRATCH)
_COMPARISON = _any_of(
    _output("encoder", _ENCODER, _CARD),
    _output("data", _DATA, _TABLE),
    r"weights/(teacher-)?m\d+\.tsv",
    rf"runs/[^/]+/({_TRAINING}|step\d+\.{_SPLIT}\.csv)",
    r"slurm/\d+/(\d+\.(json|log)|jobs\.sbatch|queued|\.nbmlm-stop-\d+)",
)
_STUDY = rf"accuracies\.json|vectors-(nb|none)\.npy|encoder/{_STAGES}"
_EXPERIMENT = _any_of(FINGERPRINT, _COMPARISON, _STUDY, _SCRATCH)
_DIGEST = r"\A[0-9a-f]{32}\Z"

LAYOUTS = [
    Layout(FINGERPRINT, _DIGEST, _FIT, folder_name=r".*\.stages"),
    Layout(FINGERPRINT, _DIGEST, _EXPERIMENT, editable=r"report\.(html|json)|labels\.png"),
    Layout(FINGERPRINT, r'\A\[".*\]\]\Z', _FIT, folder_name="encoder"),  # where a study fine-tunes
    Layout("model.json", r'"format_version": \d+,\s+"classes":.*"parts":.*"cleaning":', _MODEL),
    Layout("manifest.json", r'"format_version": \d+,.*"dictionary_hash":', _DATA, editable=_TABLE),
    Layout("config.json", '"nbmlm_cleaning":', _ENCODER, editable=_CARD),
    Layout("report.html", "<title>How good is the classifier", r"report\.html", editable=r"(held_out|to_label)\.csv"),
]
