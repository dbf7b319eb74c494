"""Estimators get their input in the form that it was given, and tree measures reach the trees inside them."""

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from lightgbm import LGBMClassifier
from sklearn.base import BaseEstimator
from sklearn.compose import make_column_transformer
from sklearn.ensemble import GradientBoostingClassifier, HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

from gapbench.measures import evaluate
from gapbench.zoo.support.errors import InputError
from tiny import blobs

X, Y = (part.numpy() for part in blobs(200, spread=2.0))
FORMS = {
    "dense": X,
    "sparse": scipy.sparse.csr_matrix(X * (X > 0)),
    "categorical": pd.DataFrame(X[:, :3], columns=[*"abc"]).assign(
        kind=pd.Categorical(np.where(X[:, 3] > 0, "u", "v"))
    ),
}
BOOSTERS = {
    "xgboost": lambda: XGBClassifier(n_estimators=4, max_depth=2, enable_categorical=True, n_jobs=1),
    "lightgbm": lambda: LGBMClassifier(n_estimators=4, num_leaves=4, verbose=-1, n_jobs=1),
}


def measured(model, x, y=Y):
    table = evaluate(model, x, y, budget=0.02)
    assert table[table.status == "error"].reason.to_dict() == {}
    return table


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("booster", BOOSTERS)
def test_boosters_give_their_own_error_and_loss(booster, form):
    x = FORMS[form]
    model = BOOSTERS[booster]().fit(x, Y)
    table = measured(model, x)
    assert table.value["train_error"] == pytest.approx(1 - model.score(x, Y)) and table.value["train_error"] > 0
    assert table.value["training_loss"] == pytest.approx(log_loss(Y, model.predict_proba(x)), rel=1e-5)
    assert table.status["region_count"] == ("not_applicable" if form == "categorical" else "ok")


@pytest.mark.parametrize(
    "stumps",
    [
        GradientBoostingClassifier(n_estimators=5, max_depth=1),
        HistGradientBoostingClassifier(max_iter=5, max_depth=1),
        XGBClassifier(n_estimators=5, max_depth=1, n_jobs=1),
        LGBMClassifier(n_estimators=5, num_leaves=2, verbose=-1, n_jobs=1),
    ],
)
def test_boosted_stumps_have_two_leaves_at_depth_one(stumps):
    table = measured(stumps.fit(X, Y % 2), X, Y % 2)
    assert table.value[["leaf_count", "mean_depth"]].tolist() == pytest.approx([10, 1])


def test_a_forest_in_a_pipeline_has_the_values_of_the_forest():
    pipeline = make_pipeline(StandardScaler(), RandomForestClassifier(8, random_state=0)).fit(X, Y)
    inside, alone = (evaluate(m, x, Y, ["trees"]) for m, x in ((pipeline, X), (pipeline[1], pipeline[0].transform(X))))
    assert inside.value.notna().all() and inside.value.to_dict() == pytest.approx(alone.value.to_dict())
    assert "pipeline" in measured(pipeline, X).reason["region_count_exact"]


def test_zero_sample_weights_and_sparse_rows_break_no_tree_measure():
    forest = RandomForestClassifier(8, random_state=0)
    assert measured(forest.fit(X, Y, np.arange(200) % 2), X).status["leaf_count"] == "ok"
    sparse = FORMS["sparse"]
    assert measured(forest.fit(sparse, Y), sparse).value.equals(measured(forest, sparse.toarray()).value)


def test_columns_go_by_their_names():
    frame = pd.DataFrame(X, columns=[*"abcdef"])
    forest = RandomForestClassifier(4, random_state=0).fit(frame, Y)
    assert measured(forest, frame[[*"fedcba"]]).value.equals(measured(forest, frame).value)
    with pytest.raises(InputError, match="feature names"):
        evaluate(forest, frame.rename(columns={"a": "z"}), Y, ["train_error"])


def test_images_stay_images():
    class ReadsACorner(BaseEstimator):
        classes_ = np.arange(2)

        def predict(self, images):
            return (images[:, 0, 1] > 0).astype(int)

    images = X.reshape(-1, 2, 3)
    assert measured(ReadsACorner(), images, Y % 2).value["train_error"] == np.mean((X[:, 1] > 0) != Y % 2)


def test_probabilities_outside_the_unit_interval_are_refused():
    class RawScores(LogisticRegression):
        def predict_proba(self, x):
            return np.c_[1 - self.decision_function(x), self.decision_function(x)]

    model = RawScores().fit(X, Y % 2)
    assert "outside [0, 1]" in measured(model, X, Y % 2).reason["training_loss"]


def test_a_prediction_is_what_predict_gives():
    y = (Y == 0).astype(int)
    (x, others), y = np.split(X, 2), y[:100]
    model, strict = (FixedThresholdClassifier(LogisticRegression(), threshold=t).fit(x, y) for t in (0.1, 0.9))
    plain = LogisticRegression(alpha=0.1).fit(x, y)
    names = ["seed_disagreement", "committee_disagreement"]
    found = evaluate(model, x, y, names, unlabelled=others, siblings=[strict], peers=[plain]).value
    committee = (strict.predict_proba(others) + plain.predict_proba(others)).argmax(1)
    expected = [np.mean(model.predict(others) != vote) for vote in (strict.predict(others), committee)]
    assert (found + 1 - model.score(x, y)).tolist() == pytest.approx(expected) and min(expected) > 0.1


@pytest.mark.parametrize("classes", [["ant", "bee", "cat"], [1, 2, 3]])
def test_peers_that_were_fitted_on_class_numbers_are_refused(classes):
    (x, others), y = np.split(X, 2), np.array(classes)[Y[:100]]
    model, peer = LogisticRegression().fit(x, y), LogisticRegression().fit(x, Y[:100])
    with pytest.raises(InputError, match=f"classes are {classes[0]!r}, .* another model's are 0, 1, 2"):
        evaluate(model, x, y, ["committee_disagreement"], unlabelled=others, peers=[peer])
    lacking = LogisticRegression().fit(x[Y[:100] > 0], y[Y[:100] > 0])
    assert evaluate(model, x, y, ["committee_disagreement"], unlabelled=others, peers=[lacking]).value.notna().all()


@pytest.mark.parametrize("sparse_threshold", [0, 1])
def test_a_pipeline_on_words_and_empty_cells_is_measured_on_what_its_last_step_sees(sparse_threshold):
    table = pd.DataFrame({"a": np.where(X[:, 1] > 2, np.nan, X[:, 0]), "town": np.where(X[:, 2] > 0, "Bern", "Lyon")})
    rows, others, y = table[:120], table[120:], Y[:120]
    steps = (SimpleImputer(), ["a"]), (OneHotEncoder(), ["town"])
    encoder = make_column_transformer(*steps, sparse_threshold=sparse_threshold)
    pipeline = make_pipeline(encoder, RandomForestClassifier(8, random_state=0)).fit(rows, y)
    peer = make_pipeline(encoder, LogisticRegression()).fit(rows, y)
    names = ["region_count", "region_count_exact", "train_error", "committee_disagreement"]
    whole = evaluate(pipeline, rows, y, names, unlabelled=others, peers=[peer]).value
    encoded, encoded_others = map(encoder.transform, (rows, others))
    last = evaluate(pipeline[-1], encoded, y, names, unlabelled=encoded_others, peers=[peer[-1]]).value
    assert whole.notna().all() and whole.equals(last)
