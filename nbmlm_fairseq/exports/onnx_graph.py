"""Writes a classifier as model.onnx, tokenizer.json and config.json, for any language that has ONNX Runtime."""

from __future__ import annotations

import json
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.numpy_helper import from_array
from tokenizers import Tokenizer, processors

from nbmlm_fairseq.checkpoints.exported import with_cleaning
from nbmlm_fairseq.classifier.encoder import OnnxEncoder
from nbmlm_fairseq.classifier.scope import LEAST_DISTANCE, Scope
from nbmlm_fairseq.corpus.cleaning import Cleaning
from nbmlm_fairseq.encoders.folder import GRAPH_FILE, Files
from nbmlm_fairseq.encoders.running import FEATURES
from nbmlm_fairseq.encoders.runtime import IDS
from nbmlm_fairseq.errors import NbmlmError
from nbmlm_fairseq.exports.folded import Folded
from nbmlm_fairseq.tokens.framing import Framing
from nbmlm_fairseq.tokens.passages import LONGEST_SENTENCE, SHORTEST_SENTENCE


def write_onnx(folded: Folded, folder: Path) -> None:
    classifier, head = folded.classifier, folded.head
    tokenizer = _tokenizer(folded.encoder.framing, classifier.cleaning, reads_one_window=head.neutral is None)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "model.onnx").write_bytes(_model(folded).SerializeToString())

    config: dict[str, Any] = {
        "id2label": dict(enumerate(classifier.classes)),
        "label2id": {name: index for index, name in enumerate(classifier.classes)},
        "problem_type": "single_label_classification",
    }
    if classifier.thresholds is not None:
        config |= {"problem_type": "multi_label_classification", "thresholds": classifier.thresholds.tolist()}
    if classifier.scope:
        config["in_scope_threshold"] = classifier.scope.threshold
    (folder / "config.json").write_text(json.dumps(config, indent=2) + "\n", encoding="utf-8")


def _tokenizer(framing: Framing, cleaning: Cleaning, reads_one_window: bool) -> Tokenizer:
    """Return a tokenizer that takes raw texts, frames them as the encoder's are, and pads a batch."""
    described = json.loads(framing.tokenizer.to_str())

    def is_plain_text(token: dict[str, Any]) -> bool:
        return token["special"] and (framing.spells_specials or cleaning(token["content"]) != token["content"])

    # A file cannot say that special tokens are plain text. So they are struck out, unless another's id would move.
    added = described["added_tokens"]
    last_needed = max((token["id"] for token in added if not is_plain_text(token)), default=-1)
    ids_that_hold_a_place = range(framing.tokenizer.get_vocab_size(with_added_tokens=False), last_needed)
    described["added_tokens"] = [
        token for token in added if not is_plain_text(token) or token["id"] in ids_that_hold_a_place
    ]
    tokenizer = with_cleaning(Tokenizer.from_str(json.dumps(described)), cleaning)
    frames = [
        {"id": name, "ids": ids, "tokens": [framing.tokenizer.id_to_token(token) for token in ids]}
        for name, ids in (("before", framing.before), ("after", framing.after))
    ]
    tokenizer.post_processor = processors.TemplateProcessing("before $A after", special_tokens=frames)
    tokenizer.enable_padding(pad_id=0, pad_token=framing.tokenizer.id_to_token(0))  # the graph goes by the mask
    if reads_one_window:
        tokenizer.enable_truncation(framing.window, direction="left" if framing.keeps_end else "right")
    return tokenizer


def _model(folded: Folded) -> onnx.ModelProto:
    model = _template("classifier")
    *_, last_node = model.graph.node
    last_node.op_type = "Softmax" if folded.classifier.kind.exclusive else "Sigmoid"
    model.graph.initializer.extend(from_array(array, name) for name, array in _constants(folded).items())
    each_passage = _loop_body(_loop_body(model.graph))
    _insert_encoder(each_passage, onnx.load_from_string(_converted_files(folded.encoder)[GRAPH_FILE]).graph)
    if folded.classifier.scope:
        _add_scope(model.graph, folded.classifier.scope)
    return model


