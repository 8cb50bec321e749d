"""A regressor and a classifier for scikit-learn, which only this module imports."""

import numbers
from typing import Any, Self

import numpy as np
import pandas as pd

try:
    from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
    from sklearn.utils import check_random_state
    from sklearn.utils.multiclass import check_classification_targets
    from sklearn.utils.validation import check_is_fitted, validate_data
except ModuleNotFoundError as error:
    raise ImportError("the estimators need scikit-learn: install numpyro-bnp[sklearn]") from error

from numpyro_bnp.data.responses import Classes, Response
from numpyro_bnp.families.family import Family
from numpyro_bnp.families.probit import OrdinalProbit
from numpyro_bnp.fitting import fit
from numpyro_bnp.models.arguments import get_arguments, replace_argument
from numpyro_bnp.models.built_in import BuiltInModel
from numpyro_bnp.models.joint import JointModel
from numpyro_bnp.posterior.prediction.univariate import Prediction


class _Estimator(BaseEstimator):
    def __init__(
        self,
        model: BuiltInModel | None = None,
        *,
        family: Family | None = None,
        num_chains: int = 4,
        num_warmup: int | None = None,
        num_samples: int | None = None,
        thinning: int = 1,
        max_sweeps: int | None = None,
        random_state: Any = 0,
        progress_bar: bool = False,
    ) -> None:
        self.model = model
        self.family = family
        self.num_chains = num_chains
        self.num_warmup = num_warmup
        self.num_samples = num_samples
        self.thinning = thinning
        self.max_sweeps = max_sweeps
        self.random_state = random_state
        self.progress_bar = progress_bar

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the estimator's parameters.

        Args:
            deep: include the arguments of `model` and `family`, such as `model__concentration`.

        Returns:
            A dict from parameter name to value.

        Example:
            >>> estimator.get_params()["num_chains"]
            4
        """
        params = super().get_params(deep=False)
        for name in ("model", "family") if deep else ():
            params |= {f"{name}__{k}": v for k, v in get_arguments(params[name]).items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. A nested one replaces the model or the family by a modified copy.

        Args:
            **params: values by the names that `get_params` returns.

        Returns:
            This estimator.

        Raises:
            ValueError: if a name is not a parameter.

        Example:
            >>> estimator.set_params(random_state=1).random_state
            1
        """
        super().set_params(**{name: value for name, value in params.items() if "__" not in name})
        for path in sorted((name for name in params if "__" in name), key=lambda n: n.count("__")):
            name, *nested = path.split("__")
            owner = super().get_params(deep=False).get(name)
            super().set_params(**{name: replace_argument(owner, nested, params[path], name)})
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = isinstance(self.model, JointModel | None)
        return tags

    def _validated(self, *data: Any, **options: Any) -> Any:
        allows_nan = self.__sklearn_tags__().input_tags.allow_nan
        finite = "allow-nan" if allows_nan else True
        return validate_data(self, *data, dtype=float, ensure_all_finite=finite, **options)

    def _covariates(self, x: np.ndarray) -> Any:
        """Restore the column names, for summaries, plots and `weights=`."""
        names = getattr(self, "feature_names_in_", None)
        return x if names is None else pd.DataFrame(x, columns=names)

    def _fit(self, x: np.ndarray, y: Any) -> Self:
        options = self.get_params(deep=False)
        state = options.pop("random_state")
        is_seed = isinstance(state, numbers.Integral)
        seed = int(state if is_seed else check_random_state(state).randint(2**31))
        self.fit_ = fit(self._covariates(x), y, seed=seed, on_interrupt="raise", **options)
        return self

    def predict_distribution(self, X: Any) -> Prediction:
        """Return the posterior predictive distribution of y at each row.

        Args:
            X: covariates of shape (m, p).

        Returns:
            A `Prediction` with m rows; for the classifier, a `ClassPrediction`.

        Raises:
            NotFittedError: if `fit` has not been called.

        Example:
            >>> len(estimator.predict_distribution(X[:3]))
            3
        """
        check_is_fitted(self, "fit_")
        return self.fit_.predict(self._covariates(self._validated(X, reset=False)))


