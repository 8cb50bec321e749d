"""Delayed acceptance, under a generic family, of moves that its surrogate proposes.

The clusters that change get new atoms from their Laplace approximations, and an importance weight
replaces each one's evidence.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from numpyro_bnp.conjugate.generic import GenericBase
from numpyro_bnp.mcmc.laplace import Cluster, build_laplace_approximation
from numpyro_bnp.utils.variates import Key, fold_in, log_uniform, split, uniform

_MIN_FIRST_STAGE_BOUND = (
    3.0  # the surrogate's log ratio must be worse than this to reject a move by itself
)


class WeightedAtom(NamedTuple):
    atom: Array
    log_prior_ratio: Array  # over the proposal's density
    log_weight: Array  # that, with the likelihood
    surrogate_log_evidence: Array


def compute_importance_weight(
    key: Key, base: GenericBase, rows: Array, membership_mask: Array, atom: Array, is_new: Array
) -> WeightedAtom:
    """Weigh a cluster's atom, or if `is_new` a proposed one. An empty cluster's is a prior draw."""

    def weigh_occupied() -> WeightedAtom:
        cluster = Cluster.from_mask(base, rows, membership_mask)
        shape = build_laplace_approximation(cluster)
        selected = jnp.where(is_new, shape.draw(key), atom)
        logs = jnp.stack([base.log_prior(selected), cluster.log_density(selected)])
        prior_ratio, weight = logs - shape.log_density(selected)
        return WeightedAtom(selected, prior_ratio, weight, shape.surrogate_log_evidence)

    def weigh_empty() -> WeightedAtom:
        return WeightedAtom(jnp.where(is_new, base.draw_prior(key, 1)[0], atom), *jnp.zeros(3))

    return lax.cond(membership_mask.any(), weigh_occupied, weigh_empty)


def run_delayed_acceptance(
    key: Key,
    base: GenericBase,
    rows: Float[Array, "padded width"],
    atoms: Float[Array, "2 size"],
    membership_mask: Callable[[], Bool[Array, "4 padded"]],
    log_ratio: Array,
) -> tuple[Array, Float[Array, "2 size"]]:
    """Decide a move on two clusters, given its log ratio under the surrogate; -inf forbids it.

    `membership_mask` gives the clusters' rows before the move and after it. Returns whether to
    accept, and the atoms to continue with. This is delayed acceptance: the part of the surrogate's
    ratio beyond a random bound is tested first, so most rejections need no Newton steps.
    """
    keys = split(key, 3)
    bound = _MIN_FIRST_STAGE_BOUND / uniform(keys[0])
    late = jnp.clip(log_ratio, -bound, bound)
    early_test, late_test = log_uniform(keys[1], (2,))

    def run_second_stage() -> tuple[Array, Array]:
        def compute_weight(each: tuple) -> tuple:
            index, membership_mask = each
            return compute_importance_weight(
                fold_in(keys[2], index), base, rows, membership_mask, atoms[index % 2], index > 1
            )

        drawn, _, log_weights, log_evidences = lax.map(
            compute_weight, (jnp.arange(4), membership_mask())
        )
        corrections = log_weights - log_evidences
        accept = late_test < late + corrections[2:].sum() - corrections[:2].sum()
        return accept, jnp.where(accept, drawn[2:], atoms)

    return lax.cond(
        early_test < log_ratio - late, run_second_stage, lambda: (jnp.array(False), atoms)
    )
