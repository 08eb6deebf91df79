"""Writes the files beside it with the tools' own packages: pip install label-studio-sdk==2.1.6 datasets==5.2.0"""

import json
import shutil
import tempfile
from pathlib import Path

from datasets import ClassLabel, Dataset, Features, List, Value
from label_studio_sdk.converter import Converter

HERE = Path(__file__).parent
CANCELLED = "cancelled"
VIEW = '<View><Text name="t" value="$body"/>{}<TextArea name="note" toName="t"/></View>'


def result(name, control, value):
    return {"from_name": name, "to_name": "t", "type": control, "value": {"text" if name == "note" else control: value}}


def task(number, name, control, answers, data):
    annotations = []
    for annotator, answer in enumerate(answers, 1):
        results = [result(name, control, answer)] if answer and answer != CANCELLED else []
        if number == 1:
            results.append(result("note", "textarea", [f"annotator {annotator} had some doubts here"]))
        annotation = {"id": 10 * number + annotator, "completed_by": annotator, "result": results, "lead_time": 1.5}
        annotations.append(annotation | {"was_cancelled": answer == CANCELLED, "created_at": f"2024-01-0{annotator}"})
    predictions = [{"result": [result(name, control, ["predicted"])]}]
    data = {"body": f"the text of task {number}", **data}
    return {"id": number, "data": data, "annotations": annotations, "predictions": predictions}


def export(stem, name, control, answers_by_task, **data):
    tag = control.capitalize()
    view = VIEW.format(f'<{tag} name="{name}" toName="t"><Choice value="a"/></{tag}>')
    tasks = [task(number, name, control, answers, data) for number, answers in enumerate(answers_by_task, 1)]
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "tasks.json")).write_text(json.dumps(tasks))
        for kind, end in (("JSON", ".json"), ("JSON_MIN", "-min.json"), ("CSV", ".csv")):
            Converter(view, folder).convert(str(source), f"{folder}/{kind}", kind, is_dir=False)
            shutil.copy(next(Path(folder, kind).iterdir()), HERE / f"{stem}{end}")


ONE = [[["a"]], [["a"], ["b"], ["b"]], [["a"], ["b"]], [], [CANCELLED], [CANCELLED, ["b"]]]
export("one-choice", "topic", "choices", ONE, label="imported")
export("same-name", "label", "choices", ONE, label="imported")
export(
    "several-choices",
    "topic",
    "choices",
    [[["a", "b"]], [["a", "b"], ["a"], ["a", "c"]], [["a"], ["a", "b"]], [], [[]]],
)
export("taxonomy", "topic", "taxonomy", [[[["bill", "late"]]], [[["bill"]]], [[["parcel", "late"]]], []])

names = ClassLabel(names=["z", "y", "x"])
features = Features({"text": Value("string"), "labels": List(names), "meta": {"topic": names}, "vote": Value("int8")})
rows = {"text": ["one", "two", "three"], "labels": [[0, 2], [], [1]], "meta": [{"topic": n} for n in (2, -1, 0)]}
Dataset.from_dict(rows | {"vote": [-1, 1, -1]}, features).to_parquet(HERE / "class-labels.parquet")
