"""The prior of a conditional model, in the sampler's form."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from numpyro_bnp.conjugate.generic import GenericBase
from numpyro_bnp.data.columns import Columns
from numpyro_bnp.data.layout import Layout
from numpyro_bnp.families.bases import Basis
from numpyro_bnp.weights.process import WeightProcess


class ConditionalPrior(NamedTuple):
    """A model's prior, in the sampler's form."""

    weight_process: WeightProcess
    basis: Basis
    base: Any  # of regressions on (1, regressors, features)
    layout: Layout
    columns: Columns  # the covariates on which the weights depend

    @property
    def is_generic(self) -> bool:
        return isinstance(self.base, GenericBase)

    @property
    def features(self) -> slice:
        """The slice of the regression inputs that holds the basis features."""
        return slice(self.base.num_inputs - self.basis.num_features, self.base.num_inputs)

    def expand_rows(self, rows: Float[Array, "rows width"]) -> Array:
        """Select the regressors and the response, and insert the basis features between them."""
        inputs, response = jnp.split(
            self.layout.for_regression(rows), [self.features.start], axis=1
        )
        return jnp.column_stack([inputs, self.basis.features(inputs[:, 1:]), response])

    def weight_covariates(
        self, rows: Float[Array, "rows width"]
    ) -> Float[Array, "rows covariates"]:
        return rows[:, 1 + np.array(self.layout.weight_covariates, int)]

    def build_weight_inputs(
        self, x: Float[Array, "rows covariates"]
    ) -> Float[Array, "inputs rows"]:
        return self.weight_process.inputs(self.columns.bounded(x))

    def build_base(self, hyper: Array) -> Any:
        return self.base.with_hyper(self.base.hyper._replace(value=hyper))

    def with_basis_hyper(self, hyper: Array, basis_hyper: Array) -> Array:
        """Set the features' precisions among the base measure's hyperparameters."""
        return hyper.at[self.features].set(1 / self.basis.variances(basis_hyper))
