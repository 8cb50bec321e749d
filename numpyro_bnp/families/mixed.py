"""The joint models' kernel for covariates of mixed kinds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array

from numpyro_bnp.conjugate.discrete_kernels import CountsBase, LevelsBase
from numpyro_bnp.conjugate.on_columns import Product, restrict_to_columns, unwrap_base
from numpyro_bnp.data.layout import Indices
from numpyro_bnp.data.scaling import Scaling
from numpyro_bnp.families import priors
from numpyro_bnp.families.covariates import DiagonalGaussian, FullGaussian
from numpyro_bnp.families.protocols import Sites


@dataclass(frozen=True, eq=False)
class MixedKernel:
    """Covariate kernel for a mix of continuous, categorical and count columns.

    Within a cluster, the three kinds are independent::

        continuous columns ~ continuous
        categorical covariate ~ Categorical(q),  q ~ Dirichlet(level_concentration)
        count ~ Poisson(m),                      m ~ Exponential(mean = the column's mean)

    A column with two values is categorical, unless it is in `counts`.

    Args:
        continuous: The kernel and prior of the continuous columns: `DiagonalGaussian()` (the
            default) or `FullGaussian()`.
        counts: The names or indices of the count columns; none by default. Other integer columns
            are continuous.
        level_concentration: The concentration of the symmetric Dirichlet prior on a categorical
            covariate's probabilities; 0.5 by default.

    Raises:
        TypeError: If an argument has an unsupported type.
        ValueError: If an argument is outside its allowed values.

    Example:
        >>> kernel = bnp.MixedKernel(continuous=bnp.FullGaussian(), counts=["visits"])
        >>> bnp.EDPMixture(covariates=kernel).covariates
        MixedKernel(continuous=FullGaussian(...), counts=('visits',), level_concentration=0.5)
    """

    continuous: DiagonalGaussian | FullGaussian = field(default_factory=DiagonalGaussian)
    counts: Sequence[str | int] = ()
    level_concentration: float = 0.5

    def __post_init__(self) -> None:
        if not isinstance(self.continuous, DiagonalGaussian | FullGaussian):
            raise TypeError(
                f"continuous must be DiagonalGaussian() or FullGaussian(), not {self.continuous!r}"
            )
        counts = (self.counts,) if isinstance(self.counts, str | int) else tuple(self.counts)
        object.__setattr__(self, "counts", counts)
        priors.check_numbers("level_concentration", self.level_concentration, 0)

    def for_columns(self, scaling: Scaling) -> Any:
        """Return the kernel specialized to the columns that `scaling` describes."""
        layout = scaling.layout
        categories = tuple(each for each in layout.categories if each[0] not in layout.counts)
        if not categories and not layout.counts:
            return self.continuous
        return _Mixed(self, categories, scaling)


@dataclass(frozen=True, eq=False)
class _Mixed:
    given: MixedKernel
    categories: tuple[Indices, ...]
    scaling: Scaling

    @property
    def _indicators(self) -> Indices:
        return sum(self.categories, ())

    @property
    def _counts(self) -> Indices:
        return self.scaling.layout.counts

    @property
    def continuous_columns(self) -> Indices:
        others = self._indicators + self._counts
        return tuple(n for n in range(self.scaling.num_covariates) if n not in others)

    @property
    def _normal(self) -> Scaling:
        return self.scaling.select(self.continuous_columns)

    def _build_levels_base(self) -> LevelsBase:
        subset = self.scaling.select(self._indicators)
        value_range = (subset.high - subset.low)[:-1]
        indicator_map = np.vstack(
            [
                (subset.center - subset.low)[:-1] / value_range,
                np.diag(subset.scale[:-1] / value_range),
            ]
        )
        blocks = np.split(
            indicator_map, np.cumsum([len(each) for each in self.categories])[:-1], axis=1
        )
        one = np.arange(len(indicator_map)) == 0
        reading = np.hstack([np.column_stack([one - block.sum(1), block]) for block in blocks])
        membership = np.repeat(np.eye(len(blocks)), [len(c) + 1 for c in self.categories], axis=0)
        return LevelsBase(reading, membership, np.array(float(self.given.level_concentration)))  # type: ignore[arg-type]

    def _build_counts_base(self) -> CountsBase:
        subset = self.scaling.select(self._counts)
        center = subset.center[:-1]
        reading = np.vstack([center, np.diag(subset.scale[:-1])])
        return CountsBase(reading, np.ones(len(center)), 1 / np.maximum(center, 0.01))  # type: ignore[arg-type]

    def base(self, scaling: Scaling, max_count: int) -> Product:
        kinds = [
            (self.continuous_columns, lambda: self.given.continuous.base(self._normal, max_count)),
            (self._indicators, self._build_levels_base),
            (self._counts, self._build_counts_base),
        ]
        return Product(
            tuple(
                restrict_to_columns(make(), (0, *(1 + n for n in subset)))
                for subset, make in kinds
                if subset
            )
        )

    def list_hyper_sites(self, scaling: Scaling) -> list[priors.HyperSite]:
        if self.continuous_columns:
            return self.given.continuous.list_hyper_sites(self._normal)
        return [priors.HyperSite("", slice(None), 1.0, False)]

    def sample_atoms(self, scaling: Scaling, base: Product) -> Sites:
        sites = {}
        if self.continuous_columns:
            sites = self.given.continuous.sample_atoms(self._normal, unwrap_base(base.parts[0]))
        for index, columns in enumerate(self.categories):
            name = f"level_probabilities_{index}"
            prior = dist.Dirichlet(jnp.full(len(columns) + 1, self.given.level_concentration))
            sites[name] = numpyro.sample(name, prior)
        if self._counts:
            prior = dist.Exponential(self._build_counts_base().rate).to_event(1)
            sites["count_mean"] = numpyro.sample("count_mean", prior)
        return sites

    def get_site_values(self, scaling: Scaling, atoms: tuple) -> Sites:
        parts, sites = list(atoms), {}
        if self.continuous_columns:
            sites = self.given.continuous.get_site_values(self._normal, parts.pop(0))
        if self.categories:
            ends = np.cumsum([len(each) + 1 for each in self.categories])[:-1]
            for index, logs in enumerate(jnp.split(parts.pop(0), ends, axis=-1)):
                sites[f"level_probabilities_{index}"] = jnp.exp(logs)
        return sites | ({"count_mean": jnp.exp(parts[0])} if self._counts else {})

    def distribution(self, sites: Sites) -> dist.Distribution:
        distributions: list[dist.Distribution] = [
            dist.CategoricalProbs(sites[f"level_probabilities_{index}"])
            for index in range(len(self.categories))
        ]
        indices = list(self.categories)
        if self.continuous_columns:
            distributions.append(self.given.continuous.distribution(sites))
            indices.append(self.continuous_columns)
        if self._counts:
            distributions.append(dist.Poisson(sites["count_mean"]).to_event(1))
            indices.append(self._counts)
        ends = tuple(zip(self.scaling.low.tolist(), self.scaling.high.tolist(), strict=True))
        return MixedColumns(distributions, tuple(indices), ends)

    def log_rounding_factor(self, scaling: Scaling, sites: Sites) -> Array | None:
        if not self.continuous_columns:
            return None
        return self.given.continuous.log_rounding_factor(self._normal, sites)


class MixedColumns(dist.Distribution):
    """A row made of independent parts, in which a category is coded by indicator columns."""

    support = dist.constraints.real_vector
    pytree_data_fields = ("parts",)
    pytree_aux_fields = ("indices", "ends")

    def __init__(self, distributions: list, indices: tuple[Indices, ...], ends: tuple) -> None:
        """`ends` holds each column's minimum and maximum, which encode an indicator's 0 and 1."""
        self.parts, self.indices, self.ends = distributions, indices, ends
        super().__init__(distributions[0].batch_shape, (sum(map(len, indices)),))

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        rows = jnp.zeros(self.shape(sample_shape))
        for index, (distribution, indices) in enumerate(zip(self.parts, self.indices, strict=True)):
            values = distribution.sample(jax.random.fold_in(key, index), sample_shape)
            if not distribution.event_shape:
                off, on = np.array(self.ends)[list(indices)].T
                values = jnp.where(values[..., None] == 1 + np.arange(len(indices)), on, off)
            rows = rows.at[..., np.array(indices)].set(values)
        return rows

    def log_prob(self, value: Array) -> Array:
        total = jnp.zeros(())
        for distribution, indices in zip(self.parts, self.indices, strict=True):
            values = value[..., np.array(indices)]
            if not distribution.event_shape:
                is_on = values > np.array(self.ends)[list(indices)].mean(1)
                values = (is_on * (1 + np.arange(len(indices)))).max(-1)
            total += distribution.log_prob(values)
        return total
