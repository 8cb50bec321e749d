"""The restricted model's chain, for when the recursion does not apply or costs too much."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from numpyro_bnp.conjugate.base import compute_rowwise_log_likelihood
from numpyro_bnp.conjugate.generic import GenericBase
from numpyro_bnp.mcmc.atoms import update_atoms, with_prior_draws
from numpyro_bnp.mcmc.moves import MoveInfo, MoveInfos, count_move, run_moves
from numpyro_bnp.samplers.restricted.cuts import move_cuts
from numpyro_bnp.samplers.restricted.generic_cuts import add_or_remove_cuts, shift_cuts
from numpyro_bnp.samplers.restricted.runs import CountPrior, Totals, build_scorer, draw_atoms
from numpyro_bnp.utils.pytrees import static, take
from numpyro_bnp.utils.variates import Key, fold_in, log_uniform, split, uniform

_MOVES_PER_SLOT = 8
_SWAP_ROUNDS = 3


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RestrictedTarget:
    """The sorted data and the prior. A *position* is an index in the sorted order."""

    rows: Float[Array, "padded width"]
    values: Int[Array, " padded"]  # each position's rank among the distinct values; padding's own
    bounds: Int[Array, " units"]  # each unit's first position, and then the number of rows
    num_units: Int[Array, ""]
    totals: Totals
    base: Any
    counts: CountPrior
    log_weights: Float[Array, " counts"]
    divides_ties: bool = static()

    @property
    def is_generic(self) -> bool:
        return isinstance(self.base, GenericBase)

    @property
    def surrogate(self) -> Any:
        """The conjugate base measure that scores runs."""
        return self.base.surrogate if self.is_generic else self.base

    def labels(self, cuts: Array) -> Int[Array, " padded"]:
        """Return each position's run."""
        starts = jnp.zeros(len(self.rows), jnp.int32).at[self.bounds[cuts[1:]]].set(1, mode="drop")
        return jnp.cumsum(starts)


class RestrictedState(NamedTuple):
    cuts: Int[Array, " slots"]
    atoms: Float[Array, "slots *atom"]
    concentration: Float[Array, ""]
    order: Int[Array, " padded"] | None  # the row at each position, if tied rows are permuted
    capacity_exceeded: Bool[Array, "2"]

    @property
    def capacity(self) -> int:
        return self.cuts.shape[-1]


def sample_collapsed_parameters(
    key: Key, target: RestrictedTarget, totals: Totals, cuts: Array, atoms: Any = None
) -> RestrictedState:
    """Draw what the moves on the cuts integrate out. A generic family brings its `atoms`."""
    keys = split(key)
    if atoms is None:
        atoms = draw_atoms(keys[0], target.base, totals, cuts)
    else:
        atoms = with_prior_draws(keys[0], target.base, atoms, cuts == cuts[-1])
    concentration = target.counts.draw_concentration(keys[1], jnp.sum(cuts < cuts[-1]))
    return RestrictedState(cuts, atoms, concentration, None, jnp.zeros(2, bool))


