"""The matrix-normal-inverse-Wishart base measure.

It regresses a block of a row's columns (the outputs) on all the columns before them (the inputs).
With one output it is the normal-inverse-gamma prior of a linear regression; with the constant as
the only input it is the normal-inverse-Wishart prior of a multivariate normal.
"""

from collections.abc import Callable
from functools import reduce
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int
from scipy.linalg import block_diag

from numpyro_bnp.conjugate.base import RIDGE, build_packed_index, compute_row_moments, get_counts
from numpyro_bnp.conjugate.hyperprior import Hyperparameter
from numpyro_bnp.utils.linalg import apply_in_batches
from numpyro_bnp.utils.variates import Key, log_gammas, split, standard_normal

_SHORT = 12
_MAX_UNROLLED = 6


class LinearPosterior(NamedTuple):
    """The prior's pseudo-moments plus the data's, as a matrix A = L L'."""

    size: Int[Array, "*slots"]
    inverse_factor: Float[Array, "*slots width width"]  # the inverse of L
    log_det_inputs: Float[Array, "*slots"]  # of the coefficients' precision
    log_det_outputs: Float[Array, "*slots"]  # of the inverse Wishart's scale matrix


def _factorize(matrices: Array) -> tuple[Array, Array]:
    """Return the inverse Cholesky factors, and the logs of their squared pivots."""
    factor = lax.linalg.cholesky(matrices, symmetrize_input=False)
    identity = jnp.broadcast_to(jnp.eye(factor.shape[-1]), factor.shape)
    inverse = lax.linalg.triangular_solve(factor, identity, left_side=True, lower=True)
    return inverse, 2 * jnp.log(jnp.diagonal(factor, axis1=-2, axis2=-1))


