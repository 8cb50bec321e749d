"""Which covariates are continuous and which are categories, for the conditional models."""

from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from numpyro_bnp.data.scaling import Scaling
from numpyro_bnp.utils.pytrees import static

# In standard deviations. Values beyond it do not stretch a basis or a truncation.
INLIER_LIMIT = 5.0
_WEIGHTS_LIMIT = 10.0


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Columns:
    """A constant column is of neither kind."""

    low: Float[np.ndarray, " covariates"]  # in standardized units
    high: Float[np.ndarray, " covariates"]
    continuous: tuple[int, ...] = static()
    categories: tuple[tuple[int, ...], ...] = static()

    @classmethod
    def from_scaling(cls, scaling: Scaling) -> Self:
        center, scale, distinct = scaling.center[:-1], scaling.scale[:-1], scaling.num_distinct[:-1]
        limit = np.where(distinct > 2, INLIER_LIMIT, np.inf)
        low, high = (np.array([scaling.low[:-1], scaling.high[:-1]]) - center) / scale
        continuous = tuple(np.flatnonzero(distinct > 2).tolist())
        bounds = np.maximum(low, -limit), np.minimum(high, limit)
        return cls(*bounds, continuous, scaling.layout.categories)

    @property
    def variables(self) -> list[tuple[int, ...]]:
        """The columns of each covariate that varies."""
        return sorted([*((column,) for column in self.continuous), *self.categories])

    def bounded(self, x: Array) -> Array:
        """Shrink outliers, at which the weights would be too steep in their parameters."""
        low, high = jnp.minimum(self.low, -_WEIGHTS_LIMIT), jnp.maximum(self.high, _WEIGHTS_LIMIT)
        return jnp.clip(x, low, high)

    def to_unit_interval(self, x: Array, columns: tuple[int, ...]) -> Float[Array, "rows columns"]:
        """Map the values of `columns` from their minimum and maximum to 0 and 1."""
        index = np.array(columns, int)
        low, high = self.low[index], self.high[index]
        return jnp.clip((x[:, index] - low) / (high - low), 0, 1)

    def levels(self, x: Array) -> list[Float[Array, "rows levels"]]:
        """Return each category's indicators, with one for the baseline first."""
        fractions = [self.to_unit_interval(x, category) for category in self.categories]
        return [jnp.column_stack([1 - on.sum(1), on]) for on in fractions]
