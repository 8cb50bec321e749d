"""The estimators in scikit-learn's own checks, and in its pipelines."""

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import estimator_checks_generator

import numpyro_bnp as bnp
from numpyro_bnp.estimators import BNPClassifier, BNPRegressor, log_score
from tests.test_fitting import short_run, simulate_piecewise_linear

pytestmark = short_run
SHORT = {"num_chains": 1, "num_warmup": 100, "num_samples": 32}
# Each shape of data compiles a sampler. These checks share two; --exhaustive runs them all.
ROUTINE = [
    "estimator_cloneable",
    "estimator_tags_renamed",
    "valid_tag_types",
    "estimator_repr",
    "no_attributes_set_in_init",
    "estimators_unfitted",
    "do_not_raise_errors_in_init_or_set_params",
    "mixin_order",
    "complex_data",
    "estimators_empty_data_messages",
    "parameters_default_constructible",
    "get_params_invariance",
    "set_params",
    "estimator_sparse_tag",
    "estimator_sparse_array",
    "estimator_sparse_matrix",
    "supervised_y_no_nan",
    "fit1d",
    "fit2d_1sample",
    "requires_y_none",
    "classifiers_regression_target",
    "classifiers_one_label",
    "estimators_fit_returns_self",
    "estimators_overwrite_params",
    "readonly_memmap_input",
]


def pytest_generate_tests(metafunc):
    if metafunc.function is test_scikit_learn_s_checks:
        cases = [
            pytest.param(estimator, check, id=f"{kind.__name__}-{name}")
            for kind in (BNPRegressor, BNPClassifier)
            for estimator, check in estimator_checks_generator(kind(**SHORT))
            if (name := check.func.__name__.removeprefix("check_")) in ROUTINE
            or metafunc.config.getoption("exhaustive")
        ]
        metafunc.parametrize(("estimator", "check"), cases)


@pytest.mark.slow
@pytest.mark.compiles
@pytest.mark.filterwarnings("ignore::numpyro_bnp.TruncationWarning")
def test_scikit_learn_s_checks(estimator, check):
    check(estimator)


def test_a_regressor_in_a_pipeline_and_cross_validation():
    x, y = simulate_piecewise_linear(40, 190)
    pipeline = make_pipeline(StandardScaler(), BNPRegressor(bnp.EDPMixture(), num_samples=100))
    scores = cross_validate(pipeline, x[:, None], y, cv=4, scoring={"r2": "r2", "log": log_score})
    assert scores["test_r2"].min() > 0.9
    assert scores["test_log"].mean() == pytest.approx(0.88, abs=0.25)  # the noise's own entropy


@pytest.mark.slow
@pytest.mark.compiles
def test_a_classifier_keeps_labels_and_names():
    x, y = simulate_piecewise_linear(41, 120)
    frame, labels = pd.DataFrame({"dose": x}), np.where(y > 1, "far", "close")
    classifier = BNPClassifier(num_chains=2, num_samples=100).fit(frame, labels)
    assert list(classifier.classes_) == ["close", "far"]
    assert list(classifier.predict(pd.DataFrame({"dose": [-1.8, 0.0]}))) == ["far", "close"]
    assert "~ dose" in classifier.fit_.summary()
    probabilities = classifier.predict_proba(frame)[np.arange(120), 1 * (y > 1)]
    assert log_score(classifier, frame, labels) == pytest.approx(np.log(probabilities).mean())


def make_exact_regressor(**options):
    return BNPRegressor(bnp.RestrictedDPMixture(), num_samples=100, **options)


def test_log_score_serves_in_and_around_a_search_over_a_model_s_arguments():
    x, y = simulate_piecewise_linear(42, 120)
    pipeline = make_pipeline("passthrough", regressor := make_exact_regressor())
    grid = {"bnpregressor__model__concentration": [1e-300, 2.0]}
    search = GridSearchCV(pipeline, grid, scoring=log_score, cv=2, error_score="raise")
    scores = cross_validate(search, x[:, None], y, cv=2, scoring=log_score, return_estimator=True)
    assert scores["test_score"].mean() == pytest.approx(0.88, abs=0.4)  # the noise's own entropy
    for fitted in scores["estimator"]:  # at 1e-300 the prior forbids the kink
        assert fitted.best_estimator_[-1].fit_.model.concentration == 2.0
    assert regressor.model.concentration == 1.0


@pytest.mark.parametrize(
    "model",
    [
        *(
            getattr(bnp, name)()
            for name in bnp.__all__
            if name.endswith(("Mixture", "DDP", "king"))
        ),
        bnp.NormalizedWeights(sticks=dist.Beta(1.0, 2.0), basis="gp"),
        bnp.EDPMixture(family=bnp.StudentT(df=3), discount=0.2, truncation=4),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_nested_parameter_changes_nothing_else(model):
    estimator = BNPRegressor(model).set_params(model__family=bnp.Gaussian(), model__family__rate=3)
    assert estimator.get_params()["model__family__rate"] == 3
    for name in vars(model).keys() - {"family", "chooses_family"}:
        assert str(jax.tree.leaves(getattr(estimator.model, name))) == str(
            jax.tree.leaves(getattr(model, name))
        )
    with pytest.raises(ValueError, match="Invalid parameter 'alpha' for model"):
        estimator.set_params(model__alpha=1)
    with pytest.raises(ValueError, match="rate must be positive"):
        estimator.set_params(model__family__rate=-1)


def test_a_numpy_integer_is_the_same_seed():
    x, y = simulate_piecewise_linear(42, 60)
    first, second = (make_exact_regressor(random_state=seed) for seed in (3, np.int64(3)))
    np.testing.assert_array_equal(
        *(each.fit(x[:, None], y).predict(x[:, None]) for each in (first, second))
    )


@pytest.mark.slow
@pytest.mark.compiles
@pytest.mark.parametrize("labels", [["", "high", "low"], [" a", "a", "a "]])
def test_a_classifier_has_a_column_for_each_class_whatever_its_label(labels):
    x = np.linspace(-3, 3, 120)[:, None]
    y = np.repeat(labels, 40)
    classifier = BNPClassifier(num_chains=1, num_samples=100).fit(x, y)
    probabilities = classifier.predict_proba(x)
    assert probabilities.shape == (120, 3)
    assert list(classifier.predict([[-2.5], [0.0], [2.5]])) == labels
    expected = np.log(probabilities[np.arange(120), np.arange(120) // 40]).mean()
    assert log_score(classifier, x, y) == pytest.approx(expected)
