"""The labels that annotators really gave, in the exports of their tools."""

import json
import zipfile

import pandas as pd
import pytest
from helpers import ROOT, nbmlm, pairs, refusal, write_csv
from hypothesis import given, settings
from hypothesis import strategies as st

from nbmlm_fairseq import NbmlmError
from nbmlm_fairseq.corpus.documents import ReadOptions
from nbmlm_fairseq.corpus.reader import read

CASES = ROOT / "tests/cases"
WRITTEN = CASES / "written-by-the-tools"
FORMS = [".json", "-min.json", ".csv"]


def documents(path, **options):
    return [(one.text, *one.all_labels) for one in read(path, ReadOptions(**options), labelled=True)]


def by_task(path, **options):
    return {int(text.split()[-1]): labels for text, *labels in documents(path, skip_unlabeled=True, **options)}


def write_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ["one-choice", "same-name"])
def test_label_studios_majority_beats_imported_labels_predictions_and_notes(name, form, said):
    path = WRITTEN / f"{name}{form}"
    assert by_task(path) == by_task(path, id_column="id") == {1: ["a"], 2: ["b"], 6: ["b"]}
    assert "left out 1 texts whose annotators are tied" in said.text and "left out 1 rows that have no" in said.text
    with pytest.raises(NbmlmError, match="has not been annotated"):
        documents(path)


@pytest.mark.parametrize("form", FORMS)
def test_label_studios_several_choices_and_taxonomy(form):
    path = WRITTEN / f"several-choices{form}"
    assert by_task(path, multi_label=True) == {1: ["a", "b"], 2: ["a"], 5: []}
    with pytest.raises(NbmlmError, match="has not been annotated"):
        documents(path, multi_label=True, empty_means_none=True)
    with pytest.raises(NbmlmError, match="pass --multi-label"):
        documents(path)
    assert by_task(WRITTEN / f"taxonomy{form}") == {1: ["bill / late"], 2: ["bill"], 3: ["parcel / late"]}


def test_an_imported_column_can_still_be_named():
    assert by_task(WRITTEN / "one-choice.json", label_column="data.label") == {n: ["imported"] for n in (1, 2, 3, 4, 6)}


def test_a_csv_that_does_not_show_which_column_is_the_answer_is_refused(tmp_path):
    table = pd.read_csv(CASES / "two-annotators/label-studio.csv").drop_duplicates("id")
    table.assign(label=["x", "y"] * 30).sort_index(axis=1).to_csv(path := tmp_path / "a.csv", index=False)
    with pytest.raises(NbmlmError, match=r"--label-column, with one of 'label', 'sentiment'"):
        documents(path)
    assert documents(path, label_column="Sentiment") == list(zip(table["text"], table["sentiment"], strict=True))


def test_an_export_is_predicted_and_scored_task_by_task(tmp_path):
    path = CASES / "two-annotators/label-studio.csv"
    assert nbmlm("fit", "--method", "bon", "--train", path, "--out", tmp_path / "model").status == 0
    assert nbmlm("predict", tmp_path / "model", path, "--out", tmp_path / "p.csv").status == 0
    assert len(pd.read_csv(tmp_path / "p.csv")) == 60
    report = json.loads(nbmlm("evaluate", tmp_path / "p.csv", "--gold", path, "--json").out)
    assert report["n"] == 48 and report["accuracy"] > 0.95


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from("abc")), max_size=12))
def test_any_votes_in_any_order_give_the_commonest_label(tmp_path_factory, votes):
    votes = [*votes, (4, "a")]
    records = [
        {"text": f"task {task}", "_input_hash": task, "accept": [label], "answer": "accept"} for task, label in votes
    ]
    modes = pd.DataFrame(votes).groupby(0)[1].agg(lambda labels: labels.mode().tolist())
    path = write_lines(tmp_path_factory.getbasetemp() / "votes.jsonl", records)
    assert by_task(path) == {task: labels for task, labels in modes.items() if len(labels) == 1}


