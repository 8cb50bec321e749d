"""The log and logit links, which map a positive or a bounded response to the real line."""

from dataclasses import dataclass
from typing import Any

import jax
import numpy as np


@jax.tree_util.register_static
@dataclass(frozen=True)
class Link:
    low: float = 0.0
    high: float = np.inf

    @property
    def is_bounded(self) -> bool:
        return self.high < np.inf

    def __call__(self, y: Any) -> Any:
        """Apply the link. Values outside (low, high) map to -inf or inf."""
        numeric = y.__array_namespace__()
        with np.errstate(divide="ignore"):
            linked = numeric.log(numeric.maximum(y - self.low, 0))
            if self.is_bounded:
                linked -= numeric.log(numeric.maximum(self.high - y, 0))
        return linked

    def inverse(self, linked: Any) -> Any:
        with np.errstate(over="ignore"):
            if not self.is_bounded:
                return self.low + linked.__array_namespace__().exp(linked)
            odds_against = linked.__array_namespace__().exp(-linked)
        return self.low + (self.high - self.low) / (1 + odds_against)

    def holds(self, y: np.ndarray) -> np.ndarray:
        return (y > self.low) & (y < self.high)

    def log_slope(self, y: np.ndarray) -> np.ndarray:
        """Return the log derivative of the link, or -inf outside (low, high)."""
        with np.errstate(divide="ignore", invalid="ignore"):
            upper_fraction = (self.high - y) / (self.high - self.low) if self.is_bounded else 1
            return np.where(self.holds(y), -np.log(y - self.low) - np.log(upper_fraction), -np.inf)
