"""Kernel stick-breaking and the order-based DDP, whose sticks have centers in x (thesis 2.3.4)."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array

from numpyro_bnp.data.training import Weights
from numpyro_bnp.distributions.labels import KernelStickLabels, StickLabels
from numpyro_bnp.distributions.sticks import LogStickBreakingTransform, sticks_from_log_weights
from numpyro_bnp.families.family import Family
from numpyro_bnp.families.priors import check_numbers
from numpyro_bnp.families.protocols import Sites
from numpyro_bnp.models import parts
from numpyro_bnp.models.beta_weights import BetaWeightsModel
from numpyro_bnp.models.schedules import ConditionalSchedule
from numpyro_bnp.weights import kernel_sticks
from numpyro_bnp.weights.kernel_sticks import CENTER_SCALE, LOG_WIDTH_SCALE, KernelSticks
from numpyro_bnp.weights.ordered import Ordered
from numpyro_bnp.weights.process import Parameters

# Multiplied by sqrt(num_covariates), so that a kernel covers a similar fraction of the rows.
_MEDIAN_WIDTHS = {"gaussian": 1.0, "box": 1.7, "ball": 1.7}
_SPACING = 0.15  # multiplied by the number of covariates


class _LocatedSticks(BetaWeightsModel):
    """The base class of models whose sticks have centers. Centers and widths are standardized."""

    default_truncation = 32
    schedule = ConditionalSchedule(birth_deaths=1.0, steps=12.0)

    def sample_centers(self) -> Array:
        prior = dist.Normal(jnp.zeros(self.weight_scaling.num_covariates), CENTER_SCALE)
        with self.components():
            return numpyro.sample("stick_center", prior.to_event(1))

    def get_weight_values(self, parameters: Parameters) -> Sites:
        log_weights = LogStickBreakingTransform()(parameters.component_params["logit"][:-1])
        return {"log_weights": log_weights, "stick_center": parameters.component_params["center"]}


class KernelStickBreaking(_LocatedSticks):
    r"""Mixture of regressions whose Beta sticks are scaled by kernels in x (thesis 2.3.4).

    .. math::
        f(y \mid x) = \sum_j f(y \mid x, \theta_j) \, v_j(x) \prod_{l<j} (1 - v_l(x)), \qquad
        v_j(x) = v_j K(x; \psi_j)

    Each kernel K has a center and a width, in standardized units, and a maximum of 1.
    Pass the model to `bnp.fit`, or call it as the NumPyro model `model(x, y)`.

    Args:
        kernel: "gaussian" (the default) or "box", with a width for each covariate, or "ball",
            with a radius.
        family: The regression in each cluster; by default it is chosen from the type of y.
        weights: A formula or a list of the covariates on which the weights depend; by default
            those of the regressions.
        concentration: A positive number, 1 by default, or a `dist.Gamma` prior, which mixes more
            slowly.
        discount: The Pitman-Yor discount, in [0, 1); 0 by default.
        basis: The form of each regression: "linear" (the default), "spline" or "gp".
        truncation: The number of components. If omitted, `fit` chooses it, and the NumPyro model
            has 32.

    Raises:
        TypeError: If an argument has an unsupported type.
        ValueError: If an argument is outside its allowed values.

    Example:
        >>> x = np.linspace(0, 1, 20)
        >>> y = np.sin(6 * x)
        >>> model = bnp.KernelStickBreaking(kernel="box", truncation=5).with_priors_from(x, y)
        >>> trace = numpyro.handlers.trace(numpyro.handlers.seed(model, 0)).get_trace(x)
        >>> trace["stick_center"]["value"].shape, trace["cluster"]["fn"].probs.shape
        ((5, 1), (20, 5))
    """

    def __init__(
        self,
        *,
        kernel: str = "gaussian",
        family: Family | None = None,
        weights: Weights = None,
        concentration: parts.Concentration | None = None,
        discount: float = 0.0,
        basis: str = "linear",
        truncation: int | None = None,
    ) -> None:
        super().__init__(family, weights, basis, truncation, concentration, discount)
        if kernel not in kernel_sticks.KERNELS:
            raise ValueError(f"kernel must be one of {kernel_sticks.KERNELS}, not {kernel!r}")
        self.kernel = kernel

    def build_weight_process(self) -> KernelSticks:
        count = self.weight_scaling.num_covariates
        default = np.log(_MEDIAN_WIDTHS[self.kernel] * np.sqrt(max(count, 1)))
        log_width = np.full(1 if self.kernel == "ball" else count, default)
        return KernelSticks(self.beta_sticks(), np.zeros(count), log_width, self.kernel)

    def sample_weights(self, x: Array) -> dist.CategoricalLogits:
        log_weights, center = self.sample_log_weights(), self.sample_centers()
        with self.components():
            prior = dist.LogNormal(self.build_weight_process().log_width, LOG_WIDTH_SCALE)
            width = numpyro.sample("stick_width", prior.to_event(1))
        log_kernels = kernel_sticks.log_kernels(self.kernel, center[:-1], width[:-1], x.T)
        return KernelStickLabels(log_weights, log_kernels.T)

    def get_weight_values(self, parameters: Parameters) -> Sites:
        width = jnp.exp(parameters.component_params["log_width"])
        return super().get_weight_values(parameters) | {"stick_width": width}


class OrderBasedDDP(_LocatedSticks):
    r"""Mixture of regressions whose DP sticks are ordered by distance from x (thesis 2.3.4).

    .. math::
        f(y \mid x) = \sum_j f(y \mid x, \theta_j) \, v_j \prod_{l : d_l(x) < d_j(x)} (1 - v_l),
        \qquad d_j(x) = \lVert x - c_j \rVert^2 + j \cdot \text{spacing}

    The sticks v_j are Beta(1, concentration), and x and the centers c_j are standardized.
    Pass the model to `bnp.fit`, or call it as the NumPyro model `model(x, y)`.

    Args:
        spacing: The positive increment in squared distance from one component to the next.
            Smaller values make the weights more local. By default 0.15 times the number of
            covariates in `weights`.
        family: The regression in each cluster; by default it is chosen from the type of y.
        weights: A formula or a list of the covariates on which the weights depend; by default
            those of the regressions.
        concentration: A positive number, 1 by default, or a `dist.Gamma` prior, which mixes more
            slowly.
        basis: The form of each regression: "linear" (the default), "spline" or "gp".
        truncation: The number of components. If omitted, `fit` chooses it, and the NumPyro model
            has 32.

    Raises:
        TypeError: If an argument has an unsupported type.
        ValueError: If an argument is outside its allowed values.

    Example:
        >>> x = np.linspace(0, 1, 20)
        >>> y = np.sin(6 * x)
        >>> model = bnp.OrderBasedDDP(spacing=0.1, truncation=5).with_priors_from(x, y)
        >>> trace = numpyro.handlers.trace(numpyro.handlers.seed(model, 0)).get_trace(x)
        >>> trace["cluster"]["fn"].probs.shape  # the weights at each row
        (20, 5)
    """

    def __init__(
        self,
        *,
        spacing: float | None = None,
        family: Family | None = None,
        weights: Weights = None,
        concentration: parts.Concentration | None = None,
        basis: str = "linear",
        truncation: int | None = None,
    ) -> None:
        super().__init__(family, weights, basis, truncation, concentration)
        check_numbers("spacing", spacing, 0)
        self.spacing = spacing

    def build_weight_process(self) -> Ordered:
        count = self.weight_scaling.num_covariates
        spacing = _SPACING * max(count, 1) if self.spacing is None else self.spacing
        return Ordered(self.beta_sticks(), np.zeros(count), np.array(spacing, float))

    def sample_weights(self, x: Array) -> dist.CategoricalLogits:
        log_taken, log_left = sticks_from_log_weights(self.sample_log_weights())
        center = self.sample_centers()[:-1]
        depth = self.build_weight_process().spacing * np.arange(len(center))
        order = jnp.argsort(((x[:, None] - center) ** 2).sum(-1) + depth, axis=-1)
        in_order = StickLabels(log_taken[order], log_left[order]).logits
        indices = jnp.column_stack([jnp.argsort(order, axis=-1), jnp.full(len(x), len(center))])
        return dist.CategoricalLogits(jnp.take_along_axis(in_order, indices, axis=-1))
