"""Logit and probit stick-breaking (thesis 2.3.4)."""

from typing import ClassVar

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array
from scipy.special import ndtri

from numpyro_bnp.data.training import Weights
from numpyro_bnp.distributions.labels import LogitStickLabels, ProbitStickLabels
from numpyro_bnp.families.bases import Basis, validate_basis
from numpyro_bnp.families.family import Family
from numpyro_bnp.families.priors import check_numbers
from numpyro_bnp.families.protocols import Sites
from numpyro_bnp.models.conditional import ConditionalModel, build_standard_normals
from numpyro_bnp.models.schedules import ConditionalSchedule
from numpyro_bnp.weights.linked import LOG_SLOPE_SCALE, Linked
from numpyro_bnp.weights.process import Named, Parameters

_MEDIAN_SLOPE_NORM = 3.0  # the approximate norm of a stick's standardized slopes


class _LinkedSticks(ConditionalModel):
    default_truncation = 20
    schedule = ConditionalSchedule(birth_deaths=0.25, steps=10.0)
    link: ClassVar[str]
    concentration: float

    def __init__(
        self,
        *,
        stick_basis: str = "linear",
        basis: str = "linear",
        family: Family | None = None,
        weights: Weights = None,
        concentration: float = 1.0,
        truncation: int | None = None,
    ) -> None:
        super().__init__(family, weights, basis, truncation)
        self.stick_basis = validate_basis("stick_basis", stick_basis)
        check_numbers(f"{type(self).__name__}'s concentration", concentration, 0)
        self.concentration = float(concentration)

    def build_schedule(self, num_rows: int) -> ConditionalSchedule:
        """Run HMC and birth-death moves less often on large data, where they dominate the cost."""
        fraction = float(np.clip(500 / num_rows, 0.1, 1))
        return self.schedule._replace(
            birth_deaths=self.schedule.birth_deaths * fraction**0.5, trajectories=fraction
        )

    def build_weight_process(self) -> Linked:
        alpha, width = self.concentration, max(1, self.weight_scaling.num_covariates)
        intercept = -np.log(alpha) if self.link == "logit" else ndtri(1 / (1 + alpha))
        log_scale = np.log(_MEDIAN_SLOPE_NORM / np.sqrt(width))
        basis = Basis.from_kind(self.stick_basis, self.columns)
        return Linked(basis, np.array(intercept), np.array(log_scale), self.link)

    def sample_weights(self, x: Array) -> dist.CategoricalLogits:
        process = self.build_weight_process()
        slopes = numpyro.sample(
            "stick_scale", dist.LogNormal(process.log_slope_scale, LOG_SLOPE_SCALE)
        )
        mean, scale = process.prior(
            jnp.append(jnp.log(slopes), process.basis.sample_hyper("stick"))
        )
        with self.components():
            coef = mean + scale * numpyro.sample("stick_coef", build_standard_normals(len(mean)))
        labels = LogitStickLabels if self.link == "logit" else ProbitStickLabels
        return labels((coef[:-1] @ process.inputs(x)).T)

    def get_weight_values(self, parameters: Parameters) -> Sites:
        mean, scale = self.build_weight_process().prior(parameters.shared["hyper"])
        return {"stick_coef": (parameters.component_params["coef"] - mean) / scale}

    def get_shared_values(self, shared: Named) -> Sites:
        of_basis = self.build_weight_process().basis.get_hyper_values(
            "stick", shared["hyper"][..., 1:]
        )
        return {"stick_scale": np.e ** shared["hyper"][..., 0]} | of_basis


class LogitStickBreaking(_LinkedSticks):
    r"""Mixture of regressions whose sticks are logistic regressions on x (thesis 2.3.4).

    .. math::
        f(y \mid x) = \sum_j f(y \mid x, \theta_j) \, v_j(x) \prod_{l<j} (1 - v_l(x)), \qquad
        v_j(x) = \frac{1}{1 + e^{-\eta_j(x)}}

    Each stick has its own predictor eta, with normal coefficients.
    Pass the model to `bnp.fit`, or call it as the NumPyro model `model(x, y)`.

    Args:
        stick_basis: The form of each stick's predictor: "linear" (the default), "spline" or "gp".
        basis: The form of each regression: "linear" (the default), "spline" or "gp".
        family: The regression in each cluster; by default it is chosen from the type of y.
        weights: A formula or a list of the covariates on which the weights depend; by default
            those of the regressions.
        concentration: A positive number, 1 by default. The prior median of a stick is
            1 / (1 + concentration).
        truncation: The number of components. If omitted, `fit` chooses it, and the NumPyro model
            has 20.

    Raises:
        TypeError: If an argument has an unsupported type.
        ValueError: If an argument is outside its allowed values.

    Example:
        >>> x = np.linspace(0, 1, 20)
        >>> y = np.sin(6 * x)
        >>> model = bnp.LogitStickBreaking(truncation=5).with_priors_from(x, y)
        >>> trace = numpyro.handlers.trace(numpyro.handlers.seed(model, 0)).get_trace(x)
        >>> trace["cluster"]["fn"].probs.shape  # the weights at each row
        (20, 5)
    """

    link = "logit"


class ProbitStickBreaking(_LinkedSticks):
    r"""Mixture of regressions whose sticks are probit regressions on x (thesis 2.3.4).

    .. math::
        f(y \mid x) = \sum_j f(y \mid x, \theta_j) \, v_j(x) \prod_{l<j} (1 - v_l(x)), \qquad
        v_j(x) = \Phi(\eta_j(x))

    Each stick has its own predictor eta, with normal coefficients.
    Pass the model to `bnp.fit`, or call it as the NumPyro model `model(x, y)`.

    Args:
        stick_basis: The form of each stick's predictor: "linear" (the default), "spline" or "gp".
        basis: The form of each regression: "linear" (the default), "spline" or "gp".
        family: The regression in each cluster; by default it is chosen from the type of y.
        weights: A formula or a list of the covariates on which the weights depend; by default
            those of the regressions.
        concentration: A positive number, 1 by default. The prior median of a stick is
            1 / (1 + concentration).
        truncation: The number of components. If omitted, `fit` chooses it, and the NumPyro model
            has 20.

    Raises:
        TypeError: If an argument has an unsupported type.
        ValueError: If an argument is outside its allowed values.

    Example:
        >>> x = np.linspace(0, 1, 20)
        >>> y = np.sin(6 * x)
        >>> model = bnp.ProbitStickBreaking(truncation=5).with_priors_from(x, y)
        >>> trace = numpyro.handlers.trace(numpyro.handlers.seed(model, 0)).get_trace(x)
        >>> trace["cluster"]["fn"].probs.shape  # the weights at each row
        (20, 5)
    """

    link = "probit"
