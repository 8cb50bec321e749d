"""Nonlinear bases that add features, with independent normal coefficients, to a regression."""

from dataclasses import dataclass
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array, Float
from numpyro.contrib.hsgp.laplacian import eigenfunctions
from numpyro.contrib.hsgp.spectral_densities import diag_spectral_density_squared_exponential

from numpyro_bnp.data.columns import Columns
from numpyro_bnp.families.protocols import Sites
from numpyro_bnp.utils.pytrees import static

KINDS = "linear", "spline", "gp"
MAX_FEATURES = 200

# For one, two, and more continuous covariates.
_SPLINE_SEGMENTS = 16, 10, 6
_GP_FUNCTIONS = 24, 8, 10
_GP_BOUNDARY = 1.6  # in half-ranges of the data
# The (mean, standard deviation) of a log amplitude, and of a log length scale in half-ranges.
_LOG_AMPLITUDE, _LOG_LENGTH = (1.0, 1.2), (-0.7, 0.5)
_MIN_VARIANCE = 1e-10


def validate_basis(name: str, kind: str) -> str:
    if not isinstance(kind, str) or kind not in KINDS:
        raise ValueError(f"{name} must be one of {KINDS}, not {kind!r}")
    return kind


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Basis:
    """The linear basis, with no features. `hyper` holds log amplitudes, then log length scales."""

    columns: Columns
    size: int = static()  # spline segments or GP basis functions per covariate

    @classmethod
    def from_kind(cls, kind: str, columns: Columns) -> "Basis":
        count = len(columns.continuous)
        if kind == "linear" or count == 0:
            return Basis(columns, 0)
        sizes = _SPLINE_SEGMENTS if kind == "spline" else _GP_FUNCTIONS
        basis = (Spline if kind == "spline" else HilbertGP)(columns, sizes[min(count, 3) - 1])
        return basis._validate_size(kind)

    def _validate_size(self, kind: str) -> Self:
        if self.num_features > MAX_FEATURES:
            raise ValueError(
                f"the {kind} basis of {self._width} continuous covariates has {self.num_features} "
                f"terms, above the limit of {MAX_FEATURES}; use a linear one, or fewer covariates"
            )
        return self

    @property
    def _width(self) -> int:
        return len(self.columns.continuous)

    @property
    def num_features(self) -> int:
        return 0

    @property
    def _hyper_sizes(self) -> tuple[int, int]:
        return 0, 0

    def features(self, x: Float[Array, "rows covariates"]) -> Float[Array, "rows features"]:
        """Evaluate the features at standardized `x`. They are constant outside the data's range."""
        return x[:, :0]

    def variances(self, hyper: Array) -> Float[Array, " features"]:
        return jnp.zeros(0)

    def get_hyper_prior(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the means and standard deviations of the normal prior of `hyper`."""
        return tuple(np.repeat([_LOG_AMPLITUDE, _LOG_LENGTH], self._hyper_sizes, axis=0).T)

    def list_hyper_sites(self, prefix: str) -> list[tuple[str, slice]]:
        amplitudes, lengths = self._hyper_sizes
        sites = [(f"{prefix}_amplitude", slice(amplitudes))] * (amplitudes > 0)
        return sites + [(f"{prefix}_length_scale", slice(amplitudes, None))] * (lengths > 0)

    def sample_hyper(self, prefix: str) -> Array:
        loc, scale = self.get_hyper_prior()
        values = [
            numpyro.sample(name, dist.LogNormal(loc[part], scale[part]).to_event(1))
            for name, part in self.list_hyper_sites(prefix)
        ]
        return jnp.log(jnp.concatenate([jnp.ones(0), *values]))

    def get_hyper_values(self, prefix: str, hyper: Array) -> Sites:
        return {name: np.e ** hyper[..., part] for name, part in self.list_hyper_sites(prefix)}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Spline(Basis):
    """A sum of cubic P-splines, in terms of their coefficients' second differences."""

    @property
    def num_features(self) -> int:
        return self._width * (self.size + 1)

    @property
    def _hyper_sizes(self) -> tuple[int, int]:
        return self._width, 0

    def features(self, x: Array) -> Array:
        knots = np.arange(-1, self.size + 2)
        from_differences = np.linalg.pinv(np.diff(np.eye(len(knots)), 2, axis=0))
        # The curve then has a prior variance of about one, on average over the range.
        from_differences /= np.sqrt((from_differences[1:-1] ** 2).sum(1).mean())
        position = self.columns.to_unit_interval(x, self.columns.continuous)[..., None] * self.size
        near = jnp.maximum(2 - jnp.abs(position - knots), 0)
        b_splines = (near**3 - 4 * jnp.maximum(near - 1, 0) ** 3) / 6
        return (b_splines @ from_differences).reshape(len(x), -1)

    def variances(self, hyper: Array) -> Array:
        return jnp.repeat(jnp.exp(2 * hyper), self.size + 1)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class HilbertGP(Basis):
    """A squared-exponential process: joint in two covariates, and otherwise a sum over them."""

    @property
    def _dimension(self) -> int:
        return 2 if self._width == 2 else 1

    @property
    def _num_processes(self) -> int:
        return self._width // self._dimension

    @property
    def num_features(self) -> int:
        return self._num_processes * self.size**self._dimension

    @property
    def _hyper_sizes(self) -> tuple[int, int]:
        return self._num_processes, self._width

    def features(self, x: Array) -> Array:
        position = 2 * self.columns.to_unit_interval(x, self.columns.continuous) - 1
        position = position.reshape(len(x), -1, self._dimension)
        return eigenfunctions(position, _GP_BOUNDARY, self.size).reshape(len(x), -1)

    def variances(self, hyper: Array) -> Array:
        def spectrum(amplitude: Array, lengths: Array) -> Array:
            return diag_spectral_density_squared_exponential(
                amplitude**2, lengths, _GP_BOUNDARY, self.size, self._dimension
            )

        amplitudes, lengths = jnp.split(jnp.exp(hyper), [self._num_processes])
        spectra = jax.vmap(spectrum)(amplitudes, lengths.reshape(-1, self._dimension))
        return spectra.ravel() + _MIN_VARIANCE
