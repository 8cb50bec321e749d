"""An approximation to the posterior of one cluster's atom, for a family that is not conjugate.

It depends on the cluster's rows and on nothing else, so it can serve as a proposal and as a metric.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array, Bool, Float, Int
from scipy.special import gammaln

from numpyro_bnp.conjugate.generic import GenericBase
from numpyro_bnp.utils.pytrees import tree_where
from numpyro_bnp.utils.variates import Key, standard_normal

_MAX_STEPS = 40
_STEP_TOLERANCE = 0.3  # a squared Newton step, in posterior deviations
_FIRST_DAMPING = 0.01


class Cluster(NamedTuple):
    """A subset of the rows. Sums run tile by tile, so their cost is proportional to `size`."""

    base: GenericBase
    rows: Float[Array, "padded width"]
    order: Int[Array, " padded"]  # the cluster's rows come first
    size: Int[Array, ""]

    @classmethod
    def from_mask(
        cls, base: GenericBase, rows: Array, membership_mask: Bool[Array, " padded"]
    ) -> Self:
        rank, indices = (
            jnp.cumsum(membership_mask, dtype=jnp.int32),
            jnp.arange(len(rows), dtype=jnp.int32),
        )
        index = indices.at[jnp.where(membership_mask, rank - 1, len(rows))].set(
            indices, mode="drop"
        )
        return cls(base, rows, index, rank[-1])

    def total(self, term: Callable[[Array, Array], Any], first: Any) -> Any:
        """Add to `first` a function of each tile's rows, and of which of them count."""
        length = int(np.clip(len(self.rows) // 6, 32, 512))

        def add(tile: Array, total: Any) -> Any:
            indices = tile * length + jnp.arange(length, dtype=jnp.int32)
            rows = self.rows[self.order[jnp.minimum(indices, self.size - 1)]]
            return jax.tree.map(jnp.add, total, term(rows, 1.0 * (indices < self.size)))

        return lax.fori_loop(0, -(-self.size // length), add, first)

    def _sum_terms(self, transform: Callable, atom: Array) -> Any:
        """Apply a linear operator, such as a derivative, to the log posterior."""

        def term(rows: Array, valid_mask: Array) -> Any:
            return transform(lambda atom: self.base.log_density(atom, rows) @ valid_mask)(atom)

        return self.total(term, transform(self.base.log_prior)(atom))

    def log_density(self, atom: Array) -> Array:
        return _mask_nonfinite(self._sum_terms(lambda function: function, atom))

    def with_gradient(self, atom: Array) -> tuple[Array, Array]:
        value, gradient = self._sum_terms(jax.value_and_grad, atom)
        return _mask_nonfinite(value), gradient

    def with_curvature(self, atom: Array) -> tuple[Array, Array, Array]:
        def expansion(function: Callable) -> Callable:
            def at(atom: Array) -> tuple:
                (value, gradient), linear = jax.linearize(jax.value_and_grad(function), atom)
                return value, gradient, -jax.vmap(linear)(jnp.eye(len(atom)))[1]

            return at

        value, gradient, curvature = self._sum_terms(expansion, atom)
        return _mask_nonfinite(value), gradient, curvature

    def compute_outer_scores(self, atom: Array) -> Float[Array, "size size"]:
        def term(rows: Array, valid_mask: Array) -> Array:
            scores = jax.jacfwd(self.base.log_density)(atom, rows)
            return scores.T @ (valid_mask[:, None] * scores)

        return self.total(term, jnp.eye(len(atom)))


def _mask_nonfinite(log_density: Array) -> Array:
    return jnp.where(jnp.isfinite(log_density), log_density, -jnp.inf)


class Approximation(NamedTuple):
    """A Student-t distribution at the mode, whose tails let a chain return from anywhere."""

    mode: Float[Array, " size"]
    factor: Float[Array, "size size"]  # the curvature's Cholesky factor
    root: Float[Array, "size size"]  # the inverse of its transpose
    surrogate_log_evidence: Float[Array, ""]

    @property
    def _df(self) -> int:
        return 6 + 3 * len(self.mode)

    def draw(self, key: Key) -> Array:
        noise, others = jnp.split(
            standard_normal(key, (len(self.mode) + self._df,)), [len(self.mode)]
        )
        return self.mode + self.root @ noise * lax.rsqrt(jnp.mean(others**2))

    def log_density(self, atom: Array) -> Array:
        size, df = len(self.mode), self._df
        constant = gammaln((df + size) / 2) - gammaln(df / 2) - size / 2 * np.log(df * np.pi)
        distance = (((atom - self.mode) @ self.factor) ** 2).sum()
        log_det = jnp.log(jnp.diagonal(self.factor)).sum()
        return constant + log_det - (df + size) / 2 * jnp.log1p(distance / df)


class _Search(NamedTuple):
    steps: Array
    best: tuple  # an atom, and there the log density, gradient, curvature and any outer scores
    damping: Array
    step: Array
    factor: Array
    root: Array
    done: Array


def _factorize(matrix: Array) -> tuple[Array, Array]:
    factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
    return factor, solve_triangular(factor, jnp.eye(len(matrix)), lower=True).T


def build_laplace_approximation(cluster: Cluster) -> Approximation:
    """Find the mode by Newton's method, with Marquardt's damping where a step fails."""
    base, size, is_smooth = cluster.base, cluster.base.size, cluster.base.likelihood.is_smooth

    def squares(rows: Array, valid_mask: Array) -> Array:
        return rows[:, : base.width].T @ (valid_mask[:, None] * rows[:, : base.width])

    moments = cluster.total(squares, jnp.zeros((base.width, base.width)))
    posterior = base.condition(moments[np.tril_indices(base.width)])

    def advance(at: _Search) -> _Search:
        atom = at.best[0] + at.step
        tried = (
            atom,
            *cluster.with_curvature(atom),
            None if is_smooth else cluster.compute_outer_scores(atom),
        )
        is_better = (tried[1] > at.best[1]) & jnp.isfinite(tried[3].sum() + tried[2].sum())
        best = tree_where(is_better, tried, at.best)
        damping = jnp.where(is_better, at.damping / 4, jnp.maximum(6 * at.damping, _FIRST_DAMPING))
        ridge = jnp.diag(jnp.abs(jnp.diagonal(best[3])) + 1) if is_smooth else best[4]
        factor, root = _factorize(best[3] + damping * ridge)
        whitened = best[2] @ root
        is_definite = jnp.isfinite(root.sum())
        step, factor, root = tree_where(
            is_definite,
            (root @ whitened, factor, root),
            (jnp.zeros(size), at.factor, at.root),
        )
        done = is_definite & (whitened @ whitened * (1 + damping) < _STEP_TOLERANCE)
        return _Search(at.steps + 1, best, damping, step, factor, root, done)

    zeros, eye, none = jnp.zeros(size), jnp.eye(size), jnp.zeros(())
    best = (
        base.likelihood.start(base.surrogate, posterior),
        none - jnp.inf,
        zeros,
        eye,
        None if is_smooth else eye,
    )
    first = _Search(jnp.int32(0), best, none, zeros, eye, eye, jnp.array(False))
    last = lax.while_loop(lambda at: ~at.done & (at.steps < _MAX_STEPS), advance, first)
    mode, shape = last.best[0] + last.done * last.step, (last.factor, last.root)
    if not is_smooth:
        # The Hessian misses the information at a kink, which the scores' covariance includes.
        blended = _factorize((last.best[3] + last.best[4]) / 2)
        shape = tree_where(jnp.isfinite(blended[1].sum()), blended, shape)
    return Approximation(mode, *shape, base.log_evidence(posterior))
