"""A mean, quantile or probability of y as a function of the covariates."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from numpyro_bnp.data import tables
from numpyro_bnp.data.checks import check_level
from numpyro_bnp.data.settings import Covariates
from numpyro_bnp.posterior.intervals import compute_weighted_interval
from numpyro_bnp.posterior.prediction.univariate import Prediction
from numpyro_bnp.posterior.samples import Samples

_NUM_VALUES = 25
_MAX_EVALUATIONS = 2**22  # rows x settings x draws, unless _MIN_DRAWS needs more
_BATCH_EVALUATIONS = 2**19
_MIN_DRAWS = 320
_MIN_PILOT_DRAWS, _MAX_PILOT_DRAWS = 4, 32  # under which every row is evaluated
_MIN_SAMPLE_ROWS, _SAMPLE_EVALUATIONS = 2048, 8192  # the second is rows x settings


class InfiniteMeanError(ValueError):
    """The mean was requested of a response that has none."""


class Quantity(NamedTuple):
    """The mean of y, unless one of the first three is given."""

    quantile: float | None = None
    exceeds: Any = None
    equals: Any = None
    response: str | None = None  # if there are several

    def check(self) -> None:
        given = [value for value in self[:3] if value is not None]
        if len(given) > 1 or (given and np.ndim(given[0])):
            raise ValueError(
                "give at most one of quantile, exceeds and equals, as a single value; got "
                f"quantile={self.quantile!r}, exceeds={self.exceeds!r}, equals={self.equals!r}"
            )

    def evaluate(self, samples: Samples, prediction: Prediction, by_draw: bool) -> np.ndarray:
        """Return the estimates (rows,), or with `by_draw` each draw's values (draws, rows)."""
        if self.quantile is not None:
            values = (prediction.quantile_draws if by_draw else prediction.quantile)(self.quantile)
        elif self.exceeds is not None:
            values = 1 - (prediction.cdf_draws if by_draw else prediction.cdf)([self.exceeds])
        elif self.equals is not None:
            if not samples.model.family.is_discrete:
                raise ValueError(
                    "equals needs a discrete response; give exceeds or quantile "
                    f"instead of equals={self.equals!r}"
                )
            values = (prediction.pdf_draws if by_draw else prediction.pdf)([self.equals])
        else:
            classes = samples.training.classes
            if classes is not None and not classes.has_order:
                raise ValueError("classes with no order have no mean; name one as equals=")
            values = prediction.mean_draws() if by_draw else prediction.mean()
            if not by_draw and not np.isfinite(values).all():
                raise InfiniteMeanError("y has no finite predictive mean; give quantile=0.5")
        if values.dtype.kind not in "fiu":
            raise ValueError("quantiles that are labels cannot be averaged; give exceeds instead")
        return values.reshape(-1, len(prediction)) if by_draw else values.ravel()


