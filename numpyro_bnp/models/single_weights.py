"""The dependent Dirichlet process with weights that ignore x (thesis 2.3.3, 5.2.1)."""

from dataclasses import replace

from numpyro_bnp.data.columns import Columns
from numpyro_bnp.families.family import Family
from numpyro_bnp.models import parts
from numpyro_bnp.models.normalized_weights import NormalizedWeights
from numpyro_bnp.models.schedules import ConditionalSchedule


class SingleWeightsDDP(NormalizedWeights):
    r"""Dependent Dirichlet process whose weights are constant in x (thesis 2.3.3, 5.2.1).

    It is a DP or Pitman-Yor mixture of regression curves, with stick-breaking weights w_j:

    .. math::
        f(y \mid x) = \sum_j w_j f(y \mid x, \theta_j)

    Categorical covariates in the formula give the ANOVA DDP.
    Pass the model to `bnp.fit`, or call it as the NumPyro model `model(x, y)`.

    Args:
        basis: The form of each regression: "linear" (the default), "spline" or "gp".
        family: The regression in each cluster; by default it is chosen from the type of y.
        concentration: A positive number, or a `dist.Gamma` prior; Gamma(1, 1) by default.
        discount: The Pitman-Yor discount, in [0, 1); 0 by default.
        truncation: The number of components. If omitted, `fit` chooses it, and the NumPyro model
            has 32.

    Raises:
        TypeError: If an argument has an unsupported type.
        ValueError: If an argument is outside its allowed values.

    Example:
        >>> x = np.linspace(0, 1, 20)
        >>> y = np.sin(6 * x)
        >>> model = bnp.SingleWeightsDDP(truncation=5).with_priors_from(x, y)
        >>> trace = numpyro.handlers.trace(numpyro.handlers.seed(model, 0)).get_trace(x)
        >>> weights = trace["cluster"]["fn"].probs
        >>> np.allclose(weights[0], weights[-1])
        True
    """

    schedule = ConditionalSchedule(birth_deaths=1.0, steps=6.0, splits=0.5)

    def __init__(
        self,
        *,
        basis: str = "linear",
        family: Family | None = None,
        concentration: parts.Concentration | None = None,
        discount: float = 0.0,
        truncation: int | None = None,
    ) -> None:
        super().__init__(
            family=family,
            concentration=parts.validate_concentration("concentration", concentration),
            discount=discount,
            basis=basis,
            truncation=truncation,
        )

    @property
    def kernel_columns(self) -> Columns:
        return replace(self.columns, continuous=(), categories=())