def initialize_state(
    key: Key, target: RestrictedTarget, init_dispersion: Array, size: int
) -> RestrictedState:
    """Start with one run at `init_dispersion` 0, and equal runs in a third of the slots at 1."""
    count = jnp.minimum(1 + (init_dispersion * size / 3).astype(int), target.num_units)
    cuts = (jnp.minimum(jnp.arange(size), count) * target.num_units // count).astype(jnp.int32)
    order = jnp.arange(len(target.rows), dtype=jnp.int32) if target.divides_ties else None
    atoms = jnp.full((size, target.base.size), jnp.nan) if target.is_generic else None
    return sample_collapsed_parameters(key, target, target.totals, cuts, atoms)._replace(
        order=order
    )


def _swap_tied_rows(
    key: Key, target: RestrictedTarget, rows: Array, atoms: Array, order: Array
) -> tuple[Array, MoveInfo]:
    """Propose swaps of random pairs of tied rows. (5.21) is (5.16) with ties in a uniform order."""
    positions = jnp.arange(len(order))

    def swap(order: Array, iteration: Array) -> tuple[Array, MoveInfo]:
        keys = split(fold_in(key, iteration), 3)
        noise = (uniform(keys[0], order.shape) * 2**15).astype(int)
        shuffled = jnp.sort((target.values.astype(int) << 15 | noise) << 24 | positions) % 2**24
        pairs = jnp.roll(shuffled, (2 * uniform(keys[1])).astype(int)).reshape(-1, 2)
        held = order[pairs]

        def misfit(held: Array) -> Array:
            log_likelihoods = compute_rowwise_log_likelihood(
                target.base, atoms[pairs.ravel()], rows[held.ravel()]
            )
            return -log_likelihoods.reshape(-1, 2).sum(1)

        accept = log_uniform(keys[2], (len(pairs),)) < misfit(held) - misfit(held[:, ::-1])
        is_tied = target.values[pairs[:, 0]] == target.values[pairs[:, 1]]
        accept &= is_tied
        order = order.at[pairs].set(jnp.where(accept[:, None], held[:, ::-1], held))
        return order, count_move(is_tied.sum(), accept.sum())

    order, infos = lax.scan(swap, order, jnp.arange(_SWAP_ROUNDS))
    return order, count_move(infos.attempts.sum(), infos.acceptances.sum())


class _Workspace(NamedTuple):
    """The state, with the rows and their totals in its order."""

    state: RestrictedState
    rows: Array
    totals: Totals

    def with_cuts(self, cuts: Array, is_exceeded: Any = False, **fields: Any) -> "_Workspace":
        capacity_exceeded = jnp.array([False, is_exceeded])
        state = self.state._replace(cuts=cuts, capacity_exceeded=capacity_exceeded, **fields)
        return self._replace(state=state)


def run_sweep(
    key: Key, target: RestrictedTarget, state: RestrictedState
) -> tuple[RestrictedState, MoveInfos]:
    base, bounds, log_weights = target.base, target.bounds, target.log_weights
    labels = target.labels(state.cuts)

    def update_generic_atoms(key: Key, now: _Workspace) -> tuple[_Workspace, MoveInfo]:
        assignments = jnp.where(jnp.arange(len(now.rows)) < bounds[-1], labels, -1)
        atoms, info = update_atoms(key, base, now.rows, assignments, now.state.atoms)
        return now._replace(state=now.state._replace(atoms=atoms)), info

    def swap_ties(key: Key, now: _Workspace) -> tuple[_Workspace, MoveInfo]:
        state, rows, _ = now
        moved, info = _swap_tied_rows(key, target, rows, state.atoms[labels], jnp.arange(len(rows)))
        totals = Totals.from_rows(rows[moved, : base.width], bounds)
        return _Workspace(state._replace(order=take(state.order, moved)), rows[moved], totals), info

    def redraw_cuts(key: Key, now: _Workspace) -> tuple[_Workspace, None]:
        cuts = shift_cuts(key, base, now.rows, bounds, now.state.cuts, now.state.atoms)
        return now.with_cuts(cuts), None

    def propose_splits_and_merges(key: Key, now: _Workspace) -> tuple[_Workspace, MoveInfo]:
        score = build_scorer(target.surrogate, now.totals)
        (cuts, atoms, is_exceeded), info = add_or_remove_cuts(
            key, base, now.rows, bounds, score, log_weights, now.state.cuts, now.state.atoms
        )
        return now.with_cuts(cuts, is_exceeded, atoms=atoms), info

    def move_collapsed_cuts(key: Key, now: _Workspace) -> tuple[_Workspace, MoveInfos]:
        score, num_moves = build_scorer(base, now.totals), _MOVES_PER_SLOT * state.capacity
        cuts, is_exceeded, infos = move_cuts(key, score, log_weights, now.state.cuts, num_moves)
        return now.with_cuts(cuts, is_exceeded), infos

    def redraw_parameters(key: Key, now: _Workspace) -> tuple[RestrictedState, None]:
        atoms = now.state.atoms if target.is_generic else None
        drawn = sample_collapsed_parameters(key, target, now.totals, now.state.cuts, atoms)
        return now.state._replace(atoms=drawn.atoms, concentration=drawn.concentration), None

    moves = {
        "atom_hmc": update_generic_atoms if target.is_generic else None,
        "tie_swap": None if state.order is None else swap_ties,
        "cuts": redraw_cuts if target.is_generic else move_collapsed_cuts,
        "split_merge": propose_splits_and_merges if target.is_generic else None,
        "parameters": redraw_parameters,
    }
    rows = target.rows if state.order is None else target.rows[state.order]
    return run_moves(key, moves, _Workspace(state, rows, target.totals))
