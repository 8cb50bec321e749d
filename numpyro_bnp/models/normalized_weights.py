"""The regression model with normalized weights (thesis chapter 6)."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array

from numpyro_bnp.data.columns import Columns
from numpyro_bnp.data.training import Weights
from numpyro_bnp.distributions.labels import NormalizedWeightsLabels
from numpyro_bnp.families.covariates import DiagonalGaussian
from numpyro_bnp.families.family import Family
from numpyro_bnp.families.priors import as_vector, check_numbers
from numpyro_bnp.families.protocols import Sites
from numpyro_bnp.models import parts
from numpyro_bnp.models.beta_weights import BetaWeightsModel
from numpyro_bnp.models.schedules import ConditionalSchedule
from numpyro_bnp.weights.normalized import Normalized
from numpyro_bnp.weights.normalized_prior import LOG_RATE_SCALE
from numpyro_bnp.weights.process import Named, Parameters

# In standardized units.
_SHAPE = 2.0
_MEDIAN_RATE = 0.05  # multiplied by the number of continuous covariates
_CENTER_VARIANCE = 2.0  # times an inverse Gamma(shape, 1) variate


class NormalizedWeights(BetaWeightsModel):
    r"""Mixture of regressions with normalized kernel weights (thesis chapter 6).

    .. math::
        f(y \mid x) = \sum_j w_j(x) f(y \mid x, \theta_j), \qquad
        w_j(x) = \frac{w_j K(x; \psi_j)}{\sum_l w_l K(x; \psi_l)}

    The w_j are stick-breaking weights. K is a product of normal densities for the continuous
    covariates, and of categorical probabilities for categorical and two-valued columns.
    Pass the model to `bnp.fit`, or call it as the NumPyro model `model(x, y)`.

    Args:
        family: The regression in each cluster; by default it is chosen from the type of y.
        weights: A formula or a list of the covariates on which the weights depend; by default
            those of the regressions.
        covariates: A `DiagonalGaussian` prior for the kernels of the continuous covariates.
        bandwidth: "component" (the default) for separate variances in each kernel, or "shared"
            for one set of variances in all.
        level_concentration: The concentration of the symmetric Dirichlet prior on a categorical
            covariate's probabilities; 0.5 by default.
        concentration: A positive number, 1 by default, or a `dist.Gamma` prior, which mixes more
            slowly.
        discount: The Pitman-Yor discount, in [0, 1); 0 by default.
        sticks: A `dist.Beta` prior for the sticks, instead of `concentration` and `discount`. If
            its shapes are vectors, their last entries apply to all later sticks.
        basis: The form of each regression: "linear" (the default), "spline" or "gp".
        truncation: The number of components. If omitted, `fit` chooses it, and the NumPyro model
            has 32.

    Raises:
        TypeError: If an argument has an unsupported type.
        ValueError: If an argument is outside its allowed values.

    Example:
        >>> x = np.linspace(0, 1, 20)
        >>> y = np.sin(6 * x)
        >>> model = bnp.NormalizedWeights(truncation=5).with_priors_from(x, y)
        >>> trace = numpyro.handlers.trace(numpyro.handlers.seed(model, 0)).get_trace(x)
        >>> trace["cluster"]["fn"].probs.shape  # the weights at each row
        (20, 5)
    """

    default_truncation = 32
    schedule = ConditionalSchedule(birth_deaths=1.0, steps=40.0, splits=0.25)

    def __init__(
        self,
        *,
        family: Family | None = None,
        weights: Weights = None,
        covariates: DiagonalGaussian | None = None,
        bandwidth: str = "component",
        level_concentration: float = 0.5,
        concentration: parts.Concentration | None = None,
        discount: float = 0.0,
        sticks: dist.Beta | None = None,
        basis: str = "linear",
        truncation: int | None = None,
    ) -> None:
        super().__init__(family, weights, basis, truncation, concentration, discount, sticks)
        if not isinstance(covariates, DiagonalGaussian | None):
            raise TypeError(f"covariates must be a DiagonalGaussian(), not {covariates!r}")
        if bandwidth not in ("component", "shared"):
            raise ValueError(f"bandwidth must be 'component' or 'shared', not {bandwidth!r}")
        check_numbers("level_concentration", level_concentration, 0)
        self.covariates, self.bandwidth = covariates or DiagonalGaussian(), bandwidth
        self.level_concentration = float(level_concentration)

    @property
    def kernel_columns(self) -> Columns:
        return self.columns

    def get_kernel_units(self) -> tuple[np.ndarray, np.ndarray]:
        index = np.array(self.kernel_columns.continuous, int)
        return self.weight_scaling.center[index], self.weight_scaling.scale[index]

    def build_weight_process(self) -> Normalized:
        prior, (center, scale) = self.covariates, self.get_kernel_units()

        def given(name: str, default: np.ndarray | float) -> np.ndarray:
            value = getattr(prior, name)
            label = f"DiagonalGaussian's {name}, for the continuous covariates,"
            return as_vector(label, default if value is None else value, len(scale)).copy()

        return Normalized(
            self.beta_sticks(),
            self.kernel_columns,
            (given("mean", center) - center) / scale,
            given("shape", _SHAPE),
            np.log(given("rate", _MEDIAN_RATE * len(scale) * scale**2) / scale**2),
            np.array(prior.rate is None),
            -np.log(given("precision", 1 / _CENTER_VARIANCE)),
            np.array(prior.precision is not None),
            np.array(self.level_concentration),
            self.bandwidth == "shared",
        )

    def sample_weights(self, x: Array) -> dist.CategoricalLogits:
        process, log_weights = self.build_weight_process(), self.sample_log_weights()
        log_weights = jnp.broadcast_to(log_weights, (len(x), self.num_components))
        for index, levels in enumerate(process.columns.levels(x)):
            with self.components():
                prior = dist.Dirichlet(jnp.full(levels.shape[1], self.level_concentration))
                probabilities = numpyro.sample(f"level_probabilities_{index}", prior)
            log_weights += levels @ jnp.log(probabilities).T
        if not process.columns.continuous:
            return dist.CategoricalLogits(log_weights)
        center, scale = self.get_kernel_units()
        mean, variance = self._sample_kernels(process)
        kernel = dist.Normal((mean - center) / scale, jnp.sqrt(variance) / scale).to_event(1)
        return NormalizedWeightsLabels(
            log_weights, kernel, x[:, np.array(process.columns.continuous)]
        )

    def _sample_kernels(self, process: Normalized) -> tuple[Array, Array]:
        center, scale = self.get_kernel_units()
        rate = np.exp(process.log_rate) * scale**2
        if process.learns_rate:
            prior = dist.LogNormal(np.log(rate), LOG_RATE_SCALE).to_event(1)
            rate = numpyro.sample("covariate_rate", prior)
        variance_prior = dist.InverseGamma(process.shape, rate).to_event(1)
        if process.shares_bandwidths:
            variance = numpyro.sample("covariate_variance", variance_prior)
        with self.components():
            if not process.shares_bandwidths:
                variance = numpyro.sample("covariate_variance", variance_prior)
            ratio = np.exp(process.log_variance_factor) * (
                1 if process.variance_follows_rate else scale**2 / rate
            )
            location = dist.Normal(center + scale * process.mean, jnp.sqrt(variance * ratio))
            return numpyro.sample("covariate_mean", location.to_event(1)), variance

    def get_weight_values(self, parameters: Parameters) -> Sites:
        process, (center, scale) = self.build_weight_process(), self.get_kernel_units()
        sites = {"log_weights": parameters.component_params["log_weight"]}
        for index, levels in enumerate(process.log_levels(parameters)):
            sites[f"level_probabilities_{index}"] = jnp.exp(levels)
        if len(scale):
            sites["covariate_mean"] = center + scale * parameters.component_params["center"]
            if not process.shares_bandwidths:
                sites["covariate_variance"] = scale**2 * jnp.exp(-process.log_precision(parameters))
        return sites

    def get_shared_values(self, shared: Named) -> Sites:
        sites, (_, scale) = super().get_shared_values(shared), self.get_kernel_units()
        if len(scale) and self.covariates.rate is None:
            sites["covariate_rate"] = scale**2 * np.e ** shared["log_rate"]
        if len(scale) and self.bandwidth == "shared":
            log_variance = shared["log_rate"] - shared["sharpness"]
            sites["covariate_variance"] = scale**2 * np.e**log_variance
        return sites
