"""The base class of the response families.

A family defines its prior in two forms: a base measure in standardized units for the sampler, and
NumPyro sites in the data's units. `get_site_values` converts a draw from the first to the second.
The `scaling` argument of the methods on the prior covers only the regression's columns.
"""

from abc import ABC, abstractmethod
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jaxtyping import Array

from numpyro_bnp.conjugate.generic import NUM_OUTCOMES, GenericResponse
from numpyro_bnp.data.responses import ResponseKind
from numpyro_bnp.data.scaling import Scaling
from numpyro_bnp.data.training import TrainingSet
from numpyro_bnp.families.links import Link
from numpyro_bnp.families.priors import HyperSite
from numpyro_bnp.families.protocols import ResponseModel, Sites


class Family(ABC):
    takes: ClassVar[ResponseKind] = "number"
    takes_exposure: ClassVar[bool] = False
    takes_censoring: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return type(self).__name__

    @property
    def is_generic(self) -> bool:
        """Whether its base measure is a `GenericBase`, and not conjugate."""
        return True

    @property
    def is_discrete(self) -> bool:
        return self.takes == "class"

    @property
    def num_classes(self) -> int | None:
        """The number of values of an unlabelled categorical y, or None for any other y."""
        return None

    @property
    def link(self) -> Link | None:
        """The function of y that the distributions describe, if not y itself."""
        return None

    def resolve(self, training: TrainingSet) -> Self:
        """Validate the response, and return the family with any statistics it needs from it."""
        return self

    def to_working_response(self, y: Any, exposure: Any) -> Any:
        """Transform `y` to the response of the family's normal regression, or of its surrogate."""
        return y

    def scaling(self, training: TrainingSet) -> Scaling:
        return Scaling.from_data(
            training.x, self.to_working_response(training.y, training.exposure), training.layout
        )

    def units(self, scaling: Scaling) -> tuple[float, float]:
        """Return the center and scale by which the component distributions standardize y."""
        return 0.0, 1.0

    def outcomes(self, scaling: Scaling, y: Any, exposure: Any, bounds: Any) -> list[Any]:
        """Return the last two columns of a generic family's rows."""
        return [0 * y if exposure is None else np.log(exposure), y]

    def rows(
        self, scaling: Scaling, x: Any, y: Any, exposure: Any = None, bounds: Any = None
    ) -> Any:
        """Return the sampler's rows. `x` and `y` may be traced."""
        rows = scaling.standardize(x, self.to_working_response(y, exposure))
        if not self.is_generic:
            return rows
        outcomes = [column[:, None] for column in self.outcomes(scaling, y, exposure, bounds)]
        return x.__array_namespace__().concatenate([rows, *outcomes], axis=1)

    def encode_rows(self, scaling: Scaling, x: np.ndarray, exposure: Any = None) -> np.ndarray:
        """Return rows with no response, for prediction."""
        rows = scaling.standardize(x, np.zeros((len(x), scaling.num_responses)))
        rows = np.pad(rows, ((0, 0), (0, NUM_OUTCOMES * self.is_generic)))
        if exposure is not None:
            rows[:, -2] = np.log(exposure)
        return rows

    @abstractmethod
    def base(self, scaling: Scaling, max_count: int) -> Any:
        """Return the base measure, for clusters of up to `max_count` rows."""

    def response(self, base: Any) -> ResponseModel:
        return GenericResponse(base)

    def list_hyper_sites(self, scaling: Scaling) -> list[HyperSite]:
        return [HyperSite("", slice(None), 1.0, False)]

    @abstractmethod
    def sample_atoms(self, scaling: Scaling, base: Any) -> Sites:
        """Sample the sites of the atoms, inside the model's plates."""

    @abstractmethod
    def get_site_values(self, scaling: Scaling, atoms: Array) -> Sites: ...

    @abstractmethod
    def distribution(self, sites: Sites, x: Array) -> dist.Distribution:
        """Return the distribution of y, broadcasting the sites' batch shape against that of x."""

    def compute_noise_factor(self, sites: Sites) -> Array:
        """Return the scale of the coefficients' prior, of shape (components, outputs, outputs)."""
        count, _, *output_shape = sites["coef"].shape
        return jnp.tile(jnp.eye(output_shape[0] if output_shape else 1), (count, 1, 1))


def compute_linear_predictors(coef: Array, x: Array) -> Array:
    """Evaluate `coef` of shape (..., 1 + covariates, outputs) at `x` of shape (..., covariates)."""
    return coef[..., 0, :] + (coef[..., 1:, :] * x[..., None]).sum(-2)
