"""`GroupedFit`: a `Fit` with per-group predictions and summaries."""

from typing import Any, Literal, NoReturn

import numpy as np
import pandas as pd

from numpyro_bnp.data import tables
from numpyro_bnp.data.groups import Groups
from numpyro_bnp.posterior.intervals import build_interval_table, build_rank_table
from numpyro_bnp.posterior.prediction.univariate import Prediction
from numpyro_bnp.posterior.samples import Samples
from numpyro_bnp.results.fit import Fit
from numpyro_bnp.samplers.grouped import by_group


class GroupedFit(Fit):
    """The result of `bnp.fit` for `GroupedEDP`.

    The methods on clusters partition the groups, in the order of `groups`. They describe the outer
    clusters by default, and take `level="noise"` or `level="line"`.

    Example:
        >>> data = bnp.datasets.enriched_toy(60, 2).assign(group=["a", "b", "c"] * 20)
        >>> options = {"num_warmup": 100, "num_samples": 100, "progress_bar": False}
        >>> fit = bnp.fit("y ~ x1", data, bnp.GroupedEDP(), groups="group", **options)
        >>> list(fit.groups)
        ['a', 'b', 'c']
    """

    @property
    def groups(self) -> pd.Index:
        """The group labels, sorted or in the order of a categorical's levels."""
        return by_group.get_groups(self._samples).labels.copy()

    def predict(self, x: Any = None, groups: Any = None, *, new_group: bool = False) -> Prediction:  # type: ignore[override]
        """Return the distribution of y at rows in fitted groups, or in a new group.

        Args:
            x: m rows in the form of the training covariates; by default the training rows.
            groups: a column name of `x`, a label for each row, or a list of one label for all rows.
                By default the column that the fit used.
            new_group: predict each row for a group that has no rows in the data.

        Returns:
            A `Prediction` with m rows.

        Raises:
            ValueError: if a label is unknown, if the rows' groups cannot be determined, or if both
                `groups` and `new_group` are given.

        Example:
            >>> fit.predict(data[:2], groups=["c"]).mean().shape
            (2,)
        """
        if new_group:
            if groups is not None:
                raise ValueError(
                    "give either groups or new_group=True, not both; "
                    f"got groups of type {type(groups).__name__}"
                )
            return super().predict(x)
        x = tables.collect_lazy_table(x)
        fitted, rows = by_group.get_groups(self._samples), self._covariates(x)
        if x is None and groups is None:
            return by_group.predict_known(self._samples, self._samples.training.x, fitted.codes)
        if groups is None:
            groups = self._get_group_column(x)
        if not isinstance(groups, str) and np.ndim(groups) == 0:
            groups = [groups]
        if x is None and rows.shape[1] == 0:
            rows = rows.repeat(len(groups), axis=0)
        count = 1 if not isinstance(groups, str) and len(groups) == 1 else len(rows)
        try:
            codes = Groups.read(groups, x, count, fitted.labels).codes
        except tables.UnseenLevelError as error:
            raise ValueError(f"{error}; for a new group, pass new_group=True") from None
        return by_group.predict_known(self._samples, rows, np.broadcast_to(codes, len(rows)))

    def _get_group_column(self, x: Any) -> str:
        column = by_group.get_groups(self._samples).column
        if column is None or not tables.is_table(x) or column not in tables.as_frame(x):
            missing = "" if column is None else f"x has no column {column!r}, so "
            raise ValueError(
                f"{missing}say which groups the rows are in: groups=, or new_group=True"
            )
        return column

    def coefficients(self, level: float = 0.95) -> pd.DataFrame:
        """Return each group's intercept and slopes.

        Args:
            level: the probability of the credible intervals.

        Returns:
            A table indexed by group, with the columns `mean`, `low` and `high` under each
            coefficient's name.

        Example:
            >>> fit.coefficients()["x1"].shape
            (3, 3)
        """
        draws = np.moveaxis(by_group.get_coef_and_noise(self._thin_samples())[0], -1, 0)
        parts = [build_interval_table(coef, self.groups, level) for coef in draws]
        return pd.concat(parts, axis=1, keys=self._list_coef_names())

    def _raise_for_row_method(self, *args: Any, **kwargs: Any) -> NoReturn:
        """Not available, since a grouped fit clusters groups. See `coefficients` and `noise`.

        Raises:
            TypeError: always.
        """
        raise TypeError("a grouped fit clusters groups, not rows; see coefficients() and noise()")

    _compute_cluster_probabilities = _raise_for_row_method
    cluster_probabilities = row_coefficients = cluster_coefficients = _raise_for_row_method

    def noise(self, level: float = 0.95) -> pd.DataFrame:
        """Return the standard deviation of each group's noise.

        Args:
            level: the probability of the credible intervals.

        Returns:
            A table indexed by group, with the columns `mean`, `low` and `high`.

        Example:
            >>> list(fit.noise())
            ['mean', 'low', 'high']
        """
        return build_interval_table(
            by_group.get_coef_and_noise(self._thin_samples())[1], self.groups, level
        )

    def ranking(
        self, by: str | None = None, *, at: Any = None, level: float = 0.95
    ) -> pd.DataFrame:
        """Rank the groups in descending order, with intervals for the value and for the rank.

        Groups that share a regression tie in that draw. Each gets the midrank in the mean `rank`,
        and `rank_low` and `rank_high` extend to the ends of the tie.

        Args:
            by: a coefficient's name, or "noise_sd". By default, the mean of y at `at`.
            at: one row of covariates; by default their means over the training rows.
            level: the probability of the credible intervals.

        Returns:
            A table indexed by group and sorted by `rank`, with the columns in the example.

        Raises:
            ValueError: if `by` is unknown, if `at` is not one row, or if both are given.

        Example:
            >>> list(fit.ranking("x1"))
            ['mean', 'low', 'high', 'rank', 'rank_low', 'rank_high']
        """
        samples, names = self._thin_samples(), self._list_coef_names()
        if by is None:
            return build_rank_table(self._compute_means(samples, at), self.groups, level)
        if at is not None:
            raise ValueError(f"give either by or at, not both; got by={by!r} and at={at!r}")
        if by not in (*names, "noise_sd"):
            raise ValueError(f"by must be one of {[*names, 'noise_sd']}, not {by!r}")
        coef, noise = by_group.get_coef_and_noise(samples)
        return build_rank_table(
            coef[..., names.index(by)] if by in names else noise, self.groups, level
        )

    def _compute_means(self, samples: Samples, at: Any) -> np.ndarray:
        row = samples.training.x.mean(0, keepdims=True) if at is None else self._covariates(at)
        if len(row) != 1:
            raise ValueError(f"at must be one row, but has {len(row)}")
        return by_group.compute_group_means(samples, row)

    def _list_coef_names(self) -> list[str]:
        return ["Intercept", *self._samples.training.design.names]

    def _thin_samples(self) -> Samples:
        return self._samples.thin_for(len(self.groups) * len(self._list_coef_names()))

    def to_arviz(self, seed: int = 0, *, log_likelihood: Literal["row", "group"] = "row") -> Any:
        """Export the fit as `Fit.to_arviz` does, adding each group's coefficients and noise.

        Args:
            seed: the random seed of the posterior predictive draws.
            log_likelihood: the unit that `az.loo` leaves out, "row" or "group". "group" sums the
                groups' labels out, and does not suit ArviZ's checks of single rows, such as
                `az.loo_pit`.

        Returns:
            An `xarray.DataTree`.

        Raises:
            ValueError: if `log_likelihood` is neither "row" nor "group".

        Example:
            >>> fit.to_arviz()["log_likelihood"]["y"].shape
            (4, 100, 60)
        """
        from numpyro_bnp.samplers.grouped.export import export_grouped_fit

        if log_likelihood not in ("row", "group"):
            raise ValueError(f"log_likelihood must be 'row' or 'group', got {log_likelihood!r}")
        return export_grouped_fit(self._samples, seed, log_likelihood == "group")
