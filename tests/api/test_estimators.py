"""What both estimators share: their seeds, and how they pickle."""

import copy
import io
import pickle

import joblib
import numpy as np
import pytest

from nbmlm_fairseq import DocumentVectorizer, NbmlmError, TextClassifier

MAKERS = {
    "classifier": lambda **arguments: TextClassifier("dv+bon", epochs=3, **arguments),
    "vectorizer": lambda **arguments: DocumentVectorizer(16, epochs=3, **arguments),
}


@pytest.fixture(params=MAKERS)
def fit(request, texts, labels):
    return lambda **arguments: MAKERS[request.param](**arguments).fit(texts[:60], labels[:60])


def answers(estimator):
    method = getattr(estimator, "predict_proba", None) or estimator.transform
    return method(["a fine film", "dull and far too long", "the acting"])


def test_random_state_is_as_in_scikit_learn(fit):
    np.random.seed(0)
    first, second = fit(random_state=None), fit(random_state=None)
    assert first.random_state is None
    assert not np.array_equal(answers(first), answers(second))
    np.testing.assert_array_equal(answers(fit(random_state=np.random.RandomState(0))), answers(first))


def test_a_pickle_names_no_class_of_ours_but_the_estimator(fit):
    named = set()

    class Recording(pickle.Unpickler):
        def find_class(self, module, name):
            named.add(name)
            return super().find_class(module, name)

    estimator = fit()
    loaded = Recording(io.BytesIO(pickle.dumps(estimator))).load()
    assert named == {type(estimator).__name__}
    assert loaded.get_params() == estimator.get_params()
    np.testing.assert_array_equal(answers(loaded), answers(estimator))


def test_joblib_and_copies_give_the_same_answers(fit, tmp_path):
    estimator = fit()
    joblib.dump(estimator, tmp_path / "model.joblib")
    loaded = joblib.load(tmp_path / "model.joblib")
    for other in (loaded, copy.deepcopy(loaded)):
        np.testing.assert_array_equal(answers(other), answers(estimator))


def test_a_pickle_from_a_later_release_is_refused():
    state = {**TextClassifier().__getstate__(), "format_version": 4}
    with pytest.raises(NbmlmError, match="pickled TextClassifier has format version 4"):
        TextClassifier().__setstate__(state)