def test_prodigys_yes_and_no(tmp_path):
    rows = ["1 A accept", "2 A reject", "1 B reject", "3 A ignore", "4 A accept", "4 A reject", "5 B accept"]
    records = [dict(zip(("text", "label", "answer"), row.split(), strict=True)) for row in rows]
    path = write_lines(tmp_path / "a.jsonl", records)
    assert by_task(path) == {1: ["A"], 5: ["B"]}
    assert by_task(path, multi_label=True) == {1: ["A"], 2: [], 5: ["B"]}
    write_lines(path, [record for record in records if record["label"] == "A"])
    assert by_task(path) == {1: ["A"], 2: ["not A"]}


def test_doccano_cannot_tell_unseen_from_none_and_a_flag_says_which(tmp_path):
    fit = ["fit", "--method", "bon", "--multi-label", "--train", CASES / "rows-not-yet-annotated/doccano.jsonl"]
    message = refusal(*fit, "--out", tmp_path / "model")
    assert "does not tell" in message and "--skip-unlabeled" in message and "--empty-means-none" in message
    assert "30 to which no label applies" in nbmlm(*fit, "--empty-means-none", "--out", tmp_path / "model").err


def test_doccanos_csv_keeps_a_sharp_and_passes_over_an_imported_label(tmp_path):
    rows = [(1, "task 1", "old", "C#", ""), (2, "task 2", "old", "C##Food, drink", "")]
    path = write_csv(tmp_path / "a.csv", rows, ("id", "text", "label", "label", "Comments"))
    assert by_task(path, multi_label=True) == {1: ["C#"], 2: ["C#", "Food, drink"]}


def test_doccanos_early_shape(tmp_path):
    path = write_csv(tmp_path / "a.csv", [(1, "task 1", "a#b"), (2, "task 2", "")], ("id", "data", "label"))
    assert by_task(path, multi_label=True) == {1: ["a", "b"]}


def test_short_texts_and_imported_ids_are_not_taken_for_label_studios_answers(tmp_path):
    rows = [(n, 1, n, f"query {n}", "ab"[n % 2]) for n in range(1, 5)]
    path = write_csv(tmp_path / "a.csv", rows, ("annotation_id", "annotator", "id", "query", "verdict"))
    assert by_task(path) == {1: ["b"], 2: ["a"], 3: ["b"], 4: ["a"]}


def test_spacys_empty_cats_are_not_annotated_and_one_category_is_two_classes(tmp_path):
    records = [{"text": str(n), "label": "old", "cats": cats} for n, cats in enumerate([{"A": 1}, {"A": False}, {}])]
    assert by_task(write_lines(tmp_path / "a.jsonl", records)) == {0: ["A"], 1: ["not A"]}


def argilla_nested(text, responses):
    submitted = [response for response in responses if response["status"] == "submitted"]
    given = {"topic": [{"value": one["value"], "user_id": one["user_id"]} for one in submitted]} if submitted else {}
    return {"fields": {"body": text}, "suggestions": {"topic": {"value": "c"}}, "responses": given, "_server_id": "x"}


def argilla_flat(text, responses):
    ends = {"": "value", ".users": "user_id", ".status": "status"}
    given = {f"topic.responses{end}": [one[field] for one in responses] or None for end, field in ends.items()}
    return {
        "id": "x",
        "status": "pending",
        "_server_id": "x",
        "body": text,
        "label": "c",
        **given,
        "topic.suggestion": "c",
    }


def argilla_1_flat(text, responses):
    return {"body": text, "topic": responses, "topic-suggestion": "c", "topic-suggestion-metadata": {"score": None}}


def argilla_1_nested(text, responses):
    given = [{"values": {"topic": {"value": one["value"]}}, "status": one["status"]} for one in responses]
    return {"fields": {"body": text}, "responses": given, "suggestions": [{"question_name": "topic", "value": "c"}]}


ARGILLA = [argilla_nested, argilla_flat, argilla_1_flat, argilla_1_nested]


