"""Parts shared by the constraints and bijections of the public distributions."""

import math
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float


def is_covariance(matrix: Float[Array, "*batch d d"]) -> Bool[Array, "*batch"]:
    """Check for symmetry and positive definiteness, whatever the units of each coordinate."""
    scale = jnp.sqrt(jnp.diagonal(matrix, axis1=-2, axis2=-1))
    symmetric = jnp.abs(matrix - matrix.mT) <= 1e-5 * scale[..., None] * scale[..., None, :]
    return (symmetric & jnp.isfinite(jnp.linalg.cholesky(matrix))).all((-2, -1))


class FixedShape:
    """A constraint or transform that depends only on the event's shape: a pytree with no leaves."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.shape = shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def tree_flatten(self) -> Any:
        return (), ((), {"shape": self.shape})

    def __repr__(self) -> str:
        return f"{type(self).__name__}{self.shape}"

    def eq(self, other: object, static: bool = False) -> bool:
        return isinstance(other, type(self)) and self.shape == other.shape