class BNPRegressor(RegressorMixin, _Estimator):
    """Density regression as a scikit-learn estimator. The result of `bnp.fit` is stored as `fit_`.

    Args:
        model: a built-in model; by default that of `bnp.fit`.
        family: the local regression of the default model.
        num_chains: the number of chains.
        num_warmup: sweeps to discard, as for `bnp.fit`.
        num_samples: draws per chain; by default the chains run until they converge.
        thinning: sweeps per retained draw.
        max_sweeps: the limit on a run of automatic length.
        random_state: an integer seed, or a `RandomState` or None, from which a seed is drawn.
        progress_bar: whether to show progress.

    Example:
        >>> from numpyro_bnp.estimators import BNPRegressor
        >>> data = bnp.datasets.mcycle()
        >>> X, y = data[["times"]], data["accel"]
        >>> estimator = BNPRegressor()
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Sample the posterior.

        Args:
            X: covariates of shape (n, p), n >= 2. NaN is allowed if `model` is None or a joint
                model.
            y: the response, of shape (n,).

        Returns:
            This estimator.

        Example:
            >>> estimator.fit(X, y).n_features_in_
            1
        """
        x, y = self._validated(X, y, y_numeric=True, ensure_min_samples=2)
        return self._fit(x, np.asarray(y, float))

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """Return the predictive mean, or the median if the mean is not finite at every row.

        Args:
            X: covariates of shape (m, p).
            return_std: also return the predictive standard deviation.

        Returns:
            An array of shape (m,), or with `return_std` a pair of them.

        Example:
            >>> estimator.predict(X[:3]).shape
            (3,)
        """
        prediction = self.predict_distribution(X)
        center = prediction.mean()
        if not np.isfinite(center).all():
            center = prediction.quantile(0.5)
        return (center, np.sqrt(prediction.variance())) if return_std else center


class BNPClassifier(ClassifierMixin, _Estimator):
    """A mixture of probit or multinomial regressions as a scikit-learn estimator.

    The result of `bnp.fit` is stored as `fit_`, and the sorted labels as `classes_`.
    `OrdinalProbit` uses that order.

    Args:
        model: a built-in model; by default that of `bnp.fit`.
        family: the local regression of the default model.
        num_chains: the number of chains.
        num_warmup: sweeps to discard, as for `bnp.fit`.
        num_samples: draws per chain; by default the chains run until they converge.
        thinning: sweeps per retained draw.
        max_sweeps: the limit on a run of automatic length.
        random_state: an integer seed, or a `RandomState` or None, from which a seed is drawn.
        progress_bar: whether to show progress.

    Example:
        >>> from numpyro_bnp.estimators import BNPClassifier
        >>> data = bnp.datasets.mcycle()
        >>> X, y = data[["times"]], data["accel"] < -25
        >>> estimator = BNPClassifier(num_warmup=100, num_samples=100)
    """

    def fit(self, X: Any, y: Any) -> Self:
        """Sample the posterior.

        Args:
            X: covariates of shape (n, p), n >= 2. NaN is allowed if `model` is None or a joint
                model.
            y: class labels of shape (n,).

        Returns:
            This estimator.

        Raises:
            ValueError: if `y` is continuous or has only one class.

        Example:
            >>> estimator.fit(X, y).classes_.tolist()
            [False, True]
        """
        x, y = self._validated(X, y, ensure_min_samples=2)
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if len(self.classes_) == 1:
            raise ValueError(f"y has only one class, {self.classes_[0]!r}; at least 2 are required")
        family = self.family if self.model is None else self.model.family
        # Encoded here, since `fit` would strip the labels and treat a blank one as missing.
        classes = Classes.from_labels(
            "y", pd.Index(self.classes_), isinstance(family, OrdinalProbit)
        )
        return self._fit(x, Response(codes.astype(float), "y", classes))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class, in the order of `classes_`.

        Args:
            X: covariates of shape (m, p).

        Returns:
            An array of shape (m, num_classes).

        Example:
            >>> estimator.predict_proba(X[:3]).shape
            (3, 2)
        """
        return self.predict_distribution(X).probabilities()

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class.

        Args:
            X: covariates of shape (m, p).

        Returns:
            Labels of shape (m,).

        Example:
            >>> estimator.predict(X[:3]).shape
            (3,)
        """
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]


def log_score(estimator: Any, X: Any, y: Any) -> float:
    """Return the mean log predictive density of y, for scikit-learn's `scoring=`.

    Args:
        estimator: a fitted `BNPRegressor` or `BNPClassifier`; a pipeline that ends in one, whose
            steps are applied first; or a fitted search, whose best estimator is scored.
        X: covariates of shape (m, p).
        y: the response, of shape (m,).

    Returns:
        The mean over rows, as a float. Higher is better.

    Raises:
        TypeError: if `estimator` is none of those.

    Example:
        >>> from numpyro_bnp.estimators import BNPRegressor, log_score
        >>> data = bnp.datasets.mcycle()
        >>> X, y = data[["times"]], data["accel"]
        >>> log_score(BNPRegressor().fit(X, y), X, y) < 0
        True
    """
    while not hasattr(estimator, "predict_distribution"):
        if hasattr(estimator, "best_estimator_"):
            estimator = estimator.best_estimator_
        elif hasattr(estimator, "steps"):
            for _, step in estimator.steps[:-1]:
                X = step.transform(X) if hasattr(step, "transform") else X
            estimator = estimator[-1]
        else:
            raise TypeError(
                "log_score needs a BNPRegressor or a BNPClassifier, or a pipeline or a fitted "
                f"search that ends in one, got {type(estimator).__name__}"
            )
    return float(estimator.predict_distribution(X).log_prob(np.asarray(y)).mean())