@pytest.mark.parametrize(
    ("shape", "suffix"),
    [
        *((shape, suffix) for shape in ARGILLA for suffix in (".json", ".parquet")),
        (argilla_flat, ".csv"),
        (argilla_1_flat, ".csv"),
    ],
)
def test_argillas_submitted_responses_decide(shape, suffix, tmp_path):
    tasks = [["a submitted"], ["a submitted", "b submitted", "b submitted"], ["a submitted", "b submitted"], []]
    tasks += [["a draft", "a discarded", "b submitted"], ["a discarded"]]
    records = []
    for number, own in enumerate(tasks, 1):
        responses = [{"value": one[0], "status": one[2:], "user_id": f"u{user}"} for user, one in enumerate(own)]
        records.append(shape(f"the text of task {number}", responses))
    (path := tmp_path / "a.json").write_text(json.dumps(records))
    if suffix != ".json":
        pd.DataFrame(records).to_parquet(path := tmp_path / "a.parquet")
    if suffix == ".csv":  # with NumPy's spelling of lists, as datasets writes it
        pd.read_parquet(path).to_csv(path := tmp_path / "a.csv", index=False)
    assert by_task(path) == {1: ["a"], 2: ["b"], 5: ["b"]}


def test_argillas_early_records(tmp_path):
    rows = [(["a", "b"], "Validated"), ([], "Validated"), (None, "Default"), (["a"], "Discarded")]
    shared = {"text": None, "prediction": [["c", 0.9]], "annotation_agent": None}
    records = [shared | {"inputs": {"body": str(n)}, "annotation": a, "status": s} for n, (a, s) in enumerate(rows)]
    assert by_task(write_lines(tmp_path / "a.jsonl", records), multi_label=True) == {0: ["a", "b"], 1: []}


def test_class_labels_are_named_in_lists_and_objects_and_plain_numbers_stay():
    path = WRITTEN / "class-labels.parquet"
    assert documents(path, multi_label=True) == [("one", "z", "x"), ("two",), ("three", "y")]
    assert documents(path, label_column="meta.topic", skip_unlabeled=True) == [("one", "x"), ("three", "z")]
    assert documents(path, label_column="vote") == [("one", "-1"), ("two", "1"), ("three", "-1")]


def test_rasas_entities_and_other_blocks(tmp_path):
    (path := tmp_path / "nlu.yaml").write_text(
        """nlu:
- intent: no
  examples: |
    - not to [Paris](city) [sic]
    # - an old example
    - nor [NYC]{"entity": "city", "value": "New York"}
- synonym: city
  examples: |
    - town
- intent: faq/name
  examples:
  - text: |
      who are you
    metadata: {mood: neutral}
"""
    )
    assert pairs(path) == [("not to Paris [sic]", "no"), ("nor NYC", "no"), ("who are you", "faq/name")]
    path.write_text("nlu:\n- intent: [a\n")
    with pytest.raises(NbmlmError, match=r"nlu\.yaml.*line 2"):
        pairs(path)


GROUPS = {"greet": ["hi", "good day"], "leave": ["bye now", "see you"]}


@pytest.mark.parametrize(
    "content",
    [
        GROUPS,
        {"intents": GROUPS},
        [{"Tag": label, "Patterns": texts} for label, texts in GROUPS.items()],
        {
            "intents": [{"intent": label, "examples": [{"text": one} for one in GROUPS[label]]} for label in GROUPS],
            "entities": [{"entity": "city"}],
        },
        [{"intent": label, "examples": texts} for label, texts in GROUPS.items()],
        {"intents": [{"intent": label, "text": texts, "responses": ["ok"]} for label, texts in GROUPS.items()]},
        {
            "intents": [
                {"tag": label, "patterns": texts, "context": [""]} for label, texts in (GROUPS | {"x": []}).items()
            ]
        },
    ],
)
def test_texts_grouped_under_their_label_need_no_flag(content, tmp_path):
    (path := tmp_path / "a.json").write_text(json.dumps(content))
    assert pairs(path) == [(text, label) for label, texts in GROUPS.items() for text in texts]
    assert len(pairs(path, labelled=False)) == 4