def _template(name: str) -> onnx.ModelProto:
    return onnx.parser.parse_model(resources.files(__package__).joinpath(f"{name}.onnxtxt").read_text("utf-8"))


def _add_scope(graph: onnx.GraphProto, scope: Scope) -> None:
    """Give the graph a second output, ``in_scope``."""
    arrays = {name.upper(): getattr(scope.familiar, name) for name in scope.familiar.__dataclass_fields__}
    arrays |= {"LEAST_DISTANCE": LEAST_DISTANCE, "SCOPE_WEIGHTS": scope.weights, "SCOPE_BIAS": scope.bias}
    addition = _template("scope").graph
    addition.initializer.extend(from_array(np.array(value, np.float32), name) for name, value in arrays.items())
    addition = onnx.compose.add_prefix_graph(addition, "scope/", rename_inputs=False, rename_outputs=False)
    graph.node.extend(addition.node)
    graph.initializer.extend(addition.initializer)
    graph.output.extend(addition.output)


def _constants(folded: Folded) -> dict[str, np.ndarray]:
    framing, head = folded.encoder.framing, folded.head
    token_count = max(framing.tokenizer.get_vocab().values()) + 1
    flaws, reliefs = np.array([framing.edges(token) for token in range(token_count)], np.int32).T
    numbers = {
        "BEFORE": framing.before,
        "AFTER": framing.after,
        "BEFORE_LENGTH": [len(framing.before)],
        "AFTER_LENGTH": [len(framing.after)],
        "BLANK": -1 if framing.blank is None else framing.blank,
        "ROOM": framing.room,
        "LONGEST_PASSAGE": min(framing.room, LONGEST_SENTENCE) if framing.by_sentence else framing.room,
        "SHORTEST_SENTENCE": SHORTEST_SENTENCE,
    }
    neutral = head.bias if head.neutral is None else head.neutral
    weights = {"WEIGHTS": head.weights, "BIAS": head.bias, "NEUTRAL": neutral}
    return {
        **{name: np.array(value, np.int64) for name, value in numbers.items()},
        **{name: np.array(value, np.float32) for name, value in weights.items()},
        "FLAWS": flaws,
        "RELIEFS": reliefs,
        "BY_SENTENCE": np.array(framing.by_sentence),
    }


def _converted_files(encoder: Any) -> Files:
    """Convert an encoder that an earlier release has saved, in its own 32 bits."""
    if isinstance(encoder, OnnxEncoder):
        return encoder.files
    from nbmlm_fairseq.encoders.tracing import CannotConvert, converted  # imports torch

    try:
        return converted(encoder)
    except CannotConvert as reason:
        raise NbmlmError(f"This model's encoder cannot be converted to ONNX ({reason}). Fit with another.") from None


def _loop_body(graph: onnx.GraphProto) -> onnx.GraphProto:
    (loop,) = (node for node in graph.node if node.op_type == "Loop")
    return loop.attribute[0].g


def _insert_encoder(graph: onnx.GraphProto, encoder: onnx.GraphProto) -> None:
    """Put the encoder's nodes and weights in the place of the node ENCODER."""
    prefix = "encoder/"
    encoder = onnx.compose.add_prefix_graph(encoder, prefix)
    place = [node.op_type for node in graph.node].index("ENCODER")
    call = graph.node[place]
    nodes = [
        *graph.node[:place],
        onnx.helper.make_node("Identity", call.input, [prefix + IDS]),
        *encoder.node,
        onnx.helper.make_node("Identity", [prefix + FEATURES], call.output),
        *graph.node[place + 1 :],
    ]
    graph.CopyFrom(onnx.helper.make_graph(nodes, graph.name, graph.input, graph.output, encoder.initializer))
