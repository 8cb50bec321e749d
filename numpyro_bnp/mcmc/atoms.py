"""The update of a generic family's atoms given the labels, one cluster at a time."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int
from numpyro.infer.hmc_util import build_tree

from numpyro_bnp.conjugate.generic import GenericBase
from numpyro_bnp.mcmc.hamiltonian import (
    compute_kinetic_energy,
    decide_trajectory,
    integrate_trajectory,
    run_leapfrog_step,
)
from numpyro_bnp.mcmc.laplace import Approximation, Cluster, build_laplace_approximation
from numpyro_bnp.mcmc.moves import MoveInfo, count_move
from numpyro_bnp.utils.variates import (
    Key,
    as_jax_key,
    fold_in,
    log_uniform,
    split,
    standard_normal,
    uniform,
)

_TRAJECTORY_LENGTH = 1.5  # a quarter of a turn, in a standard normal
_MAX_STEPS = 10
_MAX_TREE_DEPTH = 6


def _run_hmc_step(
    key: Key, cluster: Cluster, shape: Approximation, atom: Array
) -> tuple[Array, MoveInfo]:
    """Run one HMC or NUTS transition, whitened by the Laplace approximation in place of tuning."""
    keys = split(key, 3)
    step_size = (
        1.1
        * len(atom) ** -0.25
        * (0.4 if cluster.base.likelihood.is_smooth else 0.15) ** uniform(keys[0])
    )

    def evaluate(position: Array) -> tuple[Array, Array]:
        value, gradient = cluster.with_gradient(atom + shape.root @ position)
        return value, gradient @ shape.root

    zeros, momentum = jnp.zeros(len(atom)), standard_normal(keys[1], atom.shape)
    if not cluster.base.likelihood.is_smooth:
        tree = build_tree(
            lambda size, _, state: run_leapfrog_step(evaluate, size, state),
            compute_kinetic_energy,
            run_leapfrog_step(evaluate, 0.0, (zeros, momentum, None, zeros)),
            1 + zeros,
            step_size,
            as_jax_key(keys[2]),
            max_tree_depth=_MAX_TREE_DEPTH,
        )
        info = count_move(1, jnp.any(tree.z_proposal != 0), tree.diverging)
        return atom + shape.root @ tree.z_proposal, info

    num_steps = jnp.minimum(jnp.ceil(_TRAJECTORY_LENGTH / step_size), _MAX_STEPS).astype(jnp.int32)
    start, end = integrate_trajectory(evaluate, zeros, momentum, step_size, num_steps)
    before, after = (
        at.potential_energy + compute_kinetic_energy(None, at.r) for at in (start, end)
    )
    info = decide_trajectory(keys[2], before - after)
    return jnp.where(info.acceptances, atom + shape.root @ end.z, atom), info


def update_atoms(
    key: Key,
    base: GenericBase,
    rows: Float[Array, "padded width"],
    assignments: Int[Array, " padded"],
    atoms: Float[Array, "slots size"],
) -> tuple[Array, MoveInfo]:
    """Update each occupied slot's atom by an independence proposal and then by HMC, which reports.

    `assignments` is -1 for padding rows. A NaN atom, as at the start, always accepts the proposal.
    """
    occupied = jnp.zeros(len(atoms) + 1, bool).at[assignments].set(True)[:-1]
    (slots,) = jnp.nonzero(occupied, size=len(atoms))

    def update(step_index: Array, carry: tuple[Array, MoveInfo]) -> tuple[Array, MoveInfo]:
        atoms, total = carry
        keys, slot = split(fold_in(key, step_index), 3), slots[step_index]
        cluster = Cluster.from_mask(base, rows, assignments == slot)
        shape = build_laplace_approximation(cluster)
        pair = jnp.stack([atoms[slot], shape.draw(keys[0])])
        old, new = lax.map(lambda atom: cluster.log_density(atom) - shape.log_density(atom), pair)
        atom = jnp.where(~jnp.isfinite(old) | (log_uniform(keys[1]) < new - old), pair[1], pair[0])
        atom, info = _run_hmc_step(keys[2], cluster, shape, atom)
        return atoms.at[slot].set(atom), jax.tree.map(jnp.add, total, info)

    return lax.fori_loop(0, occupied.sum(), update, (atoms, count_move(0, 0, 0)))


def with_prior_draws(
    key: Key, base: GenericBase, atoms: Array, free: Bool[Array, " slots"]
) -> Array:
    return jnp.where(free[:, None], base.draw_prior(key, len(atoms)), atoms)
