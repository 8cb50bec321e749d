"""The joint models' update of missing covariates, given the weights and atoms.

The moves see the rows as filled in by the state. Here each incomplete row first gets a joint
proposal of a component and values, drawn given its other covariates, so that a filled value cannot
tie it to a cluster. An elliptical slice step then moves its continuous values, however closely y
fixes them.
"""

from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from numpyro_bnp.conjugate import missing_values
from numpyro_bnp.conjugate.base import compute_rowwise_log_likelihood
from numpyro_bnp.mcmc.categorical import sample_categorical
from numpyro_bnp.mcmc.rows import Data, compute_padded_size
from numpyro_bnp.samplers.joint.state import State
from numpyro_bnp.utils.pytrees import take
from numpyro_bnp.utils.variates import Key, fold_in, log_uniform, split, standard_normal, uniform

_MAX_SHRINKS = 60
_BATCH_ROWS = 512


class MissingData(NamedTuple):
    """The missing cells. Both lists are padded with an out-of-range index."""

    rows: Int[Array, " incomplete"]
    missing: Bool[Array, "incomplete width"]
    cells: tuple[Int[Array, " cells"], Int[Array, " cells"]]  # an index into `rows`; a column

    @classmethod
    def from_rows(cls, rows: np.ndarray, padded: int) -> Self | None:
        """The cells are in the order of `np.nonzero`."""
        (incomplete,) = np.nonzero(np.isnan(rows).any(1))
        if len(incomplete) == 0:
            return None

        def filled_up(values: np.ndarray, filling: int) -> np.ndarray:
            extra = compute_padded_size(len(values) + 1) - len(values)
            return np.append(values, np.full(extra, filling)).astype(np.int32)

        index = filled_up(incomplete, padded)
        missing = np.isnan(rows.take(index, axis=0, mode="clip")) & (index < padded)[:, None]
        indices, columns = np.nonzero(missing)
        return cls(index, missing, (filled_up(indices, len(index) - 1), filled_up(columns, 0)))  # type: ignore[arg-type]

    def read(self, data: Data) -> Float[Array, " cells"]:
        return jnp.asarray(data.rows)[self.rows[self.cells[0]], self.cells[1]]

    def write_values(self, data: Data, values: Float[Array, " cells"]) -> Data:
        cells = jnp.asarray(self.rows)[self.cells[0]], self.cells[1]
        return data.with_rows(jnp.asarray(data.rows).at[cells].set(values, mode="drop"))


def impute(
    key: Key, data: Data, missing_data: MissingData, state: State, log_weights: Array, atoms: tuple
) -> State:
    """`atoms` are by component. One with a log-weight of -inf neither loses nor gains rows."""
    keys, prior, (kernel_atoms, regressions) = split(key, 7), state.prior, atoms
    kernel, missing = prior.bases[prior.is_reversed], missing_data.missing
    rows, labels = data.rows[missing_data.rows], state.labels[missing_data.rows]

    def log_observed(each: tuple) -> Array:
        return jax.vmap(lambda atom: missing_values.log_observed(kernel, atom, *each))(kernel_atoms)

    def complete(labels: Array, rows: Array, noise: Array) -> Array:
        row_atoms = take(kernel_atoms, labels)
        return jax.vmap(lambda *each: missing_values.impute_row(kernel, *each))(
            row_atoms, rows, missing, noise
        )

    def log_likelihood_of_atom(labels: Array, rows: Array) -> Array:
        return compute_rowwise_log_likelihood(prior.response, regressions[labels], rows)

    terms = lax.map(log_observed, (rows, missing), batch_size=min(len(rows), _BATCH_ROWS)).T
    terms = jnp.where(log_weights[:, None] > -jnp.inf, terms + log_weights[:, None], -jnp.inf)
    proposed = jnp.where(log_weights[labels] > -jnp.inf, sample_categorical(keys[0], terms), labels)
    drawn = complete(proposed, rows, standard_normal(keys[1], rows.shape))
    old, new = log_likelihood_of_atom(labels, rows), log_likelihood_of_atom(proposed, drawn)
    accept = log_uniform(keys[2], labels.shape) < new - old
    labels, rows = jnp.where(accept, proposed, labels), jnp.where(accept[:, None], drawn, rows)

    if (is_normal := missing_values.find_normal_columns(kernel, rows.shape[1])).any():
        level = jnp.where(accept, new, old) + log_uniform(keys[3], labels.shape)
        noises = jnp.stack([jnp.zeros(rows.shape), standard_normal(keys[4], rows.shape)])
        mean, other = jnp.where(
            is_normal, lax.map(lambda z: complete(labels, rows, z), noises), rows
        )
        angle = 2 * np.pi * uniform(keys[5], labels.shape)

        def shrink(carry: tuple) -> tuple:
            count, done, values, angle, low, high = carry
            tried = (
                mean
                + jnp.cos(angle)[:, None] * (rows - mean)
                + jnp.sin(angle)[:, None] * (other - mean)
            )
            inside = ~done & (log_likelihood_of_atom(labels, tried) > level)
            low, high = jnp.where(angle < 0, angle, low), jnp.where(angle < 0, high, angle)
            angle = low + (high - low) * uniform(fold_in(keys[6], count), labels.shape)
            return (
                count + 1,
                done | inside,
                jnp.where(inside[:, None], tried, values),
                angle,
                low,
                high,
            )

        start = jnp.int32(0), ~(missing & is_normal).any(1), rows, angle, angle - 2 * np.pi, angle
        rows = lax.while_loop(lambda at: (at[0] < _MAX_SHRINKS) & ~at[1].all(), shrink, start)[2]

    imputed_values = rows[missing_data.cells]
    data = missing_data.write_values(data, imputed_values)
    labels = state.labels.at[missing_data.rows].set(labels, mode="drop")
    return state._replace(imputed_values=imputed_values).with_labels(data, labels)
