"""fit --abstain and --out-of-scope, and the same in Python."""

import csv
import io
import json
import pickle

import numpy as np
import pytest
from helpers import SAMPLE, nbmlm, refusal, sample_rows, write_csv
from sklearn.metrics import roc_auc_score

from nbmlm_fairseq import NbmlmError, TextClassifier
from nbmlm_fairseq.classifier.scope import Evidence
from nbmlm_fairseq.fit import scope
from nbmlm_fairseq.fit.familiarity import geometry_of, lexicon_of
from nbmlm_fairseq.fit.scope import auroc, lowest_to_keep
from nbmlm_fairseq.parts.frozen import part

ROWS = sample_rows()
FAR = ["Ich möchte eine Pizza bestellen", "zzz qqq", "0000 1111 ####"]


def about(topics, count, seed):
    """Return texts and their topics. A text has ten of 200 common words, and four of its topic's own twelve."""
    generator = np.random.default_rng(seed)
    labels = generator.choice(topics, count)
    texts = [
        " ".join([*(f"w{chr(97 + i % 26)}{chr(97 + i // 26)}" for i in generator.integers(200, size=10))])
        + "".join(f" {label}{chr(97 + i)}" for i in generator.integers(12, size=4))
        for label in labels
    ]
    return texts, labels.tolist()


def clusters(centres, count, generator):
    labels = np.arange(count) % len(centres)
    return (centres[labels] + generator.normal(size=(count, centres.shape[1]))).astype(np.float32), labels


def predictions(*arguments):
    result = nbmlm("predict", *arguments)
    assert result.status == 0, result.err
    return list(csv.DictReader(io.StringIO(result.out)))


def test_the_threshold_keeps_its_share_of_new_texts_and_turns_strangers_away(tmp_path):
    train = write_csv(tmp_path / "train.csv", zip(*about(["cat", "dog", "eel"], 600, 0), strict=True))
    test = write_csv(tmp_path / "test.csv", zip(*about(["cat", "dog", "eel"], 1000, 1), strict=True))
    command = ["fit", "--train", train, "--test", test, "--method", "bon", "--out"]
    assert "held-out documents, keeps" in nbmlm(*command, tmp_path / "model", "--abstain").out
    rows = predictions(tmp_path / "model", test)
    kept = np.mean([bool(row["label"]) for row in rows])
    saved = json.loads((tmp_path / "model/model.json").read_text())
    assert 0.925 < kept < 0.985 and kept == saved["about"]["scope"]["test_kept"]
    assert all(bool(row["label"]) == (float(row["in_scope"]) >= saved["scope"]["threshold"]) for row in rows)

    strangers = write_csv(tmp_path / "strangers.csv", zip([*about(["fox"], 50, 2)[0], *FAR]), ["text"])
    assert not any(row["label"] for row in predictions(tmp_path / "model", strangers))

    assert nbmlm(*command, tmp_path / "plain").status == 0
    plain = predictions(tmp_path / "plain", test)
    assert list(rows[0]) == [*plain[0], "in_scope"] and [row["p_cat"] for row in rows] == [
        row["p_cat"] for row in plain
    ]


def test_an_unknown_word_counts_where_no_held_out_text_had_one():
    texts, labels = about(["cat", "dog"], 400, 0)
    model = TextClassifier("bon", abstain=True).fit(texts, labels)
    assert model.predict([texts[0], f"{texts[0]} {FAR[0]} {FAR[1]}"]).tolist() == [labels[0], None]


def test_examples_of_strangers_teach_what_the_classes_cannot():
    """These strangers have a class's words, and a word that the model's own texts have now and then."""
    texts, labels = about(["cat", "dog"], 300, 0)
    strangers = [f"{text} waa wba wca" for text in about(["cat", "dog"], 140, 1)[0]]
    own = about(["cat", "dog"], 300, 2)[0]
    plain = TextClassifier("bon", abstain=True).fit(texts, labels)
    taught = TextClassifier("bon").fit(texts, labels, out_of_scope=strangers[:40])
    before, after = (auroc(model.in_scope(own), model.in_scope(strangers[40:])) for model in (plain, taught))
    assert before < 0.7 and after > 0.95
    assert np.mean(taught.in_scope(own) >= 0.5) > 0.9


@pytest.mark.parametrize("method", ["dv", "sentence", "bon+sentence"])
def test_a_saved_model_abstains_as_the_fitted_one_does(method, tiny_model, tmp_path, monkeypatch):
    monkeypatch.setattr(part, "LONG_TEXTS", 0)  # without --abstain, the encoder would be spared some texts
    texts, labels = map(list, zip(*ROWS[:120], strict=True))
    encoder = tiny_model("roberta") if "sentence" in method else None
    model = TextClassifier(method, sentence_encoder=encoder, epochs=2, threads=1)
    model.fit(texts, labels, out_of_scope=["12 34", "§§ ¶¶", "$$ %%"])
    new = [*(text for text, _ in ROWS[120:220]), *FAR, ""]
    scores, predicted = model.in_scope(new), model.predict(new)
    assert [label is None for label in predicted] == (scores < 0.5).tolist()
    assert np.mean(scores[:100] >= 0.5) > 0.85 and scores[-2] < np.median(scores) and predicted[-1] is None
    assert model.in_scope(new[:1]) == pytest.approx(scores[:1], abs=1e-3) and len(model.predict([])) == 0
    assert pickle.loads(pickle.dumps(model)).in_scope(new) == pytest.approx(scores, abs=1e-4)

    model.save(tmp_path / "model")
    rows = predictions(tmp_path / "model", write_csv(tmp_path / "new.csv", zip(new[:-1]), ["text"]))
    assert [float(row["in_scope"]) for row in rows] == pytest.approx(scores[:-1], abs=1e-3)
    assert TextClassifier.load(tmp_path / "model").abstain