def test_a_text_split_into_words_is_no_group(tmp_path):
    path = write_lines(tmp_path / "a.jsonl", [{"tokens": ["so", "good"], "tag": "a"}] * 2)
    with pytest.raises(NbmlmError, match="holds several values"):
        pairs(path, text_columns=("tokens",))


def test_examples_beside_a_text_are_no_group(tmp_path):
    records = [{"review": "so good", "examples": ["a b", "c d"], "name": "Ann", "label": "pos"}] * 2
    assert pairs(write_lines(tmp_path / "a.jsonl", records)) == [("so good", "pos")] * 2


def test_one_text_with_two_labels_is_reported(tmp_path):
    rows = [("so good", "pos"), ("so bad", "neg"), ("so good", "neg"), ("so bad", "Neg"), ("fine", "pos")]
    command = ["preprocess", "--train", write_csv(tmp_path / "a.csv", rows), "--ngrams", 1]
    said = nbmlm(*command, "--destdir", tmp_path / "data").err
    assert "1 texts come more than once, with different labels" in said and "'1' and '3'\n" in said


@pytest.mark.parametrize("suffix", [".jsonl", ".json", ".csv"])
def test_doccanos_zip_has_a_file_for_each_annotator(suffix, tmp_path):
    def save(table):
        if suffix == ".csv":
            return table.assign(label=table["label"].map("#".join)).to_csv(index=False)
        return table.to_json(orient="records", lines=suffix == ".jsonl")

    def export(**votes):
        with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
            for name, labels in votes.items():
                rows = [(n, f"task {n}", list(label.strip()), []) for n, label in enumerate(labels, 1)]
                archive.writestr(name + suffix, save(pd.DataFrame(rows, columns=["id", "text", "label", "Comments"])))
        return tmp_path / "a.zip"

    path = export(admin="     ", ann="aaab ", bob="abb  ", cy=" b   ")
    assert by_task(path) == by_task(path, id_column="id") == {1: ["a"], 2: ["b"], 4: ["b"]}
    assert len(pairs(path, labelled=False)) == 5
    with pytest.raises(NbmlmError):
        pairs(export(train="ab", test="ab"))


def test_doccanos_fasttext_is_unquoted_and_its_annotators_are_no_classes(tmp_path):
    for name in ("ann", "bob"):
        (tmp_path / f"{name}.txt").write_text('"__label__a well, ""fine"" "\n__label__b dull \n')
    assert pairs(tmp_path / "ann.txt") == [('well, "fine"', "a"), ("dull", "b")]
    with pytest.raises(NbmlmError, match="name a labelled file"):
        pairs(tmp_path)


@pytest.mark.parametrize(
    "answer", [{"accept": ["a"], "answer": "accept"}, {"mood": "a", "annotator": 1, "annotation_id": 1}]
)
def test_an_export_is_known_though_few_of_its_tasks_are_annotated(answer, tmp_path):
    records = [{"text": f"task {n}", "label": "old", "id": n} for n in range(5)]
    records[3] |= answer
    assert by_task(write_lines(tmp_path / "a.jsonl", records)) == {3: ["a"]}


def test_a_column_of_other_answers_is_not_prodigys(tmp_path):
    rows = [("task 1", "a", "ignore"), ("task 2", "b", "call back")]
    assert by_task(write_csv(tmp_path / "a.csv", rows, ("text", "label", "answer"))) == {1: ["a"], 2: ["b"]}


def test_a_question_that_is_named_by_its_number_is_still_put_to_the_vote():
    path = CASES / "two-annotators/label-studio.csv"
    number = pd.read_csv(path).columns.get_loc("sentiment") + 1
    assert documents(path, label_column=str(number)) == documents(path)


def test_spacys_cats_in_a_csv(tmp_path):
    rows = [("1", {"a": 1.0, "b": 0.0}), ("2", {"a": False, "b": True})]
    assert by_task(write_csv(tmp_path / "a.csv", rows, ("text", "cats"))) == {1: ["a"], 2: ["b"]}


def test_a_class_labels_minus_one_never_means_that_no_label_applies():
    with pytest.raises(NbmlmError, match="has not been annotated"):
        documents(CASES / "parquet-class-label/train.parquet", multi_label=True)
