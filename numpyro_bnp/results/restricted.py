"""`RestrictedFit`: a `Fit` with change points and the model evidence."""

from typing import Any

import numpy as np
import pandas as pd

from numpyro_bnp.results.fit import Fit


class RestrictedFit(Fit):
    """The result of `bnp.fit` for `RestrictedDPMixture`.

    If `is_exact`, the probabilities from the methods below have no Monte Carlo error. Otherwise
    they are frequencies over the draws.

    Example:
        >>> data = bnp.datasets.mcycle()
        >>> fit = bnp.fit("accel ~ times", data, bnp.RestrictedDPMixture(), progress_bar=False)
        >>> fit.is_exact
        True
    """

    @property
    def is_exact(self) -> bool:
        """Whether the draws come from the exact recursion, and so are independent."""
        return self._samples.exact is not None

    def log_evidence(self) -> float:
        """Return the log marginal likelihood.

        Returns:
            The log density of all the responses given x, in the data's units.

        Raises:
            ValueError: if `is_exact` is False.

        Example:
            >>> bool(fit.log_evidence() < 0)
            True
        """
        exact, y = self._samples.exact, self._samples.training.y
        if exact is None:
            raise ValueError("only the exact recursion gives the evidence, and this fit used MCMC")
        scales = self._samples.scaling.scale[-(y.size // len(y)) :]
        link = self.family.link
        log_slopes = 0.0 if link is None else float(link.log_slope(y).sum())
        return exact.log_evidence - len(y) * float(np.log(scales).sum()) + log_slopes

    def num_clusters_probabilities(self) -> pd.Series:
        """Return the posterior distribution of the number of clusters.

        Returns:
            A series of probabilities, indexed by the number of clusters from 1.

        Example:
            >>> bool(np.isclose(fit.num_clusters_probabilities().sum(), 1))
            True
        """
        exact, counts = self._samples.exact, self.num_clusters().ravel()
        probabilities = exact.count_probabilities if exact else np.bincount(counts) / len(counts)
        probabilities = np.trim_zeros(probabilities, "b")[1:]
        index = pd.RangeIndex(1, len(probabilities) + 1, name="num_clusters")
        return pd.Series(probabilities, index, name="probability")

    def change_points(self) -> pd.DataFrame:
        """Return the probability of a cut between consecutive values of the ordering covariate.

        Returns:
            A table with one row per pair of consecutive distinct values, `left` and `right`, and
            the `probability` of a cut between them.

        Example:
            >>> list(fit.change_points())
            ['left', 'right', 'probability']
        """
        model: Any = self._samples.model
        rows, order = model.sort_rows(self._samples.training)
        boundaries = np.flatnonzero(np.diff(rows[order, 1 + model.column]))
        if self._samples.exact:
            probabilities = self._samples.exact.cut_probabilities
        else:
            cuts = self._samples.draws.cuts
            units = boundaries + 1 if model.ties == "divisible" else np.arange(len(boundaries)) + 1
            probabilities = np.bincount(cuts.ravel())[units] / cuts[..., 0].size
        values = self._samples.training.x[order, model.column]
        return pd.DataFrame(
            {
                "left": values[boundaries],
                "right": values[boundaries + 1],
                "probability": probabilities,
            }
        )

    def _choose_truncation(self) -> str:
        return "none, and the draws are exact and independent" if self.is_exact else "none"
