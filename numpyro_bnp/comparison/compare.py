"""`compare`: held-out scores of several fits to the same response."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from numpyro_bnp.comparison import held_out
from numpyro_bnp.comparison.stacking import StackedPrediction, compute_stacking_weights
from numpyro_bnp.data import tables
from numpyro_bnp.data.checks import validate_count
from numpyro_bnp.infer.convergence_warnings import ConvergenceWarning
from numpyro_bnp.infer.run import open_progress_bar
from numpyro_bnp.posterior.summary import as_plain_html
from numpyro_bnp.results.fit import Fit
from numpyro_bnp.results.grouped import GroupedFit

_COVERAGES = 50, 95


class Comparison:
    """The result of `bnp.compare`.

    Attributes:
        table: one row per model, in descending order of `log_score`. It has the mean scores and
            standard errors, the `difference` from the best model, the coverage of central 50% and
            95% intervals, and the stacking `weight`.
        pointwise: each fitted row's `log_score`, `crps`, `pit`, `pareto_k` and whether it was
            `refitted`, in columns (score, model).
        diagnostics: each model's largest Pareto k, its numbers of refitted rows and of refits, and
            their largest R-hat.

    Example:
        >>> data = bnp.datasets.mcycle()
        >>> models = {c: bnp.RestrictedDPMixture(concentration=c) for c in (1.0, 5.0)}
        >>> fits = {
        ...     c: bnp.fit("accel ~ times", data, models[c], progress_bar=False) for c in models
        ... }
        >>> comparison = bnp.compare(fits, max_refits=2, progress_bar=False)
        >>> comparison.pointwise["log_score"].shape
        (133, 2)
    """

    def __init__(self, fits: Mapping[Any, Fit], results: list[held_out.HeldOut], how: str) -> None:
        self._fits, self._how, names = dict(fits), how, pd.Index(list(fits), tupleize_cols=False)
        pointwise = {
            score: pd.DataFrame([each.scores[score] for each in results], names).T
            for score in ("log_score", "crps", "pit", "pareto_k", "refitted")
        }
        self.pointwise = pd.concat(pointwise, axis=1).rename_axis("row")
        logs, pit = pointwise["log_score"], pointwise["pit"]
        differences = logs.sub(logs.iloc[:, logs.mean().argmax()], axis=0)
        columns = {
            "log_score": logs.mean(skipna=False),
            "se": logs.sem(),
            "difference": differences.mean(),
            "difference_se": differences.sem(),
            "crps": pointwise["crps"].mean(skipna=False),
            **{
                f"in_{c}%": ((pit - 0.5).abs() <= c / 200).where(pit.notna()).astype(float).mean()
                for c in _COVERAGES
            },
            "weight": compute_stacking_weights(logs.to_numpy()),
        }
        self.table = pd.DataFrame(columns).sort_values("log_score", ascending=False, kind="stable")
        self.diagnostics = pd.DataFrame(
            {
                "pareto_k": pointwise["pareto_k"].max(),
                "refitted_rows": pointwise["refitted"].sum(),
                "refits": [each.num_refits for each in results],
                "refit_r_hat": [each.refit_r_hat for each in results],
            }
        )

    @property
    def weights(self) -> pd.Series:
        """The stacking weights, as a series indexed by model name that sums to one."""
        return self.table["weight"].copy()

    def predict(self, x: Any = None, *, exposure: Any = None) -> StackedPrediction:
        """Return the stacked predictive distribution of y at new rows.

        Args:
            x: m rows, which must be valid for every model with a positive weight. By default the
                fitted rows.
            exposure: as for `Fit.predict`, for the models that take one.

        Returns:
            A `StackedPrediction` with m rows.

        Raises:
            ValueError: if `x` is omitted and only some of those models have covariates.

        Example:
            >>> comparison.predict(data[:2]).mean().shape
            (2,)
        """
        used = self.weights[self.weights > 0]

        def predict_fit(fit: Fit) -> Any:
            takes_exposure = fit.family.takes_exposure and not isinstance(fit, GroupedFit)
            return fit.predict(x, exposure=exposure) if takes_exposure else fit.predict(x)

        predictions = [predict_fit(self._fits[name]) for name in used.index]
        if x is None and len({len(prediction) for prediction in predictions}) > 1:
            raise ValueError("x is required when only some models have covariates, got None")
        return StackedPrediction(predictions, used.to_numpy())

    @property
    def _title(self) -> str:
        return f"{self._how} scores of y given x, as means over {len(self.pointwise):,} rows"

    def __repr__(self) -> str:
        return f"{self._title}\n{self.table.to_string(float_format='{:.3f}'.format)}"

    def _repr_html_(self) -> str:
        table = self.table.to_html(float_format="{:.3f}".format)
        return as_plain_html(f"<p>{self._title}</p>{table}")


def _check_comparable(fits: Mapping[Any, Fit]) -> None:
    if not isinstance(fits, Mapping) or not fits:
        raise TypeError(
            "fits must be a non-empty dict of fits by name, such as {'edp': fit, ...}, got "
            + ("an empty one" if isinstance(fits, Mapping) else type(fits).__name__)
        )
    for name, fit in fits.items():
        if not isinstance(fit, Fit):
            raise TypeError(f"{name!r} must be a result of bnp.fit, not a {type(fit).__name__}")
    (first_name, first), *others = fits.items()
    for name, fit in others:
        one, other, pair = first._run.training, fit._run.training, f"{first_name!r} and {name!r}"
        if not np.array_equal(one.rows, other.rows):
            raise ValueError(
                f"{pair} were fitted to different rows, {len(one.y):,} and {len(other.y):,}"
            )
        if not all(map(np.array_equal, *((t.observed, t.bounds) for t in (one, other)))):
            raise ValueError(
                f"{pair} have different responses or censoring. To model log y and score y itself, "
                "use family=bnp.LogNormal()"
            )
        if first.family.is_discrete != fit.family.is_discrete:
            raise ValueError(
                f"{pair} cannot be compared: one gives probabilities, and one densities"
            )
        classes = [None if t.classes is None else t.classes.labels.tolist() for t in (one, other)]
        if classes[0] != classes[1]:
            raise ValueError(f"{pair} differ in their classes: {classes[0]} and {classes[1]}")


def _read_fold_codes(folds: Any, fit: Fit) -> np.ndarray:
    training = fit._run.training
    if np.ndim(folds) == 0:
        codes = training.rows % validate_count("folds", folds, 2)
    else:
        name, labels = tables.read_row_values("folds", folds, None, training.num_given, "label")
        codes = tables.as_categories(name, labels.iloc[training.rows]).codes
    if np.ptp(codes) == 0:
        raise ValueError("folds puts all the rows in one fold; at least 2 are required")
    return codes


def compare(
    fits: Mapping[Any, Fit],
    *,
    folds: Any = None,
    max_refits: int = 10,
    seed: int = 0,
    progress_bar: bool = True,
) -> Comparison:
    """Score fits to the same rows by leave-one-out or K-fold prediction of y given x.

    A `ConvergenceWarning` is issued if rows with a large Pareto k could not be refitted.

    Args:
        fits: a dict of results of `bnp.fit` by name. Their models, families and covariates may
            differ.
        folds: a number K, which puts row i in fold i mod K, or a fold label for each row. If
            omitted, leave-one-out scores are estimated by Pareto-smoothed importance sampling.
        max_refits: the limit on refits per model, for rows where importance sampling is unreliable
            or undefined. Those rows are divided among the refits. An exact restricted fit gets five
            times as many.
        seed: the random seed of the refits, the CRPS, and the PIT of discrete or censored
            responses.
        progress_bar: whether to show a count of the refits.

    Returns:
        A `Comparison`.

    Raises:
        TypeError: if `fits` is not a non-empty dict of fits.
        ValueError: if the fits differ in rows, responses, censoring or classes, if only some are
            discrete, or if all rows are in one fold.

    Example:
        >>> data = bnp.datasets.mcycle()
        >>> models = {c: bnp.RestrictedDPMixture(concentration=c) for c in (1.0, 5.0)}
        >>> fits = {
        ...     c: bnp.fit("accel ~ times", data, models[c], progress_bar=False) for c in models
        ... }
        >>> comparison = bnp.compare(fits, max_refits=2, progress_bar=False)
        >>> list(comparison.table)
        ['log_score', 'se', 'difference', 'difference_se', 'crps', 'in_50%', 'in_95%', 'weight']
    """
    _check_comparable(fits)
    max_refits, seed = validate_count("max_refits", max_refits, 0), validate_count("seed", seed, 0)
    codes = None if folds is None else _read_fold_codes(folds, next(iter(fits.values())))
    results = []
    with open_progress_bar(progress_bar, desc="Scoring", unit=" refits") as bar:
        for name, fit in fits.items():
            # Not `default_rng(seed)` itself, whose stream may have generated simulated data.
            rng = np.random.default_rng([seed, 1])
            if codes is None:
                results.append(held_out.score_leave_one_out(fit._run, max_refits, rng, bar.update))
            else:
                results.append(held_out.score_by_refits(fit._run, codes, rng, bar.update))
            if count := results[-1].num_unreliable:
                warnings.warn(
                    f"The scores of {name!r} are unreliable, and likely too high, at {count:,} "
                    "rows with a large Pareto k. Raise max_refits, or give folds=10.",
                    ConvergenceWarning,
                    2,
                )
    how = "Leave-one-out" if codes is None else f"{len(np.unique(codes))}-fold"
    return Comparison(fits, results, how)