class LinearGaussianBase(NamedTuple):
    """coef | cov ~ MatrixNormal(mean, inv(C), cov) and cov ~ InverseWishart(df, 2 B).

    C and B are `precision` and `rate` with their rows and columns scaled by the square roots of
    `hyper`, which lists the inputs and then the outputs. A matrix is the identity where its part
    of `hyper` is learned. An atom is a *whitener* U, for which U @ row is standard normal.
    """

    mean: Float[Array, "inputs outputs"]
    precision: Float[Array, "inputs inputs"]
    rate: Float[Array, "outputs outputs"]
    df: Float[Array, ""]
    hyper: Hyperparameter
    log_constants: Float[Array, " counts"]  # the evidence's gamma functions, for each count

    @property
    def num_inputs(self) -> int:
        return self.mean.shape[-2]

    @property
    def num_outputs(self) -> int:
        return self.mean.shape[-1]

    @property
    def width(self) -> int:
        return self.num_inputs + self.num_outputs

    def with_hyper(self, hyper: Hyperparameter) -> Self:
        return self._replace(hyper=hyper)

    def with_more_inputs(self, count: int) -> Self:
        """Add inputs with independent coefficients of mean zero, and precisions not learned."""
        indices = [self.num_inputs] * count
        fields = zip(self.hyper, (1.0, 1.0, 1.0, 0.0, False), strict=True)
        return self._replace(
            mean=np.insert(self.mean, indices, 0.0, axis=0),  # type: ignore[arg-type]
            precision=block_diag(self.precision, np.eye(count)),
            hyper=Hyperparameter(*(np.insert(old, indices, new) for old, new in fields)),  # type: ignore[arg-type]
        )

    def build_prior_matrices(self) -> tuple[Array, Array]:
        """Return C and 2 B at the current hyperparameters."""
        inputs, outputs = jnp.split(jnp.sqrt(self.hyper.value), [self.num_inputs])
        return self.precision * jnp.outer(inputs, inputs), 2 * self.rate * jnp.outer(
            outputs, outputs
        )

    def _compute_pseudo_moments(self) -> Float[Array, "width width"]:
        precision, scale = self.build_prior_matrices()
        weighted = precision @ self.mean
        return jnp.block([[precision, weighted], [weighted.T, scale + self.mean.T @ weighted]])

    def condition(self, moments: Array) -> LinearPosterior:
        prior, identity = self._compute_pseudo_moments(), jnp.eye(self.width)
        matrix = (prior + moments[..., build_packed_index(self.width)]) * (1 + RIDGE * identity)
        inverse, log_pivots = apply_in_batches(_factorize, matrix)
        return LinearPosterior(get_counts(moments), inverse, *self._sum_by_block(log_pivots))

    def _sum_by_block(self, terms: Array) -> tuple[Array, Array]:
        return terms[..., : self.num_inputs].sum(-1), terms[..., self.num_inputs :].sum(-1)

    def _log_normalizer(self, size: Array, log_det_inputs: Array, log_det_outputs: Array) -> Array:
        return self.log_constants[size] - 0.5 * (
            self.num_outputs * log_det_inputs + (self.df + size) * log_det_outputs
        )

    def log_evidence(self, posterior: LinearPosterior) -> Array:
        prior = self.condition(compute_row_moments(jnp.zeros(self.width)))
        after, before = (self._log_normalizer(of.size, *of[2:]) for of in (posterior, prior))
        return after - before

    def build_batched_evidence(
        self,
    ) -> Callable[[Float[Array, "packed sets"]], Float[Array, " sets"]]:
        """Return `log_evidence` for columns of moments, by a vectorized elimination."""
        if self.width > _MAX_UNROLLED:
            return lambda moments: self.log_evidence(self.condition(moments.T))
        prior, index = self._compute_pseudo_moments(), build_packed_index(self.width)

        def log_normalizer(moments: Array) -> Array:
            lower = [
                jnp.stack(
                    [
                        prior[row, column] + moments[index[row, column]]
                        for row in range(column, self.width)
                    ]
                )
                for column in range(self.width)
            ]
            lower, log_pivots = [column.at[0].mul(1 + RIDGE) for column in lower], []
            while lower:
                head, *lower = lower
                log_pivots.append(jnp.log(head[0]))
                lower = [
                    column - head[at:] * (head[at] / head[0]) for at, column in enumerate(lower, 1)
                ]
            inputs, outputs = log_pivots[: self.num_inputs], log_pivots[self.num_inputs :]
            size = jnp.rint(moments[0]).astype(jnp.int32)
            return self._log_normalizer(size, reduce(jnp.add, inputs), reduce(jnp.add, outputs))

        before = log_normalizer(compute_row_moments(jnp.zeros(self.width)))
        return lambda moments: log_normalizer(moments) - before

    def _whiten(self, posterior: LinearPosterior, row: Array) -> Array:
        if row.ndim == 1:
            return posterior.inverse_factor @ row[: self.width]
        if len(posterior.inverse_factor) == 1 and row.ndim == 2 and self.width > _SHORT:
            return row[:, : self.width] @ posterior.inverse_factor.reshape(self.width, -1).T
        terms = posterior.inverse_factor * row[..., None, : self.width]
        # A CPU is slow to reduce a short last axis.
        return (
            reduce(jnp.add, jnp.unstack(terms, axis=-1)) if self.width <= _SHORT else terms.sum(-1)
        )

    def _log_det_changes(self, whitened: Array, sign: Array | int) -> tuple[Array, Array]:
        leverage, residual = self._sum_by_block(whitened**2)
        inputs = jnp.maximum(1 + sign * leverage, RIDGE)
        return jnp.log(inputs), jnp.log(jnp.maximum(1 + sign * residual / inputs, RIDGE))

    def log_predictive(self, posterior: LinearPosterior, row: Array, sign: Array | int) -> Array:
        inputs, outputs = self._log_det_changes(self._whiten(posterior, row), sign)
        count = posterior.size + sign
        constant = self.log_constants[count] - self.log_constants[posterior.size]
        change = constant - 0.5 * (self.num_outputs * inputs + (self.df + count) * outputs)
        return sign * change - 0.5 * posterior.log_det_outputs

    def absorb(self, posterior: LinearPosterior, row: Array, sign: Array) -> LinearPosterior:
        # A +- z z' = L (I +- v v') L', and the middle matrix has a known inverse Cholesky factor.
        whitened = self._whiten(posterior, row)
        signed = sign[:, None] * whitened
        earlier = np.tri(self.width, k=-1) * whitened[:, None, :]
        before = jnp.maximum(1 + (earlier * signed[:, None, :]).sum(-1), RIDGE)
        after = jnp.maximum(before + signed * whitened, RIDGE)
        middle = np.eye(self.width) - (signed / before)[..., None] * earlier
        inputs, outputs = self._log_det_changes(whitened, sign)
        return LinearPosterior(
            posterior.size + sign,
            (jnp.sqrt(before / after)[..., None] * middle) @ posterior.inverse_factor,
            posterior.log_det_inputs + inputs,
            posterior.log_det_outputs + outputs,
        )

    def draw(self, key: Key, posterior: LinearPosterior) -> Array:
        # Bartlett's decomposition, extended to the left by the coefficients' normal draws.
        gamma_key, normal_key = split(key)
        df = self.df + posterior.size[:, None] - np.arange(self.num_outputs)[::-1]
        chi = jnp.exp(0.5 * (log_gammas(gamma_key, df / 2)[0] + np.log(2)))
        normal = standard_normal(normal_key, (*df.shape, self.width))
        diagonal = np.eye(self.num_outputs, self.width, self.num_inputs)
        bartlett = jnp.tril(normal, self.num_inputs - 1) + chi[..., None] * diagonal
        return bartlett @ posterior.inverse_factor

    def log_likelihood(self, atoms: Array, columns: Array) -> Array:
        columns = columns[: self.width]
        diagonal = jnp.diagonal(atoms, self.num_inputs, axis1=-2, axis2=-1)
        constant = jnp.log(diagonal / np.sqrt(2 * np.pi)).sum(-1, keepdims=True)
        if self.num_outputs == 1:
            return constant - 0.5 * (atoms[:, 0] @ columns) ** 2
        first, second = np.tril_indices(self.width)
        # Indexed slot by slot: a transposed result would take a CPU's slow matrix product.
        form = (atoms[..., None] * atoms[:, :, None]).sum(1)[
            np.arange(len(atoms))[:, None], first, second
        ]
        form *= np.where(first == second, 0.5, 1)
        return constant - form @ compute_row_moments(columns, axis=0)

    def compute_hyper_statistics(self, atoms: Array) -> tuple[Array, Array]:
        inputs, outputs = jnp.split(atoms, [self.num_inputs], axis=-1)
        deviation = inputs + outputs @ self.mean.T
        rate = jnp.concatenate([0.5 * deviation**2, outputs**2], axis=-1).sum(-2)
        shape = jnp.where(np.arange(self.width) < self.num_inputs, self.num_outputs, self.df) / 2
        return jnp.broadcast_to(shape, rate.shape), rate
