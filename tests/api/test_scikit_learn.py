"""The estimators among scikit-learn's own checks and tools, and with pandas."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import get_scorer, roc_auc_score
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks

from nbmlm_fairseq import DocumentVectorizer, TextClassifier
from nbmlm_fairseq.api import classifier, inputs, vectorizer


def spelled(X, *arguments):
    """Turn each row of numbers into a text, whose words say in which interval each number lies."""
    if sparse.issparse(X) or (isinstance(X, list | tuple) and all(isinstance(text, str) for text in X)):
        return inputs.as_texts(X, *arguments)
    rows = np.asarray(X, float)
    return [" ".join(f"c{column}v{int(value + 100)}" for column, value in enumerate(np.ravel(row))) for row in rows]


class TakesNumbers:
    """The checks have only tables of numbers to give, and pass over an estimator that says it takes none."""

    def __sklearn_tags__(self):
        tags = super().__sklearn_tags__()
        tags.input_tags.one_d_array, tags.input_tags.two_d_array = False, True
        # This leaves out the checks that a table is validated: its shape, its number of features, NaN, infinity and
        # complex numbers. Texts have none of those, and a column of labels is taken without a warning.
        tags.no_validation = True
        return tags


class Classifier(TakesNumbers, TextClassifier):
    pass


class Vectorizer(TakesNumbers, DocumentVectorizer):
    pass


CANNOT_APPLY = {
    "check_transformer_general": "it wants a row of fewer numbers refused, and a text may have any length. "
    "The rest of it runs as check_transformer_data_not_an_array",
    "check_sample_weight_equivalence_on_dense_data": "weights are relative, and repeated texts would be drawn into "
    "other folds, on which the classifier tunes itself. test_inputs.py checks what weights do",
}


@pytest.fixture
def _numbers_are_spelled(monkeypatch):
    for module in (classifier, vectorizer):
        monkeypatch.setattr(module, "as_texts", spelled)


@pytest.mark.usefixtures("_numbers_are_spelled")
@estimator_checks.parametrize_with_checks(
    [Classifier("bon", threads=1), Vectorizer(8, epochs=2, threads=1)], expected_failed_checks=lambda _: CANNOT_APPLY
)
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.usefixtures("_numbers_are_spelled")
@pytest.mark.parametrize(
    "check", ["set_output_transform", "set_output_transform_pandas", "global_output_transform_pandas"]
)
def test_scikit_learns_checks_of_set_output(check):
    getattr(estimator_checks, f"check_{check}")("Vectorizer", Vectorizer(8, epochs=2, threads=1))


@pytest.fixture(scope="module")
def frame(texts, labels):
    """A table whose index is shuffled, as after ``train_test_split``."""
    return pd.DataFrame({"text": texts, "row": range(len(texts)), "label": labels})[:90].sample(frac=1, random_state=0)


@pytest.mark.parametrize("column", ["text", ["text"]])
def test_a_column_transformer_joins_each_row_to_its_own_vector(frame, column):
    own = DocumentVectorizer(8, epochs=2, threads=1)
    expected = own.fit_transform(frame.text.tolist(), frame.label.tolist())
    joiner = ColumnTransformer([("dv", own, column), ("kept", "passthrough", ["row"])]).set_output(transform="pandas")
    for joined in (joiner.fit_transform(frame, frame.label), joiner.transform(frame)):
        assert joined.index.tolist() == joined.kept__row.tolist() == frame.index.tolist()
        np.testing.assert_array_equal(joined.iloc[:, :8], expected)


@pytest.mark.parametrize("dtype", ["string", "category"])
def test_series_are_paired_by_position_as_lists_are(frame, dtype):
    steps = make_pipeline(DocumentVectorizer(8, epochs=2, threads=1), LogisticRegression())
    X, y = frame.text.astype(dtype), frame.label.astype(dtype).reset_index(drop=True)
    for model in (TextClassifier("bon"), steps.set_output(transform="pandas")):
        expected = cross_val_score(model, X.tolist(), y.tolist(), cv=2, error_score="raise")
        np.testing.assert_array_equal(cross_val_score(model, X, y, cv=2, error_score="raise"), expected)


@pytest.mark.parametrize("as_table", [np.array, lambda rows: pd.DataFrame(rows, columns=["liked", "film"])])
def test_roc_auc_of_two_labels_in_a_matrix(frame, as_table):
    y = as_table(
        [[int(label == "positive"), int("film" in text)] for text, label in zip(frame.text, frame.label, strict=True)]
    )
    model = make_pipeline(TextClassifier("bon")).fit(frame.text[:60], y[:60])
    X, y = frame.text[60:], y[60:]
    assert get_scorer("roc_auc")(model, X, y) == pytest.approx(roc_auc_score(y, model.predict_proba(X)))
    np.testing.assert_array_equal(model.decision_function(X) >= 0, model.predict(X))


def test_score_merges_spellings_as_fit_does(frame):
    is_positive = frame.label == "positive"
    for y, respelled in [(frame.label, frame.label.str.upper() + " "), (is_positive.astype(int), is_positive)]:
        model = TextClassifier("bon").fit(frame.text[:60], y[:60])
        expected = np.average(model.predict(frame.text) == y, weights=frame.row)
        assert model.score(frame.text, respelled, sample_weight=frame.row) == pytest.approx(expected)
    as_decimals = is_positive.astype(float).astype(str)
    assert model.score(frame.text, as_decimals) == pytest.approx(np.mean(model.predict(frame.text) == is_positive))