class _Population(NamedTuple):
    """The rows to average over, under each of some settings of the covariates."""

    covariates: Covariates
    rows: pd.DataFrame
    fractions: np.ndarray  # of the population, for each row
    settings: Sequence[Mapping]

    @classmethod
    def from_fitted_rows(
        cls, covariates: Covariates, at: Mapping | None, settings: Sequence[Mapping]
    ) -> Self:
        """Merge the rows that differ only in `at`, or in covariates that every setting replaces."""
        reference_row = covariates.build_reference_row()
        for setting in settings:
            covariates.apply_changes(reference_row, setting)  # which validates it
        replaced = set.intersection(*({*map(covariates.name, each.keys())} for each in settings))
        rows = covariates.apply_changes(covariates.table, at)
        if conflicts := replaced & {*map(covariates.name, () if at is None else at.keys())}:
            raise ValueError(
                f"at= fixes {min(conflicts)!r}, but that is the covariate that moves; "
                "remove it from at="
            )
        rows = covariates.apply_changes(
            rows, {name: reference_row[name].iloc[0] for name in replaced}
        )
        codes = rows.groupby(list(rows), dropna=False, observed=True).ngroup().to_numpy()
        _, first_indices, counts = np.unique(codes, return_index=True, return_counts=True)
        return cls(covariates, rows.iloc[first_indices], counts / len(rows), settings)

    def draw_sample(self, size: int) -> Self:
        """Draw one row from each of `size` equal strata; the rows are sorted by covariates."""
        positions = (np.arange(size) + np.random.default_rng(0).random(size)) / size
        indices = np.searchsorted(self.fractions.cumsum()[:-1], positions)
        indices, counts = np.unique(indices, return_counts=True)
        return self._replace(rows=self.rows.iloc[indices], fractions=counts / size)

    def average(self, samples: Samples, compute: Callable) -> list[np.ndarray]:
        """Average the arrays of `compute(samples, x)`, from (..., rows) to (..., settings)."""
        num_settings, totals = len(self.settings), list[np.ndarray]()
        size = max(1, _BATCH_EVALUATIONS // (num_settings * samples.truncation_full.size))
        for start in range(0, len(self.rows), size):
            rows, fractions = self.rows[start : start + size], self.fractions[start : start + size]
            x = self._encode(
                [self.covariates.apply_changes(rows, setting) for setting in self.settings]
            )
            samples.model.check_new_rows(samples.training.design, x)
            arrays = (a.reshape(*a.shape[:-1], num_settings, -1) for a in compute(samples, x))
            sums = [array @ fractions for array in arrays]
            totals = [*map(np.add, totals, sums)] if totals else sums
        return totals

    def _encode(self, tables: list[pd.DataFrame]) -> np.ndarray:
        """One call is faster, but joining columns of different dtypes would hide an invalid one."""
        if all(table.dtypes.equals(tables[0].dtypes) for table in tables):
            tables = [pd.concat(tables, ignore_index=True)]
        return np.vstack([self.covariates.encode(table) for table in tables])


def _summarize(
    samples: Samples, population: _Population, quantity: Quantity, factors: np.ndarray, level: float
) -> pd.DataFrame:
    """Return a table row for each column of `factors`, which combines the settings' averages.

    A large population is evaluated in full under a few pilot draws, and on a subsample under many
    draws. The first corrects the second as a control variate. The remaining sampling error is each
    draw's deviation from the pilot draws, which varies between draws and so is part of the band.
    """
    check_level(level)
    quantity.check()
    num_settings, sample, offsets = len(population.settings), population, np.zeros(())

    def compute_estimates(samples: Samples, x: np.ndarray) -> list[np.ndarray]:
        return [quantity.evaluate(samples, samples.predict_one(x, quantity.response), False)]

    def compute_with_draws(samples: Samples, x: np.ndarray) -> list[np.ndarray]:
        prediction = samples.predict_one(x, quantity.response)
        prediction._chunks.cache()
        arrays = [quantity.evaluate(samples, prediction, by_draw) for by_draw in (False, True)]
        return [*arrays, prediction.draw_weights().reshape(-1, len(x))]

    if len(population.rows) > (size := max(_MIN_SAMPLE_ROWS, _SAMPLE_EVALUATIONS // num_settings)):
        affordable = _MAX_EVALUATIONS // (len(population.rows) * num_settings)
        pilot = samples.thin_to(min(max(affordable, _MIN_PILOT_DRAWS), _MAX_PILOT_DRAWS))
        sample = population.draw_sample(size)
        (whole,), (part,) = (p.average(pilot, compute_estimates) for p in (population, sample))
        offsets = whole - part
    num_draws = max(_MIN_DRAWS, _MAX_EVALUATIONS // (len(sample.rows) * num_settings))
    estimates, values, weights = sample.average(samples.thin_to(num_draws), compute_with_draws)
    values, weights = (values + offsets) @ factors, weights @ np.abs(factors)
    low, high = compute_weighted_interval(values.T, weights.T, level).T
    return pd.DataFrame({"estimate": (estimates + offsets) @ factors, "low": low, "high": high})


def compute_effect(
    samples: Samples,
    covariate: str | int,
    values: Any,
    at: Mapping | None,
    quantity: Quantity,
    level: float,
) -> pd.DataFrame:
    covariates = Covariates(samples.training)
    name = covariates.name(covariate)
    values = (
        covariates.build_grid(name, _NUM_VALUES, keeps_integers=True) if values is None else values
    )
    values = tables.as_series("values", values)
    if len(values) == 0:
        raise ValueError("values is empty; give at least one value of the covariate")
    population = _Population.from_fitted_rows(covariates, at, [{name: value} for value in values])
    table = _summarize(samples, population, quantity, np.eye(len(values)), level)
    return table.set_axis(pd.Index(values, name=name))


def compute_contrast(
    samples: Samples,
    setting: Mapping,
    baseline: Mapping,
    at: Mapping | None,
    quantity: Quantity,
    level: float,
) -> pd.Series:
    population = _Population.from_fitted_rows(Covariates(samples.training), at, [setting, baseline])
    factors = np.array([[1.0], [-1.0]])
    return _summarize(samples, population, quantity, factors, level).iloc[0].rename(None)
