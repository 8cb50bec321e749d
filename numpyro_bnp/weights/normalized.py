"""The moves of normalized weights: their order, their empty tail, and births."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import logsumexp
from jax.scipy.stats import norm
from jaxtyping import Array

from numpyro_bnp.mcmc.categorical import sample_categorical
from numpyro_bnp.mcmc.metropolis import swap_neighbours
from numpyro_bnp.utils.log_space import LOG_ZERO
from numpyro_bnp.utils.pytrees import take, tree_where
from numpyro_bnp.utils.variates import Key, fold_in, log_uniform, split, standard_normal, uniform
from numpyro_bnp.weights.normalized_prior import BREAK, NormalizedPrior, log_later, to_stick_logits
from numpyro_bnp.weights.process import (
    BirthPair,
    Parameters,
    Rows,
    find_empty_tail,
    gather_by_label,
    tree_insert,
    tree_remove,
)

# The mean and deviation of a new component's log odds against the others, at the anchor row.
_BIRTH_ODDS = -0.5, 2.0
_BIRTH_SCALE = 1.0
_SWAP_ROUNDS = 4


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Normalized(NormalizedPrior):
    def update_given_labels(
        self, key: Key, parameters: Parameters, rows: Rows, labels: Array
    ) -> tuple[Parameters, Array]:
        swap_key, key = split(key)
        indices = parameters.indices

        def swap(index: Array, order: Array) -> Array:
            def log_gains(partner: Array) -> Array:
                before, after = jax.vmap(
                    lambda order: self.log_prior_by_index(parameters.reorder(order))
                )(jnp.stack([order, order[partner]]))
                return after - before

            return order[swap_neighbours(fold_in(swap_key, index), len(indices), log_gains)]

        order = lax.fori_loop(0, _SWAP_ROUNDS, swap, indices)
        labels = jnp.zeros_like(indices).at[order].set(indices)[labels]
        return self._refresh_tail(key, parameters.reorder(order), rows, labels), order

    def _refresh_tail(
        self, key: Key, parameters: Parameters, rows: Rows, labels: Array
    ) -> Parameters:
        """Propose a concentration, and all that follows the occupied components, from the prior."""
        keys, size = split(key, 3), len(parameters.indices)
        tail = find_empty_tail(rows.counts(labels, size))
        logits = to_stick_logits(parameters.component_params["log_weight"])
        concentration = parameters.shared["concentration"]
        proposal = parameters.with_shared(
            concentration=self.sticks.learn(keys[0], concentration, logits, ~tail[:-1])
        )
        fresh = self.draw_component_params(keys[1], proposal.shared, size)
        log_weight = BREAK(jnp.where(tail[:-1], to_stick_logits(fresh["log_weight"]), logits))
        params = tree_where(tail, fresh, parameters.component_params) | {"log_weight": log_weight}
        proposal = proposal._replace(component_params=params)
        before, after = (
            rows.total(gather_by_label(self.log_weights(each, rows.inputs), labels))
            for each in (parameters, proposal)
        )
        return tree_where(log_uniform(keys[2]) < after - before, proposal, parameters)

    def choose_index(self, key: Key, size: int) -> Array:
        return (uniform(key) * (size - 1)).astype(jnp.int32)

    def log_prior_by_birth_index(self, small: Parameters, log_weight: Array) -> Array:
        """Return the sticks' prior density with a new component of this weight at each index."""
        retained = small.component_params["log_weight"][:-1]
        later = jnp.append(log_later(retained), LOG_ZERO)
        logits = [
            retained - jnp.logaddexp(later, log_weight),
            log_weight - jnp.logaddexp(later, retained),
            jnp.roll(retained - later, 1).at[0].set(0),
        ]
        before, at, after = self.sticks.log_kernel(small.shared["concentration"], jnp.stack(logits))
        earlier = jnp.tri(len(retained), k=-1, dtype=before.dtype)
        return earlier @ before + at + earlier.T @ after

    def _compute_center_proposal(
        self, small: Parameters, at: Array, log_precision: Array
    ) -> tuple[Array, Array]:
        """Return the mean and scale for a new component's center.

        At the mean its kernel has the others' slope at the row. With any other slope it would rule
        over half of the data.
        """
        x, precision = self.continuous(at).T, jnp.exp(self.log_precision(small))
        slope = jax.nn.softmax(self.scores(small, at)[:, 0]) @ (
            precision * (small.component_params["center"] - x)
        )
        return x[0] + slope * jnp.exp(-log_precision), _BIRTH_SCALE * jnp.exp(-log_precision / 2)

    def propose_birth(self, key: Key, small: Parameters, at: Array) -> BirthPair:
        """Center a kernel near the row, and leave the others' weights in the same ratios."""
        keys = split(key, 4)
        new = small._replace(
            component_params=take(self.draw_component_params(keys[0], small.shared, 2), slice(1))
        )
        mean, scale = self._compute_center_proposal(small, at, self.log_precision(new)[0])
        center = mean + scale * standard_normal(keys[1], (1, len(mean)))
        new = new.with_component_params(center=center, log_weight=jnp.zeros(1))
        odds = _BIRTH_ODDS[0] + _BIRTH_ODDS[1] * standard_normal(keys[2], ())
        log_weight = odds + logsumexp(self.scores(small, at)) - self.scores(new, at)[0, 0]
        index = sample_categorical(keys[3], self.log_prior_by_birth_index(small, log_weight))
        params = tree_insert(
            small.component_params,
            index,
            take(new.component_params, 0) | {"log_weight": log_weight},
        )
        return BirthPair(small, small._replace(component_params=params), index)

    def without(self, key: Key, big: Parameters, index: Array) -> BirthPair:
        fresh = self.draw_component_params(key, big.shared, len(big.indices))
        log_weight = (
            big.component_params["log_weight"][-1]
            + fresh["log_weight"][-1]
            - fresh["log_weight"][-2]
        )
        last = take(fresh, -1) | {"log_weight": log_weight}
        return BirthPair(
            big._replace(component_params=tree_remove(big.component_params, index, last)),
            big,
            index,
        )

    def log_stick_ratio(self, small: Parameters, others: Parameters, log_weight: Array) -> Array:
        """Return the sticks' term in the ratio of a move that inserts a component into `others`."""
        # The last stick of the small side is a proposal from the prior, up to its constant.
        logits = to_stick_logits(small.component_params["log_weight"])
        last = self.sticks.log_density(small.shared["concentration"], logits)[-1]
        big = logsumexp(self.log_prior_by_birth_index(others, log_weight))
        return big + last - self.log_prior_by_index(small).sum()

    def log_birth_ratio(self, pair: BirthPair, at: Array) -> Array:
        small, big, index = pair
        sticks = self.log_stick_ratio(small, small, big.component_params["log_weight"][index])
        odds = self.scores(big, at)[index, 0] - logsumexp(self.scores(small, at))
        aim = self._compute_center_proposal(small, at, self.log_precision(big)[index])
        proposal = norm.logpdf(big.component_params["center"][index], *aim).sum()
        proposal += norm.logpdf(odds, *_BIRTH_ODDS) + np.log(len(small.indices) - 1)
        return sticks + self.log_center_prior(big)[index] - proposal
