"""`Samples`: the draws of a run, with its model and training data."""

from typing import Any, NamedTuple, Self

import jax
import numpy as np
import numpyro.distributions as dist

from numpyro_bnp.data.scaling import Scaling
from numpyro_bnp.data.training import TrainingSet
from numpyro_bnp.mcmc.moves import MoveInfos
from numpyro_bnp.models.built_in import BuiltInModel
from numpyro_bnp.posterior.diagnostics import Summaries
from numpyro_bnp.posterior.export.datatree import choose_thinning_slice, sum_skipped_draws
from numpyro_bnp.posterior.partitions.labels import Labels, Level, Partitions, select_evenly
from numpyro_bnp.posterior.prediction.classes import ClassPrediction
from numpyro_bnp.posterior.prediction.linked import LinkedPrediction
from numpyro_bnp.posterior.prediction.mixture import Predictor
from numpyro_bnp.posterior.prediction.multivariate import MultivariatePrediction
from numpyro_bnp.posterior.prediction.univariate import Integers, Prediction
from numpyro_bnp.utils.pytrees import take

_NUM_LABELLED = 512
_BY_DRAW = "draws", "summaries", "truncation_full", "moves"


class Exact(NamedTuple):
    """The evidence and the marginal posterior probabilities from an exact recursion."""

    log_evidence: float  # in standardized units
    count_probabilities: np.ndarray  # of 0, 1, ... clusters
    cut_probabilities: np.ndarray


class Samples(NamedTuple):
    """NumPy arrays throughout; those that vary by draw have leading axes (chain, draw)."""

    model: BuiltInModel  # resolved
    training: TrainingSet
    predictor: Predictor
    monitored_rows: np.ndarray
    monitored_names: list[str]  # one for each entry of the summaries
    draws: Any  # a `Draw` of the model's draw type
    summaries: Summaries
    truncation_full: np.ndarray
    moves: MoveInfos
    partitions: Partitions
    num_warmup: int
    thinning: int
    exact: Exact | None = None

    @property
    def scaling(self) -> Scaling:
        return self.model.scaling

    def encode_rows(self, x: np.ndarray, exposure: np.ndarray | None = None) -> np.ndarray:
        """Put rows of encoded covariates in the predictor's form."""
        return self.model.family.encode_rows(self.scaling, x, exposure)

    def predict(self, x: np.ndarray, exposure: np.ndarray | None = None) -> Any:
        """Return the distribution of y at rows of encoded covariates."""
        predictor = self.predictor
        if hasattr(predictor, "with_fitted_rows") and np.isnan(x).any():
            predictor = predictor.with_fitted_rows(self.encode_rows(self.training.x))
        return self.predict_with(predictor, self.encode_rows(x, exposure))

    def predict_one(self, x: np.ndarray, response: str | None) -> Any:
        """Return the distribution of one response, which must be named if there are several."""
        index = self.training.find_response_index(response)
        return self.predict(x) if index is None else self.predict(x).marginals[index]

    def predict_with(self, predictor: Predictor, rows: np.ndarray) -> Any:
        family, arguments = self.model.family, (predictor, self.draws, rows)
        if self.training.response_columns:
            return MultivariatePrediction(*arguments, self.scaling)
        if self.training.classes is not None:
            return ClassPrediction(*arguments, self.training.classes)
        center, scale = family.units(self.scaling)
        if family.link is not None:
            return LinkedPrediction(*arguments, center, scale, family.link)
        integers = Integers(family.num_classes) if family.is_discrete else None
        return Prediction(*arguments, center, scale, integers)

    def thin_for(self, num_values: int) -> Self:
        """Thin the draws to bound the size of an array with `num_values` elements per draw."""
        return self._select_draws(choose_thinning_slice(self.truncation_full.shape, num_values))

    def thin_to(self, num_draws: int) -> Self:
        """Thin the draws to about `num_draws` over all the chains."""
        return self._select_draws(slice(None, None, -(-self.truncation_full.size // num_draws)))

    def _select_draws(self, retained: slice) -> Self:
        by_draw = {name: getattr(self, name) for name in _BY_DRAW}
        by_draw = jax.tree.map(lambda array: array[:, retained], by_draw)
        by_draw["moves"] = sum_skipped_draws(self.moves, retained)
        return self._replace(**by_draw, thinning=self.thinning * retained.step)

    def select_labelled(self, max_count: int) -> Self:
        """Keep up to `max_count` of the draws that have stored labels, as one chain."""
        partitions = take(
            self.partitions, select_evenly(len(self.partitions.inner_labels), max_count)
        )
        chain, draw = partitions.draws
        by_draw = {name: getattr(self, name) for name in _BY_DRAW}
        indices = np.zeros_like(chain), np.arange(len(chain))
        by_draw = take(by_draw, (chain[None], draw[None]))
        return self._replace(**by_draw, partitions=partitions._replace(draws=indices))

    def with_labels(self) -> tuple[Self, Labels]:
        """Return some `select_labelled` draws, and each row's regression in them."""
        samples = self.select_labelled(_NUM_LABELLED)
        level: Level = "covariate" if self.model.levels[1] == "response" else "response"
        return samples, samples.partitions.labels(level)

    def parameters(self) -> dict[str, np.ndarray]:
        """Return the counts and the learned hyperparameters, which need no labels, by name."""
        draws, model = self.draws, self.model
        counts = list(zip(model.levels, (draws.num_outer, draws.num_inner), strict=True))
        (_, main), (name, other) = counts[:: -1 if model.levels[1] == "response" else 1]
        values = {"num_clusters": main}
        if draws.parent_indices is not None:
            values[f"num_{name}_clusters"] = other
        if isinstance(model.concentration, dist.Gamma):
            values["concentration"] = draws.concentration
        if isinstance(getattr(model, "inner_concentration", None), dist.Gamma):
            values["mean_inner_concentration"] = draws.inner_concentration
        values |= model.get_hyper_values(self.scaling, draws.hyper)
        if "noise_rate" in values and not self.training.response_columns:
            values["noise_rate"] = values["noise_rate"][..., 0]
        return {name: np.array(value) for name, value in values.items()}
