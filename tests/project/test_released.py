"""What was released still works: each release's flags, config keys and Python names, and the first one's files."""

import csv
import json
import pickle

import numpy as np
import public_surface
import pytest
from helpers import PACKAGE, ROOT, logged, run

from nbmlm_fairseq import DocumentVectorizer, TextClassifier

STORED = ROOT / "tests/stored/v1"
RELEASED = STORED / "released"
SURFACES = {
    "573abc4": json.loads((RELEASED / "public_surface.json").read_text()),
    "18a57b3": json.loads((ROOT / "tests/stored/v2/public_surface.json").read_text()),
}
ANSWERS = json.loads((RELEASED / "pickled_answers.json").read_text())
SEEDED = json.loads((RELEASED / "seeded_results.json").read_text())


def stored_texts():
    with open(STORED / "texts.csv", encoding="utf-8", newline="") as file:
        return [row["text"] for row in csv.DictReader(file)]


def unpickled(name):
    return pickle.loads((RELEASED / name).read_bytes())


@pytest.fixture(params=SURFACES)
def surface(request):
    return SURFACES[request.param]


@pytest.mark.parametrize(
    ("release", "command"), [(release, command) for release in SURFACES for command in SURFACES[release]["commands"]]
)
def test_a_command_takes_its_released_arguments(release, command):
    released, today = SURFACES[release]["commands"][command], public_surface.commands()[command]
    for name, then in released.items():
        now = today[name]
        takes_more_now = name == "--train" and (then["values"], now["values"]) == (None, "+")
        assert now["values"] == then["values"] or takes_more_now, name
        assert then["required"] or not now["required"], name
        if now["choices"]:
            assert then["choices"] and set(then["choices"]) <= set(now["choices"]), name
    assert not [name for name, now in today.items() if now["required"] and name not in released]


def test_tasks_and_architectures_keep_their_options_and_defaults(surface):
    today = public_surface.fairseq_options()
    for name, released in surface["fairseq_options"].items():
        assert {option: today[name].get(option) for option in released} == released


def test_configs_keep_their_keys(surface):
    today = public_surface.config_keys()
    for name, released in surface["config_keys"].items():
        assert set(released) <= set(today[name]), name


def test_methods_keep_their_parameters(surface):
    today = public_surface.python_names()
    for name, methods in surface["python_names"].items():
        for method, released in methods.items():
            # A parameter that had no default may gain one, as no call can tell.
            required = {parameter[0] for parameter in released if not parameter[2]}
            now = [[own, kind, has_default and own not in required] for own, kind, has_default in today[name][method]]
            by_position = [parameter for parameter in released if parameter[1] == "POSITIONAL_OR_KEYWORD"]
            assert now[: len(by_position)] == by_position, (name, method)
            assert all(parameter in now for parameter in released), (name, method)
            assert all(parameter[2] for parameter in now if parameter not in released), "a new one needs a default"


def test_the_scripts_are_there(surface):
    assert [script for script in surface["scripts"] if not (ROOT / script).is_file()] == []


def test_a_pickled_classifier_gives_the_same_answers():
    classifier, expected = unpickled("classifier.pkl"), ANSWERS["classifier"]
    for one in (classifier, pickle.loads(pickle.dumps(classifier))):
        assert expected["params"].items() <= one.get_params().items()
        assert one.classes_.tolist() == expected["classes"]
        assert one.dev_scores_ == expected["dev_scores"]
        np.testing.assert_allclose(one.predict_proba(stored_texts()), expected["probabilities"], atol=2e-3)


def test_a_pickled_vectorizer_gives_the_same_vectors():
    vectorizer, expected = unpickled("vectorizer.pkl"), ANSWERS["vectorizer"]
    for one in (vectorizer, pickle.loads(pickle.dumps(vectorizer))):
        assert expected["params"].items() <= one.get_params().items()
        assert len(one.get_feature_names_out()) == 16
        np.testing.assert_allclose(one.transform(stored_texts()), expected["vectors"], atol=2e-3)


def test_estimators_that_were_pickled_unfitted_fit_as_new_ones_do(texts, labels):
    classifier, vectorizer = unpickled("unfitted.pkl")
    assert (classifier.method, classifier.metric) == ("bon", "macro-f1")
    new_classifier = TextClassifier("bon", metric="macro-f1").fit(texts[:240], labels[:240])
    classifier.fit(texts[:240], labels[:240])
    np.testing.assert_array_equal(classifier.predict_proba(texts[240:]), new_classifier.predict_proba(texts[240:]))
    new_vectors = DocumentVectorizer(32, ngrams=2).fit_transform(texts[:40])
    np.testing.assert_array_equal(vectorizer.fit_transform(texts[:40]), new_vectors)


def test_a_seed_gives_the_released_losses_of_twenty_updates(tmp_path):
    flags = "subwords --task nb_masked_lm --criterion masked_lm --arch roberta_base --finetune-from-model converted.pt"
    flags += " --tokens-per-sample 64 --batch-size 4 --optimizer adam --lr 1e-2 --max-update 20 --num-workers 0"
    flags += " --log-format json --log-interval 1 --no-epoch-checkpoints"
    output = run("fairseq-train", *flags.split(), "--user-dir", PACKAGE, "--save-dir", tmp_path, cwd=STORED)
    assert logged(output, "train_inner", "loss") == pytest.approx(SEEDED["masked_lm_losses"], abs=5e-3)
