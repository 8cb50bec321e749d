"""`Fit`: the posterior draws of a fitted model, and the methods that summarize them."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

from numpyro_bnp.data import tables
from numpyro_bnp.data.checks import validate_count
from numpyro_bnp.data.design import read_new_rows
from numpyro_bnp.data.extras import read_exposure
from numpyro_bnp.families.choice import check_extras
from numpyro_bnp.families.family import Family
from numpyro_bnp.infer.convergence_warnings import emit_run_warnings
from numpyro_bnp.infer.run import Run, advance
from numpyro_bnp.infer.run_length import compute_default_max_sweeps
from numpyro_bnp.posterior.diagnostics import build_convergence_table
from numpyro_bnp.posterior.effects import averages as effects
from numpyro_bnp.posterior.effects.coefficients import (
    compute_cluster_coefficients,
    compute_row_coefficients,
)
from numpyro_bnp.posterior.partitions.membership import (
    compute_cluster_fractions,
    compute_cluster_probabilities,
)
from numpyro_bnp.posterior.prediction.univariate import Prediction
from numpyro_bnp.posterior.summary import Summary, summarize
from numpyro_bnp.results.partitions import PartitionMethods
from numpyro_bnp.samplers.joint.imputations import build_imputations
from numpyro_bnp.samplers.restricted.exact import DEFAULT_DRAWS
from numpyro_bnp.storage import files


class Fit(PartitionMethods):
    """The result of `bnp.fit`.

    For the EDP, the methods on clusters describe the response clusters, and take
    `level="covariate"` for the covariate clusters. The other models have one partition, which both
    levels refer to.

    The attribute `model` is the fitted model, and `seconds` is the run time. In shapes, n is the
    number of fitted rows and m the number of new rows.

    Example:
        >>> fit = bnp.fit("accel ~ times", bnp.datasets.mcycle(), progress_bar=False)
        >>> new = pd.DataFrame({"times": [10.0, 30.0]})
    """

    def __init__(self, run: Run) -> None:
        self._set(run)

    def _set(self, run: Run) -> None:
        assert run.samples is not None
        self._run, self._samples = run, run.samples
        self.model: Any = run.model
        self.seconds = run.seconds
        self._diagnostics = build_convergence_table(
            run.samples.summaries, run.samples.monitored_names
        )

    def __repr__(self) -> str:
        return self.summary()

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    @property
    def converged(self) -> bool:
        """Whether every summary in `diagnostics` has R-hat at most 1.02 and ESS at least 400."""
        return bool(self._diagnostics["converged"].all())

    def diagnostics(self) -> pd.DataFrame:
        """Return R-hat and ESS of the label-invariant summaries that decide convergence.

        Returns:
            A table with one row per summary and the columns `r_hat`, `ess` and `converged`.

        Example:
            >>> list(fit.diagnostics())
            ['r_hat', 'ess', 'converged']
        """
        return self._diagnostics.copy()

    @property
    def family(self) -> Family:
        """The family that was fitted."""
        return self._samples.model.family

    @property
    def rows(self) -> np.ndarray:
        """The indices in the data of the fitted rows, those with a response, with shape (n,)."""
        return self._samples.training.rows.copy()

    def predict(self, x: Any = None, *, exposure: Any = None) -> Prediction:
        """Return the posterior predictive distribution of y at new rows.

        Args:
            x: m rows in the form of the training covariates. By default the fitted rows, or a
                single row if there are no covariates.
            exposure: a number, an array of shape (m,) or a column name of `x`. By default the
                column that the fit used.

        Returns:
            A `Prediction`; a `ClassPrediction` for classes, or a `MultivariatePrediction` for
            several responses.

        Raises:
            ValueError: if `x` does not match the training covariates, or the fit has an exposure
                and the new rows have none.

        Example:
            >>> fit.predict(new).mean().shape
            (2,)
        """
        x = tables.collect_lazy_table(x)
        if x is None and self._samples.training.exposure is not None:
            rows = self._samples.training.x
        else:
            rows = self._covariates(x)
        return self._samples.predict(rows, self._exposure(x, exposure, len(rows)))

    def _covariates(self, x: Any) -> np.ndarray:
        training = self._samples.training
        if x is None:
            return training.x if training.design.names else np.empty((1, 0))
        rows = read_new_rows(training.design, x)
        self._samples.model.check_new_rows(training.design, rows)
        return rows

    def _exposure(self, x: Any, exposure: Any, num_rows: int) -> np.ndarray | None:
        training = self._samples.training
        check_extras(self.family, exposure is not None, False)
        if exposure is None:
            if x is None or training.exposure is None:
                return training.exposure
            exposure = training.exposure_column
            if exposure is None or not tables.is_table(x) or exposure not in tables.as_frame(x):
                raise ValueError(
                    "exposure is required, since the fit has one and x has no column for it; "
                    "exposure=1 gives the rate"
                )
        return read_exposure(exposure, x, np.arange(num_rows), num_rows)

    def imputations(self, count: int = 20) -> Any:
        """Return the covariates of the fitted `rows`, with posterior draws for missing values.

        Args:
            count: the number of completed data sets.

        Returns:
            A list of `count` tables, or an array of shape (count, n, p) if the covariates were an
            array.

        Raises:
            ValueError: if no covariate is missing, or `count` exceeds the stored imputations.

        Example:
            >>> fit.imputations(3)
            Traceback (most recent call last):
            ValueError: no covariate of the fit is missing
        """
        return build_imputations(self._samples, count)

    def save(self, path: files.PathLike, *, include_data: bool = True) -> None:
        """Write the fit to one netCDF file that `bnp.load` reads.

        Args:
            path: the output file, which is replaced if it exists.
            include_data: with False, omit the fitted rows and their labels. The loaded fit then
                predicts at new rows, and its methods that need the fitted ones raise ValueError.

        Example:
            >>> fit.save("crash.nc", include_data=False)
            >>> len(bnp.load("crash.nc").predict(new))
            2
        """
        if include_data:
            self._run.check_state()
        files.write(path, self._run if include_data else self._run.without_rows())

    def extend(self, num_samples: int | None = None, *, progress_bar: bool = True) -> Self:
        """Continue the chains, and add the new draws to this fit.

        Args:
            num_samples: additional draws per chain. If omitted, the chains run until they converge,
                or for as many further sweeps as a new fit would allow; a converged fit is left
                unchanged.
            progress_bar: whether to show progress.

        Returns:
            This fit.

        Raises:
            ValueError: if the fit has no usable sampler state, as after `include_data=False`, or
                was run in several processes.

        Example:
            >>> fit.extend(progress_bar=False) is fit
            True
        """
        if num_samples is None and self.converged:
            return self
        run, total, cap = self._run, None, None
        run.check_state()
        run.check_whole("extend")
        if num_samples is not None:
            total = self._samples.truncation_full.shape[1] + validate_count(
                "num_samples", num_samples
            )
        elif run.progress is None:
            total = max(self._samples.truncation_full.shape[1], DEFAULT_DRAWS)
        else:
            cap = run.progress.num_sweeps + compute_default_max_sweeps(len(run.training.y))
        request = run.request._replace(num_samples=total, max_sweeps=cap)
        self._set(advance(run._replace(request=request), progress_bar))
        emit_run_warnings(self._run, self._diagnostics)
        return self

    @property
    def _levels(self) -> tuple[str, str]:
        return self.model.levels

    def _is_inner(self, level: str | None) -> bool:
        outer, inner = self._levels
        if level not in (None, outer, inner):
            raise ValueError(f"level must be {outer!r} or {inner!r}, not {level!r}")
        return inner == (level or "response")

    def _labels(self, level: str | None) -> np.ndarray:
        return self._samples.partitions.labels("covariate" if self._is_inner(level) else "response")

    def num_clusters(self, level: str | None = None) -> np.ndarray:
        """Return the number of occupied clusters in each draw.

        Args:
            level: the name of one of two nested partitions; by default the response clusters.

        Returns:
            An integer array of shape (chain, draw).

        Example:
            >>> len(fit.num_clusters())
            4
        """
        draws = self._samples.draws
        return np.array(draws.num_inner if self._is_inner(level) else draws.num_outer)

    def cluster_probabilities(self, x: Any = None, y: Any = None) -> np.ndarray:
        """Return the probability that each row is in each cluster of `partition()`.

        Args:
            x: m rows, as for `predict`.
            y: the response at those rows. If given, the probabilities condition on it too.

        Returns:
            An array of shape (m, num_clusters). One minus a row's sum is the probability of a new
            cluster.

        Example:
            >>> fit.cluster_probabilities(new).shape
            (2, ...)
        """
        rows = self._covariates(x := tables.collect_lazy_table(x))
        exposure = None if y is None else self._exposure(x, None, len(rows))
        return self._compute_cluster_probabilities(rows, y, exposure)

    def _compute_cluster_probabilities(
        self, rows: np.ndarray, y: Any = None, exposure: Any = None
    ) -> np.ndarray:
        samples, labels = self._samples.with_labels()
        prediction, points = samples.predict(rows, exposure), None
        if samples.training.response_columns:
            prediction = prediction.marginals[0] if y is None else prediction._at(y)
            points = None if y is None else np.zeros(len(rows))
        elif y is not None:
            points = prediction._validate_points(y)
        fractions = compute_cluster_fractions(labels, self.partition())
        return compute_cluster_probabilities(prediction._chunks, fractions, points)

    def row_coefficients(self) -> pd.DataFrame:
        """Return the posterior mean of the parameters of each fitted row's local regression.

        Where the regressions are curves, the intercept and slopes are those of the tangent at the
        row.

        Returns:
            A table indexed by `rows`, with one column per parameter, in the data's units.

        Example:
            >>> list(fit.row_coefficients())[:2]
            ['Intercept', 'times']
        """
        return compute_row_coefficients(self._samples)

    def cluster_coefficients(self, level: float = 0.95) -> pd.DataFrame:
        """Average the parameters of `row_coefficients` over each cluster of `partition()`.

        Args:
            level: the probability of the credible intervals.

        Returns:
            A table indexed by (cluster, parameter), with the columns `mean`, `low` and `high`.

        Example:
            >>> list(fit.cluster_coefficients())
            ['mean', 'low', 'high']
        """
        return compute_cluster_coefficients(self._samples, self.partition(), level)

    def effect(
        self,
        covariate: str | int,
        values: Any = None,
        *,
        at: Mapping | None = None,
        quantile: float | None = None,
        exceeds: Any = None,
        equals: Any = None,
        response: str | None = None,
        level: float = 0.95,
    ) -> pd.DataFrame:
        """Return the mean of y, or another quantity, as a function of one covariate.

        Args:
            covariate: a column name, or a column index of an array.
            values: values of the covariate. By default its levels, or 25 points over its range,
                which are rounded if the covariate has only integers.
            at: a dict of values for other covariates. The rest are averaged over all the fitted
                rows.
            quantile: report this quantile of y given x instead of the mean.
            exceeds: report the probability that y is above this value.
            equals: report the probability of this class or count.
            response: the name of the response, if the fit has several.
            level: the probability of the pointwise credible band.

        Returns:
            A table indexed by `values`, with the columns `estimate`, `low` and `high`.

        Raises:
            ValueError: if more than one of `quantile`, `exceeds` and `equals` is given, if the
                response has no such quantity, or if `at` includes `covariate`.

        Example:
            >>> fit.effect("times", [10.0, 30.0]).shape
            (2, 3)
        """
        quantity = effects.Quantity(quantile, exceeds, equals, response)
        return effects.compute_effect(self._samples, covariate, values, at, quantity, level)

    def contrast(
        self,
        setting: Mapping,
        baseline: Mapping,
        *,
        at: Mapping | None = None,
        level: float = 0.95,
        **quantity: Any,
    ) -> pd.Series:
        """Return the mean of y at `setting` minus its mean at `baseline`.

        Args:
            setting: a dict of values for some covariates.
            baseline: the dict of values to compare with.
            at: a dict of values for other covariates. The rest are averaged over all the fitted
                rows.
            level: the probability of the credible intervals.
            **quantity: `quantile`, `exceeds`, `equals` or `response`, as for `effect`.

        Returns:
            A series with the entries `estimate`, `low` and `high`.

        Example:
            >>> list(fit.contrast({"times": 30.0}, {"times": 10.0}).index)
            ['estimate', 'low', 'high']
        """
        requested = effects.Quantity(**quantity)
        return effects.compute_contrast(self._samples, setting, baseline, at, requested, level)

    def summary(self) -> Summary:
        """Describe the model, the data, the priors, the run and its clusters.

        Returns:
            A string, which a notebook displays as tables.

        Example:
            >>> "accel ~ times, 133 rows" in fit.summary()
            True
        """
        return summarize(self._samples, self._diagnostics, self.seconds, self._choose_truncation())

    def _choose_truncation(self) -> str:
        return "none"

    def to_arviz(self, seed: int = 0) -> Any:
        """Export the fit for ArviZ.

        Draws are thinned if an array with a value for every row would exceed 2**24 elements.

        Args:
            seed: the random seed of the posterior predictive draws.

        Returns:
            An `xarray.DataTree` with the groups `posterior`, `sample_stats`, `log_likelihood`,
            `posterior_predictive`, `observed_data` and, where there is any, `constant_data`.

        Example:
            >>> fit.to_arviz()["log_likelihood"]["accel"].dims
            ('chain', 'draw', 'row')
        """
        from numpyro_bnp.posterior.export.arviz import to_arviz

        return to_arviz(self._samples, seed)
