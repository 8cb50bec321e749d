"""The base class of the conditional models whose weights are built from Beta sticks."""

import numpy as np
import numpyro
import numpyro.distributions as dist
from jaxtyping import Array

from numpyro_bnp.data.training import Weights
from numpyro_bnp.distributions.sticks import StickBreakingLogWeights
from numpyro_bnp.families.family import Family
from numpyro_bnp.families.priors import check_numbers
from numpyro_bnp.families.protocols import Sites
from numpyro_bnp.models import parts
from numpyro_bnp.models.conditional import ConditionalModel
from numpyro_bnp.weights.beta_sticks import BetaSticks
from numpyro_bnp.weights.process import Named


class BetaWeightsModel(ConditionalModel):
    def __init__(
        self,
        family: Family | None,
        weights: Weights,
        basis: str,
        truncation: int | None,
        concentration: parts.Concentration | None,
        discount: float = 0.0,
        sticks: dist.Beta | None = None,
    ) -> None:
        super().__init__(family, weights, basis, truncation)
        self.discount = parts.validate_discount(discount)
        given = 1.0 if concentration is None else concentration
        self.concentration = parts.validate_concentration("concentration", given)
        self.sticks: tuple[np.ndarray, ...] | None = None
        if sticks is not None:
            if concentration is not None or discount:
                raise ValueError(
                    "sticks replaces concentration and discount: give one or the other. "
                    f"Got sticks with concentration={concentration!r} and discount={discount!r}"
                )
            self.concentration, self.sticks = 0.0, _validate_shapes(sticks)

    def beta_sticks(self) -> BetaSticks:
        first, second = self.sticks or (np.array([1 - self.discount]), np.zeros(1))
        hyper = parts.build_concentration_hyper(self.concentration, ())
        return BetaSticks(first.copy(), second.copy(), np.array(self.discount), hyper)

    def sample_log_weights(self) -> Array:
        size = self.num_components
        if self.sticks is None:
            return parts.sample_sticks("", self.concentration, size, self.discount)
        shapes = (shape.take(np.arange(size - 1), mode="clip") for shape in self.sticks)
        return numpyro.sample("log_weights", StickBreakingLogWeights.from_betas(*shapes))

    def get_shared_values(self, shared: Named) -> Sites:
        learned = isinstance(self.concentration, dist.Gamma)
        return {"concentration": shared["concentration"]} if learned else {}


def _validate_shapes(sticks: dist.Beta) -> tuple[np.ndarray, ...]:
    if not isinstance(sticks, dist.Beta):
        raise TypeError(f"sticks must be a dist.Beta, not {sticks!r}")
    shapes = np.broadcast_arrays(sticks.concentration1, sticks.concentration0)
    for shape in shapes:
        check_numbers("each shape of sticks", shape, 1)
    return tuple(np.array(shape, float, ndmin=1) for shape in shapes)
