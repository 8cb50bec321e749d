"""The enriched Dirichlet process mixture (thesis 4.3)."""

from typing import Any, Literal

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import logsumexp
from jaxtyping import Array

from numpyro_bnp.conjugate.base import Independent
from numpyro_bnp.data.scaling import Scaling
from numpyro_bnp.data.training import Weights
from numpyro_bnp.families.family import Family
from numpyro_bnp.families.protocols import Sites
from numpyro_bnp.models import joint, parts
from numpyro_bnp.models.joint_dp import JointDPMixture
from numpyro_bnp.models.nested_prior import Prior, Slots
from numpyro_bnp.utils.pytrees import Static, take


class EDPMixture(joint.JointModel):
    r"""Enriched Dirichlet process (EDP) mixture of regressions (thesis 4.3).

    Each regression has its own DP mixture for x. Covariate clusters l are nested in response
    clusters j, so a complicated distribution of x does not fragment the regression:

    .. math::
        f(x, y) = \sum_j w_j f(y \mid x, \theta_j) \sum_l w_{l \mid j} K(x; \psi_{l \mid j})

    Both levels have stick-breaking weights. With no covariates this is `JointDPMixture`. Pass the
    model to `bnp.fit`, or call it as the NumPyro model `model(x, y)`.

    Args:
        family: The regression in each cluster; by default it is chosen from the type of y.
        covariates: The covariate kernel K; `MixedKernel()` by default.
        weights: A formula or a list of the covariates that the kernel models, and on which the
            weights therefore depend; by default those of the regressions.
        outer: "response" (the default), or "covariate" to reverse the nesting, so that each
            covariate cluster has its own DP mixture of regressions. That suits a simple x and a
            complicated y.
        concentration: The concentration of the outer clusters: a positive number, or a
            `dist.Gamma` prior; Gamma(1, 1) by default.
        inner_concentration: The concentration of the inner clusters, with the same form and
            default. Each outer cluster draws its own value from a Gamma prior.
        discount: The Pitman-Yor discount of the outer clusters, in [0, 1); 0 by default.
        truncation: The number of outer components and of inner components in each, as a pair or
            as one integer for both. If omitted, `fit` samples the untruncated process, and the
            NumPyro model has (20, 30).

    Raises:
        TypeError: If an argument has an unsupported type.
        ValueError: If an argument is outside its allowed values.

    Example:
        >>> x = np.linspace(0, 1, 20)
        >>> y = np.sin(6 * x)
        >>> model = bnp.EDPMixture(truncation=(5, 3)).with_priors_from(x, y)
        >>> trace = numpyro.handlers.trace(numpyro.handlers.seed(model, 0)).get_trace(x)
        >>> trace["inner_log_weights"]["value"].shape, trace["y"]["value"].shape
        ((5, 3), (20,))
    """

    def __init__(
        self,
        *,
        family: Family | None = None,
        covariates: joint.Covariates | None = None,
        weights: Weights = None,
        outer: Literal["response", "covariate"] = "response",
        concentration: parts.Concentration | None = None,
        inner_concentration: parts.Concentration | None = None,
        discount: float = 0.0,
        truncation: int | tuple[int, int] | None = None,
    ) -> None:
        super().__init__(family, covariates, weights, concentration, discount)
        if outer not in ("response", "covariate"):
            raise ValueError(f"outer must be 'response' or 'covariate', not {outer!r}")
        self.outer = outer
        self.inner_concentration = parts.validate_concentration(
            "inner_concentration", inner_concentration
        )
        self.truncation = parts.validate_nested_truncation(truncation)

    @property
    def is_truncated(self) -> bool:
        return self.truncation is not None

    @property
    def _order(self) -> slice:
        """The slice that reorders [covariates, response] as [inner, outer], and the reverse."""
        return slice(None, None, 1 if self.outer == "response" else -1)

    @property
    def levels(self) -> tuple[str, str]:
        return ("response", "covariate") if self.outer == "response" else ("covariate", "response")

    def simplify(self) -> joint.JointModel:
        if self.scaling.layout.weight_covariates:
            return self
        if self.outer == "covariate":
            raise ValueError("outer='covariate' needs a covariate in weights, but there is none")
        model = JointDPMixture(
            family=self.family,
            concentration=self.concentration,
            discount=self.discount,
            truncation=self.truncation[0] if self.truncation else None,
        )
        model.scaling = self.scaling
        return model

    def grid(self) -> Slots:
        outer, inner = self.truncation or parts.DEFAULT_NESTED_TRUNCATION
        return Slots(outer, outer * inner)

    def choose_initial_slots(self, scaling: Scaling) -> Slots:
        count = len(scaling.layout.weight_covariates)
        if self.outer == "covariate" or self.discount:
            return Slots(64, 96)
        return Slots(32 if count < 4 else 16, 64 if count < 10 else 48)

    def prior(self, scaling: Scaling, max_count: int, num_parents: int) -> Prior:
        inner, outer = self.bases(scaling, max_count)[self._order]
        return Prior(
            Independent((inner,)),
            Independent((outer,)),
            parts.build_concentration_hyper(self.concentration, ()),
            parts.build_concentration_hyper(self.inner_concentration, (num_parents,)),
            self._discount,
            Static(self.outer == "covariate"),
        )

    def sample_mixture(self, scaling: Scaling) -> joint.TruncatedMeasure:
        outer, inner = shape = self.truncation or parts.DEFAULT_NESTED_TRUNCATION
        outer_plate, inner_plate = (f"{level}_component" for level in self.levels)
        log_weights = parts.sample_sticks("", self.concentration, outer, self.discount)
        with numpyro.plate(outer_plate, outer):
            inner_log_weights = parts.sample_sticks("inner_", self.inner_concentration, inner)
        inner_kernel, outer_kernel = self.kernels(scaling)[self._order]
        of_components = parts.sample_atoms(*inner_kernel, inner_plate, shape)
        of_parents = parts.sample_atoms(*outer_kernel, outer_plate, (outer,))
        of_parents = take(of_parents, jnp.arange(outer * inner) // inner)
        covariates, response = [of_components, of_parents][self._order]
        return joint.TruncatedMeasure(
            log_weights[:, None] + inner_log_weights, response, covariates
        )

    def sample_labels(self, mixture: joint.TruncatedMeasure) -> Array:
        logits = mixture.log_weights
        outer = numpyro.sample("cluster", dist.Categorical(logits=logsumexp(logits, axis=1)))
        inner = numpyro.sample("inner_cluster", dist.Categorical(logits=logits[outer]))
        return outer * logits.shape[1] + inner

    def get_site_values(self, scaling: Scaling, draw: Any) -> Sites:
        prior, shape = draw.state.prior, draw.inner_log_weights.shape
        outer, inner = jnp.divmod(draw.state.labels, shape[1])
        sites = {
            "log_weights": draw.log_weights,
            "inner_log_weights": draw.inner_log_weights,
            "cluster": outer,
            "inner_cluster": inner,
        }
        if isinstance(self.concentration, dist.Gamma):
            sites["concentration"] = prior.concentration.value
        if isinstance(self.inner_concentration, dist.Gamma):
            sites["inner_concentration"] = prior.inner_concentration.value
        (inner_kernel, inner_scaling), (outer_kernel, outer_scaling) = self.kernels(scaling)[
            self._order
        ]
        for name, value in inner_kernel.get_site_values(
            inner_scaling, *draw.atoms.components
        ).items():
            sites[name] = value.reshape(*shape, *value.shape[1:])
        sites |= outer_kernel.get_site_values(outer_scaling, *draw.atoms.parents)
        return sites | self.get_hyper_values(scaling, prior.hyper_values)