def test_the_command_reads_strangers_and_reports_on_them(tmp_path):
    train = write_csv(tmp_path / "train.csv", ROWS[:60])
    (tmp_path / "strangers.txt").write_text("\n".join(about(["fox"], 8, 0)[0]))
    options = ["--out-of-scope", tmp_path / "strangers.txt", "--valid", write_csv(tmp_path / "dev.csv", ROWS[60:90])]
    result = nbmlm(
        "fit", "--train", train, "--method", "bon", *options, "--report", tmp_path / "r", "--out", tmp_path / "m"
    )
    assert "of 8 held-out strangers, turns away 100.00" in " ".join(result.out.split())
    assert "From only 30 held-out documents" in result.err
    assert "Of your 8 strangers" in (tmp_path / "r/report.html").read_text()


def test_several_labels_and_the_smallest_of_sets():
    texts, labels = about(["cat", "dog", "eel"], 90, 0)
    model = TextClassifier("bon", abstain=True).fit(texts, [{label, "pet"} - {"eel"} for label in labels])
    assert model.predict([texts[0], FAR[0]]) == [sorted({labels[0], "pet"} - {"eel"}), []]
    tiny = TextClassifier("bon", abstain=True).fit(["good", "fine one", "bad", "dull"], [1, 1, 0, 0])
    assert tiny.predict(["zzz"]).tolist() == [None] and tiny.score(["zzz"], [1]) == 0
    with pytest.raises(NbmlmError, match="abstain=True"):
        TextClassifier("bon").fit(texts, labels).in_scope(texts)


def test_with_names_the_threshold_comes_from_the_unlabelled_texts(tiny_model):
    texts, labels = map(list, zip(*ROWS, strict=True))
    model = TextClassifier("sentence", classes=["negative", "positive"], sentence_encoder=tiny_model("roberta"))
    model.set_params(abstain=True, threads=1).fit(texts[:6], labels[:6], unlabeled=texts[6:220])
    assert np.mean(model.in_scope(texts[220:]) >= 0.5) > 0.85
    with pytest.raises(NbmlmError, match="must be held out"):
        model.fit(texts[:6], labels[:6])


def test_the_geometry_tells_near_and_far_strangers():
    generator = np.random.default_rng(0)
    centres = np.pad(3 * generator.normal(size=(20, 8)), [(0, 0), (0, 40)])
    features, labels = clusters(centres[:10], 200, generator)
    geometry = geometry_of(features, labels, features[:0], np.ones(48))
    own, near, far = (clusters(some, 200, generator)[0] for some in (centres[:10], centres[10:], centres[:10]))
    far[:, 8:] += 2
    own, near, far = (geometry.measures(Evidence(features=rows)) for rows in (own, near, far))
    assert auroc(own[:, 0], near[:, 0]) > 0.98 and auroc(own[:, 1], far[:, 1]) > 0.98


def test_no_saved_direction_or_word_is_that_of_one_text():
    generator = np.random.default_rng(0)
    features, labels = clusters(generator.normal(size=(3, 200)), 48, generator)
    odd = generator.normal(size=(2, 200)) / 200**0.5
    features[0] += 30 * odd[0]
    features[1], labels[1] = 30 * odd[1], 3  # alone in its class
    geometry = geometry_of(features, labels, features[:0], np.ones(200))
    assert len(geometry.means_CS) == geometry.head_FC.shape[1] == 3
    directions = np.vstack([*geometry.directions_CRF, geometry.usual_UF, geometry.axes_FS.T])
    directions = directions[directions.any(axis=1)]
    cosines = directions @ odd.T / np.linalg.norm(directions, axis=1, keepdims=True)
    assert np.abs(cosines).max() < 0.8
    assert lexicon_of(["my secret card", "my card"], ["pizza now", "now"]).spelled.tobytes() == b"card my now"


def test_the_threshold_and_the_area_are_what_they_claim():
    generator = np.random.default_rng(0)
    draws = generator.normal(size=(4000, 40))
    assert np.mean([row[0] >= lowest_to_keep(row[1:]) for row in draws]) == pytest.approx(0.95, abs=0.01)
    own, strange = generator.integers(8, size=50), generator.integers(5, size=30)
    assert auroc(own, strange) == pytest.approx(roc_auc_score([1] * 50 + [0] * 30, [*own, *strange]))


def test_a_text_that_two_groups_have_keeps_its_own_features(tiny_model, texts, labels, monkeypatch):
    given = []
    monkeypatch.setattr(
        scope, "geometry_of", lambda rows, *more, own=scope.geometry_of: given.append(rows) or own(rows, *more)
    )
    model = TextClassifier("sentence", sentence_encoder=tiny_model("bert"), abstain=True, random_state=4)
    model.fit(texts[:30] + texts[:10], labels[:30] + labels[:10], groups=range(40))
    assert len(np.unique(given[-1], axis=0)) == 30


def test_blank_strangers_and_a_misplaced_cache_are_refused(tmp_path):
    (tmp_path / "blank.txt").write_text(" \n\n")
    command = ["fit", "--train", SAMPLE, "--out", tmp_path / "model"]
    assert "has no text" in refusal(*command, "--method", "bon", "--out-of-scope", tmp_path / "blank.txt")
    assert "will be replaced" in refusal(*command, "--cache", tmp_path / "model/cache")
