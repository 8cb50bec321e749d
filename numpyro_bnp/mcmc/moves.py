"""Sweeps as sequences of named moves, which report how often they are accepted."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from numpyro_bnp.utils.variates import Key, fold_in


class MoveInfo(NamedTuple):
    """A move's counts in one sweep. A Gibbs draw counts as accepted if it changes its variable."""

    attempts: Any
    acceptances: Any
    divergences: Any = None  # only for Hamiltonian moves


MoveInfos = dict[str, MoveInfo]
# (key, the previous move's result) -> (result, info). A move with nothing to count returns None as
# its info, and one that consists of named moves returns theirs.
Move = Callable[[Any, Any], tuple[Any, MoveInfo | MoveInfos | None]]


def count_move(*counts: Any) -> MoveInfo:
    """Build a `MoveInfo` of int32 counts, so that both branches of a conditional agree."""
    return MoveInfo(*(jnp.asarray(count).astype(jnp.int32) for count in counts))


def run_moves(
    key: Any, moves: Mapping[str, Move | None], state: Any, derive_key: Callable = fold_in
) -> tuple[Any, MoveInfos]:
    """Apply the moves that are not None in order, each with its own key derived from `key`."""
    infos: MoveInfos = {}
    for index, (name, move) in enumerate(moves.items()):
        state, info = (state, None) if move is None else move(derive_key(key, index), state)
        infos |= {name: info} if isinstance(info, MoveInfo) else info or {}
    return state, infos


def repeat_proposal[State](
    key: Key,
    propose: Callable[[Key, State], tuple[State, Array]],
    state: State,
    count: Array | int,
    derive_key: Callable = fold_in,
) -> tuple[State, MoveInfo]:
    """Apply `propose`, which returns the next state and its acceptances, `count` times."""

    def step(index: Array, carry: tuple[State, Array]) -> tuple[State, Array]:
        state, acceptances = propose(derive_key(key, index), carry[0])
        return state, carry[1] + acceptances

    state, acceptances = lax.fori_loop(0, count, step, (state, jnp.int32(0)))
    return state, count_move(count, acceptances)
