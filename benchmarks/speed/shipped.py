"""One contender of shipping.py, in a process of its own: TASK MODEL TEXTS. It prints its figures as JSON."""

import csv
import json
import os
import re
import sys
import time
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
E5, PROMPT = "intfloat/e5-small-v2", "query: "
BATCH = 32
EXPLAINED = 150  # texts on which the drop in probability is measured


def exported(folder, prompt=""):
    """Serve an ONNX export as its user would at best: in batches of similar length. Return its last output."""
    import onnxruntime
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}

    def run(texts):
        encodings = tokenizer.encode_batch([prompt + text for text in texts])
        inputs = {
            one.name: np.array([getattr(encoding, fields[one.name]) for encoding in encodings], np.int64)
            for one in session.get_inputs()
        }
        return session.run(["probabilities"], inputs)[0]

    def probabilities(texts):
        order = np.argsort([len(text) for text in texts])
        batches = [[texts[row] for row in order[start : start + BATCH]] for start in range(0, len(texts), BATCH)]
        return np.vstack([run(batch) for batch in batches])[np.argsort(order)]

    return probabilities, np.array(list(json.loads((folder / "config.json").read_text())["id2label"].values()))


def opened(who, folder):
    if who in ("setfit", "export"):
        return exported(folder, PROMPT if who == "setfit" else "")
    from nbmlm_fairseq import TextClassifier

    model = TextClassifier.load(folder)
    return model.predict_proba, model.classes_


def make_setfit(folder, texts, labels):
    """Only the head is fitted, as training the body changes neither size nor speed."""
    from sentence_transformers import SentenceTransformer
    from setfit.exporters.onnx import export_onnx
    from sklearn.linear_model import LogisticRegression

    body = SentenceTransformer(E5, device="cpu")
    del body[2]  # the export has no Normalize layer
    classes, numbers = np.unique(labels, return_inverse=True)
    head = LogisticRegression(C=10, max_iter=300).fit(body.encode(texts, prompt=PROMPT), numbers)
    folder.mkdir()
    export_onnx(body, head, opset=17, output_path=str(folder / "model.onnx"))
    tokenizer = body.tokenizer.backend_tokenizer
    tokenizer.enable_padding()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "config.json").write_text(json.dumps({"id2label": dict(enumerate(classes.tolist()))}))


def timed(work, *arguments):
    started = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - started, result


def serve(who, folder, texts, labels):
    probabilities, classes = opened(who, folder)
    probabilities(texts[:50])
    one = np.median([timed(probabilities, [text])[0] for text in texts[:: len(texts) // 200]])
    runs = [timed(probabilities, texts) for _ in range(2)]
    accuracy = np.mean(classes[runs[0][1].argmax(axis=1)] == labels)
    return {"one": 1000 * one, "rate": len(texts) / min(seconds for seconds, _ in runs), "accuracy": 100 * accuracy}


def compare(folder, texts):
    ours, theirs = opened("ours", folder / "model")[0], exported(folder / "onnx")[0]
    long = ["<br />".join(texts[start : start + 60]) for start in range(0, len(texts), 150)]
    return {
        name: float(np.abs(ours(some) - theirs(some)).max()) for name, some in (("short", texts[::6]), ("long", long))
    }


def explain(folder, texts, count):
    from nbmlm_fairseq import TextClassifier

    model = TextClassifier.load(folder)
    texts = [texts[row] for row in np.random.default_rng(0).permutation(len(texts))[:count]]
    model.explain(texts[:2], 3)
    plain, _ = timed(model.predict_proba, texts)
    explained, explanations = timed(model.explain, texts, 3)
    texts, explanations = texts[:EXPLAINED], explanations[:EXPLAINED]
    whole = model.predict_proba(texts)

    def drop(least_effect):
        shortened = []
        for text, effects in zip(texts, explanations, strict=True):
            for word in (word for word, effect in effects if effect > least_effect):
                edge = r"\b" if word[0].isalnum() else ""
                text = re.sub(f"{edge}{re.escape(word)}{edge}", " ", text, flags=re.IGNORECASE)
            shortened.append(text)
        return np.mean(whole.max(axis=1) - model.predict_proba(shortened)[range(len(texts)), whole.argmax(axis=1)])

    return {"plain": plain, "explained": explained, "all": drop(-np.inf), "for": drop(0)}


def main():
    task, _, detail = sys.argv[1].partition("-")
    folder = Path(sys.argv[2])
    with open(sys.argv[3], encoding="utf-8", newline="") as file:
        texts, labels = map(list, zip(*list(csv.reader(file))[1:], strict=True))
    tasks = {
        "make": lambda: make_setfit(folder, texts, labels),
        "start": lambda: opened(detail, folder)[0](texts).tolist(),
        "serve": lambda: serve(detail, folder, texts, labels),
        "compare": lambda: compare(folder, texts),
        "explain": lambda: explain(folder, texts, int(detail)),
    }
    print(json.dumps(tasks[task]()))


if __name__ == "__main__":
    main()
